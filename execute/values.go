package execute

import (
	"errors"
	"fmt"
	"math"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"github.com/sluice/sluice/internal/device"
)

// opaque is what the step language's own values have in common.
type opaque struct{}

func (opaque) Freeze()               {}
func (opaque) Truth() starlark.Bool  { return true }
func (opaque) Hash() (uint32, error) { return 0, errors.New("unhashable") }

// tokens stands for the ids and positions of a wave.
type tokens struct {
	opaque
	context int
}

func (tokens) AttrNames() []string { return []string{"context"} }

func (t tokens) Attr(name string) (starlark.Value, error) {
	if name == "context" {
		return starlark.MakeInt(t.context), nil
	}
	return nil, nil // the interpreter words the error
}

func (tokens) Type() string   { return "tokens" }
func (tokens) String() string { return "tokens" }

// A weight is a declared constant.
type weight struct {
	opaque
	*constant
}

func weightOf(c *constant) weight { return weight{constant: c} }

func (weight) Type() string     { return "weight" }
func (w weight) String() string { return fmt.Sprintf("weight(%s, %v)", w.names[0], w.shape) }

// A tensor has one row of numbers for each token. They do not exist while the
// step file runs, so nothing that the file does may depend on them.
type tensor struct {
	opaque
	*node
	recorder *recorder
}

func (tensor) Type() string     { return "tensor" }
func (t tensor) String() string { return fmt.Sprintf("tensor(width=%d)", t.width) }

// Truth has no way to fail, so it stops the interpreter instead.
func (t tensor) Truth() starlark.Bool {
	if r := t.recorder; r.branch == nil {
		r.branch = &GraphError{
			Position: innermost(r.thread.CallStack()),
			Cause:    errors.New("the step branches on a tensor's value"),
		}
		r.thread.Cancel("branch on a tensor")
	}
	return true
}

// CompareSameType refuses, because the interpreter would compare identities, and
// a branch on that would look like a branch on values.
func (tensor) CompareSameType(syntax.Token, starlark.Value, int) (bool, error) {
	return false, errCompares
}

var errCompares = errors.New("the step compares tensors' values")

// refuseEquality covers a tensor and a value of another type, which the
// interpreter would call unequal. To ask whether a variable is None is fine.
func refuseEquality(op syntax.Token, x, y starlark.Value) error {
	_, left := x.(tensor)
	_, right := y.(tensor)
	equality := op == syntax.EQL || op == syntax.NEQ || op == syntax.IN || op == syntax.NOT_IN
	if equality && (left && y != starlark.None || right && x != starlark.None) {
		return errCompares
	}
	return nil
}

func (tensor) AttrNames() []string { return []string{"width"} }

func (t tensor) Attr(name string) (starlark.Value, error) {
	if name == "width" {
		return starlark.MakeInt(t.width), nil
	}
	return nil, nil // the interpreter words the error
}

// Binary gives the sum or the product of a tensor and a tensor or a number. They all
// commute, so the side does not matter.
func (t tensor) Binary(op syntax.Token, other starlark.Value, _ starlark.Side) (starlark.Value, error) {
	if op != syntax.PLUS && op != syntax.STAR {
		return nil, nil // the interpreter words the error
	}
	kind, withNumber := device.Add, device.Shift
	if op == syntax.STAR {
		kind, withNumber = device.Mul, device.Scale
	}
	if _, ok := starlark.AsFloat(other); ok {
		var by number
		if err := by.Unpack(other); err != nil {
			return nil, err
		}
		return t.recorder.withScalar(withNumber, t.node, by)
	}
	u, ok := other.(tensor)
	if !ok {
		return nil, nil
	}
	wide, narrow := t.node, u.node
	if wide.width < narrow.width {
		wide, narrow = narrow, wide
	}
	if wide.width%narrow.width != 0 || kind == device.Add && wide.width != narrow.width {
		return nil, fmt.Errorf("%s of tensors %d and %d wide", op, t.width, u.width)
	}
	return t.recorder.add(&node{kind: kind, in: inputs{wide, narrow}, width: wide.width})
}

// orNone is an argument that must be given, and is a weight or None.
type orNone struct{ *weight }

func (o orNone) Unpack(v starlark.Value) error {
	w, ok := v.(weight)
	if !ok && v != starlark.None {
		return fmt.Errorf("got %s, want a weight or None", v.Type())
	}
	*o.weight = w
	return nil
}

// A number is an argument that may be written as an int or a float.
type number float64

func (n *number) Unpack(v starlark.Value) error {
	f, ok := starlark.AsFloat(v)
	if !ok {
		return fmt.Errorf("got %s, want a number", v.Type())
	}
	if math.IsNaN(f) || math.Abs(f) > math.MaxFloat32 {
		return fmt.Errorf("got %v, want a number that float32 can hold", f)
	}
	*n = number(f)
	return nil
}

// A positive is a number that must be above 0, so that 0 can stand for one that was not given.
type positive number

func (p *positive) Unpack(v starlark.Value) error {
	if err := (*number)(p).Unpack(v); err != nil {
		return err
	}
	if float32(*p) <= 0 {
		return fmt.Errorf("got %v, and it must be positive", v)
	}
	return nil
}
