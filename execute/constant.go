package execute

import (
	"fmt"
	"slices"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/loader"
)

// A constant is a tensor of the checkpoint, or numbers from the step file.
type constant struct {
	names      []string // The first name that the checkpoint has is bound.
	whole      []int    // This is the tensor's shape, once it is transposed if need be.
	transposed bool
	first      int // This part of the tensor begins at this row.
	shape      []int
	offset     float32 // This is added to each value of a vector.
	tensor     loader.Tensor
	literal    []float32
}

func (c *constant) rowBytes() int { return int(c.tensor.Bytes) / c.whole[0] }

// extent locates some of c's rows.
func (c *constant) extent(from *loader.Checkpoint, row, rows int) loader.Extent {
	return from.Extent(c.tensor, int64(c.first+row)*int64(c.rowBytes()), int64(rows)*int64(c.rowBytes()))
}

func (c *constant) values() int {
	if len(c.shape) == 2 {
		return c.shape[0] * c.shape[1]
	}
	return c.shape[0]
}

func (c *constant) bind(from *loader.Checkpoint) error {
	stored := slices.Clone(c.whole)
	if c.transposed {
		slices.Reverse(stored)
	}
	for _, name := range c.names {
		t, ok := from.Tensor(name)
		switch {
		case !ok:
			continue
		case !t.Type.Readable():
			const why = "only F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K and Q6_K can be read"
			return &FormatError{Tensor: name, Type: string(t.Type), Why: why}
		case !slices.Equal(t.Shape, stored):
			return &ShapeError{Name: name, Declared: stored, Bound: t.Shape}
		case c.transposed:
			t = from.Transposed(t)
		}
		c.tensor = t
		return nil
	}
	return &UnboundError{Name: c.names[0]}
}

func declare(unpack unpacker) (starlark.Value, error) {
	var name starlark.Value
	rows, columns := 0, -1
	c := new(constant)
	if err := unpack("name", &name, "rows", &rows, "columns?", &columns, "transposed?", &c.transposed); err != nil {
		return nil, err
	}
	c.shape = []int{rows, columns}
	if columns == -1 {
		c.shape = c.shape[:1]
		c.transposed = false
	}
	c.whole = c.shape
	names, ok := name.(*starlark.List)
	if !ok {
		names = starlark.NewList([]starlark.Value{name})
	}
	for v := range names.Elements() {
		s, ok := starlark.AsString(v)
		if !ok {
			return nil, fmt.Errorf("weight: got %s, want a name", v.Type())
		}
		c.names = append(c.names, s)
	}
	if len(c.names) == 0 || slices.Min(c.shape) < 1 || slices.Max(c.shape) > maxDimension {
		return nil, fmt.Errorf("weight%v: needs a name, and sizes from 1 to %d, not %v", c.names, maxDimension, c.shape)
	}
	return weight{constant: c}, nil
}

func sliceRows(unpack unpacker) (starlark.Value, error) {
	var w weight
	var first, count int
	if err := unpack("weight", &w, "first", &first, "count", &count); err != nil {
		return nil, err
	}
	if first < 0 || count < 1 || count > w.shape[0]-first {
		return nil, fmt.Errorf("rows: %v has no %d rows from row %d", w, count, first)
	}
	part := *w.constant
	part.first = w.first + first
	part.shape = append([]int{count}, w.shape[1:]...)
	return weight{constant: &part}, nil
}

// fits checks w against a shape in which 0 stands for any size.
func (w weight) fits(shape ...int) error {
	if !slices.EqualFunc(w.shape, shape, func(is, want int) bool { return want == 0 || is == want }) {
		return fmt.Errorf("%v does not fit here: it needs %d dimensions, the last of size %d",
			w, len(shape), shape[len(shape)-1])
	}
	return nil
}
