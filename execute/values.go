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

// Binary gives tensor + tensor, tensor * tensor and tensor * number. All three
// commute, so the side does not matter.
func (t tensor) Binary(op syntax.Token, other starlark.Value, _ starlark.Side) (starlark.Value, error) {
	if _, ok := starlark.AsFloat(other); ok && op == syntax.STAR {
		var by number
		if err := by.Unpack(other); err != nil {
			return nil, err
		}
		return t.recorder.add(&node{kind: device.Scale, in: [2]*node{t.node}, width: t.width, scalar: float32(by)})
	}
	kind, known := map[syntax.Token]device.Kind{syntax.PLUS: device.Add, syntax.STAR: device.Mul}[op]
	u, ok := other.(tensor)
	switch {
	case !known || !ok:
		return nil, nil // the interpreter words the error
	case t.width != u.width:
		return nil, fmt.Errorf("%s of tensors %d and %d wide", op, t.width, u.width)
	}
	return t.recorder.add(&node{kind: kind, in: [2]*node{t.node, u.node}, width: t.width})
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
