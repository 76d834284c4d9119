package stages

import (
	"errors"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/schedule"
)

// A Task is what an [Engine] does with each row: a [*Generation], [PerRow], a
// [Scoring], [*Labels] or [Values].
type Task interface {
	// repeatable reports whether equal prompts give equal results.
	repeatable() bool
	// begin gives q the tokens and draws of r, or says why r cannot run.
	begin(r *Row, q *sequence) error
	// take gives r the outcome of a draw, and reports whether that ends it. If not,
	// it gives q what is to be computed next.
	take(r *Row, q *sequence, o outcome) (ended bool)
	// decode completes a row that has ended without an error, off the scheduler's goroutine.
	decode(r *Row)
}

// An outcome is what the model gave for a draw.
type outcome struct {
	device.Choice
	position int
	values   []float32 // see [lanes.Runner.Values]
}

type sequence = schedule.Sequence[*group]

func finite(x float32) bool { return x-x == 0 }

var errNotFinite = errors.New("the model's results are not finite; if its weights are sound, its keys or values overflow 16 bits: try --precision f32")
