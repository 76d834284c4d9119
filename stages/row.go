package stages

import (
	"fmt"

	"github.com/sluice/sluice/internal/grammar"
	"github.com/sluice/sluice/internal/table"
)

// rowOverhead bounds the heap that a row takes in the stages, apart from its
// text and tokens.
const rowOverhead = 896

// A Row is a row of the input, and what the stages have made of it so far.
type Row struct {
	// Err is why the row has no result. Later stages pass such a row on untouched.
	Err error

	Draft
	Truncated bool
	Parts     []*Row // see [Draft.Several]

	Prompt   []int32
	Output   []int32
	Logprobs []float32 // one for each of Output
	Text     string
	Stopped  bool      // by a stop token or string, and not by the limit
	Values   []float32 // what a head other than logits gave, or each label's log-probability
	Logprob  float64   // of Prompt, if it was scored

	input   table.Row // only its number, if the row is not of a table
	size    int       // of what it was made from, in bytes
	inTable bool
	cause   error  // of Err
	second  int    // see [device.Span]
	node    int    // of the labels' tree
	spelled []byte // the bytes of Output, up to a stop string
	state   *grammar.State

	whole      *Row // of which this is a part
	unfinished int  // of Parts

	client *Client
	phase  phase // like held, under the lock of the client's queue
	held   int64
}

// Number is the row's number in the whole input.
func (r *Row) Number() int64 { return r.input.Number }

// Release gives back the row's share of the memory for rows in flight.
func (r *Row) Release() { r.client.locked(func() { r.client.move(r, released, 0) }) }

// keep gives back what the row holds beyond the given bytes.
func (r *Row) keep(bytes int64) { r.client.locked(func() { r.client.move(r, r.phase, bytes) }) }

// fail makes r an error row. If it is of a table, the message says where.
func (r *Row) fail(err error) {
	if r.Err, r.cause = err, err; r.inTable {
		r.Err = fmt.Errorf("%s: %w", r.input.Place(), err)
	}
}
