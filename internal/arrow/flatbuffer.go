package arrow

import (
	"encoding/binary"
	"math"
)

var le = binary.LittleEndian

// A flatReader reads a FlatBuffer. Out of bounds, it sets bad and gives zeros.
// The place 0 stands for whatever is absent.
type flatReader struct {
	data []byte
	bad  bool
	// Many offsets may point to one object, so a small buffer could be read for ever.
	// Reading stops when it has gone through this many more bytes.
	allowance int
}

// read returns a signed integer of 1, 2 or 4 bytes.
func (r *flatReader) read(at, size int) int {
	r.allowance -= size
	if at < 0 || at > len(r.data)-size || r.allowance < 0 {
		r.bad = true
		return 0
	}
	switch size {
	case 1:
		return int(int8(r.data[at]))
	case 2:
		return int(int16(le.Uint16(r.data[at:])))
	}
	return int(int32(le.Uint32(r.data[at:])))
}

// field returns the place of a table's field.
func (r *flatReader) field(table, id int) int {
	if table == 0 {
		return 0
	}
	vtable := table - r.read(table, 4)
	if 4+2*id >= r.read(vtable, 2) {
		return 0
	}
	offset := r.read(vtable+4+2*id, 2)
	if offset == 0 {
		return 0
	}
	return table + offset
}

// A scalar is the size of a table's field, and the value that it has if it is absent.
type scalar struct{ size, otherwise int }

func (r *flatReader) scalar(table, id int, s scalar) int {
	if at := r.field(table, id); at != 0 {
		return r.read(at, s.size)
	}
	return s.otherwise
}

// object returns the place of what a table's field points to.
func (r *flatReader) object(table, id int) int {
	if at := r.field(table, id); at != 0 {
		return at + r.read(at, 4)
	}
	return 0
}

// tables returns the places of the tables in a table's vector.
func (r *flatReader) tables(table, id int) (places []int) {
	vector := r.object(table, id)
	if vector == 0 {
		return nil
	}
	for i, count := 0, r.read(vector, 4); i < count && !r.bad; i++ {
		at := vector + 4 + 4*i
		places = append(places, at+r.read(at, 4))
	}
	return places
}

func (r *flatReader) string(table, id int) string {
	at := r.object(table, id)
	if at == 0 {
		return ""
	}
	size := r.read(at, 4)
	r.allowance -= size
	if r.bad || size < 0 || size > len(r.data)-at-4 {
		r.bad = true
		return ""
	}
	return string(r.data[at+4:][:size])
}

// flatBuilder writes a FlatBuffer from front to back. Each object is given the
// place of the offset that is to point to it.
type flatBuilder struct{ data []byte }

// absent leaves a field out of its table.
const absent = math.MinInt

func (b *flatBuilder) align(n int) {
	b.data = append(b.data, make([]byte, (n-len(b.data)%n)%n)...)
}

// table writes a table and returns the places of its fields. The first takes eight bytes
// and the others four, which little-endian readers of narrower types read just as well.
func (b *flatBuilder) table(from int, values ...int) []int {
	b.align(2)
	vtable := len(b.data)
	b.data = le.AppendUint16(b.data, uint16(4+2*len(values)))
	b.data = le.AppendUint16(b.data, uint16(8+4*len(values)))
	offsets := make([]int, len(values))
	for i, value := range values {
		if value != absent {
			offsets[i] = 4 + 4*i + 4*min(i, 1)
		}
		b.data = le.AppendUint16(b.data, uint16(offsets[i]))
	}
	// The first field, four bytes into the table, must start at a multiple of eight.
	b.align(8)
	b.data = le.AppendUint32(b.data, 0)
	table := len(b.data)
	b.object(from, table-vtable, len(values)+1)
	for i, value := range values {
		offsets[i] += table
		if value != absent {
			le.PutUint32(b.data[offsets[i]:], uint32(value))
		}
	}
	return offsets
}

func (b *flatBuilder) vector(from, n int) []int { return b.object(from, n, n) }

func (b *flatBuilder) string(from int, s string) {
	b.object(from, len(s), 0)
	b.data = append(append(b.data, s...), 0)
}

// object writes a first word and n empty ones, and returns the places of those.
func (b *flatBuilder) object(from, first, n int) []int {
	b.align(4)
	le.PutUint32(b.data[from:], uint32(len(b.data)-from))
	b.data = le.AppendUint32(b.data, uint32(first))
	places := make([]int, n)
	for i := range places {
		places[i] = len(b.data)
		b.data = le.AppendUint32(b.data, 0)
	}
	return places
}
