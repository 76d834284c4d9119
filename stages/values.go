package stages

import (
	"errors"
	"math"
	"slices"
)

var errNotFinite = errors.New("the model's results are not finite; " +
	"if its weights are sound, its activations overflow 16 bits: try --precision f32")

func finite(x float32) bool { return x-x == 0 }

// HeadValues returns the method of a task that takes what a head other than logits gives for a whole prompt.
// The function makes a row's output of those values, which are finite and are its own.
func HeadValues[R any](output func(values []float32) R) Method {
	finish := func(values []float32) any { return output(values) }
	start := func(*Row, *Sequence) (Computation, error) { return &valueTaker{finish: finish}, nil }
	return Method{Repeatable: true, Start: start, takesValues: true}
}

// keptValues bounds the float32 values that a row of so many tokens keeps, besides those that every row does.
func (c *Client) keptValues(tokens int) int {
	kept := tokens * c.spec.Needs.TokenValues
	if c.lane != nil && c.lane.Unpooled() && c.spec.Method.takesValues {
		kept += tokens * c.lane.Values()
	}
	return kept
}

// A valueTaker is the computation of a row whose result is a list of numbers.
type valueTaker struct {
	values []float32
	finish func([]float32) any
}

func (v *valueTaker) Take(_ *Sequence, o Outcome) (ended bool, err error) {
	v.values = slices.Clone(o.Values)
	return true, nil
}

func (v *valueTaker) Output(*Row) (any, error) {
	if slices.ContainsFunc(v.values, func(x float32) bool { return !finite(x) }) {
		return nil, errNotFinite
	}
	return v.finish(slices.Clone(v.values)), nil
}

// softmax works in place.
func softmax(logits []float32) []float32 {
	top := float64(slices.Max(logits))
	sum := 0.0
	for _, x := range logits {
		sum += math.Exp(float64(x) - top)
	}
	for i, x := range logits {
		logits[i] = float32(math.Exp(float64(x)-top) / sum)
	}
	return logits
}

// sigmoids works in place.
func sigmoids(logits []float32) []float32 {
	for i, x := range logits {
		logits[i] = float32(1 / (1 + math.Exp(-float64(x))))
	}
	return logits
}
