package execute

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

// Limits on a step file's own values. Llama handles about 6 KiB a layer.
const (
	maxValue   = 1 << 20  // This bounds the bytes of one value, with all that it holds.
	maxHandled = 32 << 20 // This bounds the bytes of all the operands and results of a run.
	maxString  = 64 << 10 // The built-in int takes quadratic time to parse a string.
	maxNesting = 100
	maxIntBits = 1024

	itemBytes = 16
	dictBytes = 512
	// heapFactor allows for lists that double, and for the collector's slack.
	heapFactor = 2
)

var (
	errValue       = fmt.Errorf("a value takes more than %d MiB", maxValue>>20)
	errHandled     = fmt.Errorf("the step handles more than %d MiB of values", maxHandled>>20)
	errMemoryLimit = errors.New("the step's values do not fit the budget: pass a larger --memory")
)

// A quota bounds the memory and time that the interpreter's count of steps does
// not: one step may repeat, join, print, hash or compare values of any size.
// Each such operation pays for its operands before it runs, and its result after.
type quota struct {
	handled     int
	memoryLimit int64 // See [Step].
}

// sizeOf counts a shared item each time that it is reached, as printing and
// hashing do. It stops at the limit, so it takes no longer than it charges for.
func sizeOf(v starlark.Value, depth int) (int, error) {
	size := itemBytes
	switch v := v.(type) {
	case starlark.String, starlark.Bytes:
		size += starlark.Len(v)
		if starlark.Len(v) > maxString {
			return 0, fmt.Errorf("a string is longer than %d KiB", maxString>>10)
		}
	case starlark.Int:
		if _, small := v.Int64(); !small && v.BigInt().BitLen() > maxIntBits {
			return 0, fmt.Errorf("an integer has more than %d bits", maxIntBits)
		}
	case weight:
		size += len(v.names[0])
	case starlark.Iterable:
		if depth == maxNesting {
			return 0, fmt.Errorf("a value holds itself, or is nested more than %d deep", maxNesting)
		}
		if s, ok := v.(starlark.Sequence); ok && s.Len() < 0 { // a range's length overflowed
			return 0, errValue
		}
		items := starlark.Elements(v)
		if dict, ok := v.(*starlark.Dict); ok {
			size, items = dictBytes, func(yield func(starlark.Value) bool) {
				dict.Entries()(func(k, v starlark.Value) bool { return yield(k) && yield(v) })
			}
		}
		for item := range items {
			n, err := sizeOf(item, depth+1)
			if err != nil {
				return 0, err
			}
			size += n
			if size > maxValue {
				break
			}
		}
	}
	if size > maxValue {
		return 0, errValue
	}
	return size, nil
}

// charge pays for values, and returns their size.
func (q *quota) charge(values ...starlark.Value) (total int, err error) {
	for _, v := range values {
		size, err := sizeOf(v, 0)
		if err != nil {
			return 0, err
		}
		total += size
		q.handled += size
		if q.handled > maxHandled {
			return 0, errHandled
		}
		if q.memoryLimit > 0 && int64(q.handled)*heapFactor > q.memoryLimit {
			return 0, errMemoryLimit
		}
	}
	return total, nil
}

// pass charges for a result. A built-in comes out metered, so that a step file
// never holds one that is not.
func (q *quota) pass(v starlark.Value, err error) (starlark.Value, error) {
	if err != nil {
		return nil, err
	}
	if b, ok := v.(*starlark.Builtin); ok && b.Receiver() != metered {
		return q.wrap(b), nil
	}
	_, err = q.charge(v)
	return v, err
}

// metered is the receiver that marks what wrap returns.
const metered = starlark.None

func (q *quota) wrap(b *starlark.Builtin) *starlark.Builtin {
	return newBuiltin(b.Name(), func(c builtinCall) (starlark.Value, error) {
		if err := q.chargeCall(b, c.args, c.kwargs); err != nil {
			return nil, fmt.Errorf("%s: %w", b.Name(), err)
		}
		v, err := starlark.Call(c.thread, b, c.args, c.kwargs)
		if err != nil {
			return nil, err
		}
		v, err = q.pass(v, nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", b.Name(), err)
		}
		return v, nil
	}).BindReceiver(metered)
}

func (q *quota) chargeCall(b *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) error {
	given, err := q.charge(args, slices.Concat(kwargs...))
	// These two do not look through their receiver, and are called in loops.
	if err != nil || b.Receiver() == nil || b.Name() == "get" || b.Name() == "append" {
		return err
	}
	own, err := q.charge(b.Receiver())
	if _, text := b.Receiver().(starlark.String); text && err == nil {
		return copies(float64(own), given) // as join, replace and format may make
	}
	return err
}

// copies refuses an operation that may build n copies of a value, if that could
// take too much memory before its result is measured.
func copies(n float64, size int) error {
	if n*float64(size) > maxHandled {
		return errValue
	}
	return nil
}

// An operand is an operator with its right side. [instrument] turns x + y into
// x ^ operand(+, y), which no type of the interpreter's understands, so Binary
// gets both sides. A plain call could not stand for x[f()] += y.
type operand struct {
	opaque
	quota *quota
	op    syntax.Token
	y     starlark.Value
}

func (operand) Type() string   { return "operand" }
func (operand) String() string { return "operand" }

func (o operand) Binary(_ syntax.Token, x starlark.Value, _ starlark.Side) (starlark.Value, error) {
	q, op, y := o.quota, o.op, o.y
	if method := inPlace(op, x, y); method != nil {
		if _, err := q.charge(y); err != nil {
			return nil, err
		}
		_, err := starlark.Call(new(starlark.Thread), method, starlark.Tuple{y}, nil)
		return x, err
	}
	if op >= syntax.PLUS_EQ && op <= syntax.GTGT_EQ {
		op += syntax.PLUS - syntax.PLUS_EQ
	}
	if err := cmp.Or(q.chargeOperator(op, x, y), refuseEquality(op, x, y)); err != nil {
		return nil, err
	}
	if op >= syntax.LT && op <= syntax.NEQ {
		is, err := starlark.Compare(op, x, y)
		return starlark.Bool(is), err
	}
	return q.pass(starlark.Binary(op, x, y))
}

// inPlace finds the method that an assignment stands for, if it changes x itself.
func inPlace(op syntax.Token, x, y starlark.Value) (method starlark.Value) {
	switch x := x.(type) {
	case *starlark.List:
		if _, ok := y.(starlark.Iterable); ok && op == syntax.PLUS_EQ {
			method, _ = x.Attr("extend")
		}
	case *starlark.Dict:
		if _, ok := y.(*starlark.Dict); ok && op == syntax.PIPE_EQ {
			method, _ = x.Attr("update")
		}
	}
	return method
}

func (q *quota) chargeOperator(op syntax.Token, x, y starlark.Value) error {
	if _, dict := y.(*starlark.Dict); dict && (op == syntax.IN || op == syntax.NOT_IN) {
		y = starlark.None // A dict is not searched.
	}
	left, err := q.charge(x)
	if err != nil {
		return err
	}
	right, err := q.charge(y)
	count := func(v starlark.Value) float64 {
		n, _ := starlark.AsFloat(v)
		return n
	}
	switch {
	case err != nil:
		return err
	case op == syntax.STAR && starlark.Len(x) >= 0:
		return copies(count(y), left)
	case op == syntax.STAR && starlark.Len(y) >= 0:
		return copies(count(x), right)
	case op == syntax.PERCENT:
		return copies(float64(left), right)
	}
	return nil
}
