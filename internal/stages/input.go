package stages

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
)

const (
	sampleRows = 256
	// ordinaryRow is the size of row, in bytes, that every plan has room for.
	ordinaryRow = 64 << 10
	// swelling bounds the heap of a row that passes alone, over its size. The worst
	// is a list of one-digit numbers, as the Parquet writer takes it apart.
	swelling = 16
	// slack is the heap that the collector keeps, over what is live.
	slack = 1.5
	// copies is how many times a row's text exists at once: in the row, as a cell,
	// in the prompt and in the conversation.
	copies = 4
)

// An Input is a table, and the way in which its rows become prompts. For rows that
// come through [Input.Admit] it has only the limits, from Vocabulary on.
type Input struct {
	Reader *table.Reader
	Count  int64 // of the rows to take
	// Done, if set, picks the rows that need no work. Left counts the others.
	Done   func(row int64) (bool, error)
	Left   int64
	Render Renderer

	Vocabulary  int    // ids must be smaller; 0 for any
	Context     int    // bounds a prompt and its reserve; 0 for no limit
	Reserve     int    // the most tokens that any row may generate
	ReserveName string // of the setting, for messages
	Values      int    // the length of [Row.Values]
	Parts       int    // the most in a row, if rows have any
	Truncate    bool   // shorten a row that is over the context
	// Rules are those of every row or, where each has its own, the most demanding.
	Rules decoding.Rules
	// Unpad, if set, gives the ids that the model is to read of a row that may hold its padding token.
	Unpad func(ids []int32) ([]int32, error)
	// Tokenizer, if rows may hold text, says how much memory it takes to tokenize one.
	Tokenizer *tokenizer.Tokenizer
}

// pendingCost bounds the heap of a row of the given size that is not yet tokenized.
func (in *Input) pendingCost(size int) int64 {
	return int64((copies-1)*size) + in.cost(size, cmp.Or(in.Context, size), in.Reserve) + in.partsCost(in.Parts, size) +
		int64(in.Rules.Bytes(in.Context))
}

// cost bounds the heap of a tokenized row. A token of output is an id, a
// log-probability and its text, as bytes and as a string.
func (in *Input) cost(size, tokens, reserve int) int64 {
	return int64(rowOverhead + size + 5*tokens + 32*reserve + 5*in.Values)
}

// generationCost is what a tokenized row's adjustments, and its own stop strings, add to its cost.
func (in *Input) generationCost(r *Row) int64 {
	if r.Generation != nil {
		return int64(r.Generation.Footprint(len(r.Prompt) + r.Reserve))
	}
	return int64(in.Rules.Bytes(len(r.Prompt) + r.Reserve))
}

// partsCost is what parts, with so many tokens in all, add to that.
func (in *Input) partsCost(parts, tokens int) int64 {
	return int64(parts)*in.cost(0, 0, 0) + int64(10*min(tokens, parts*in.Context))
}

// A Survey is what one reading of the input finds.
type Survey struct {
	Rows prefetch.Rows // from an even sample
	// Work is the same of what the model sees: the parts, if rows have any.
	Work prefetch.Rows
	// RowBytes is the least memory that rows in flight need. It follows from the settings.
	RowBytes int64
	// Outsize is what the largest row needs besides, if it is too large for that.
	Outsize execute.Use
}

// Survey reads the rows through once.
func (in *Input) Survey(ctx context.Context) (s Survey, err error) {
	var previous []int32
	var generating int64
	var largest, total, good, tokens, shared, reserved, parts int
	for i := range in.Count {
		input, err := in.Reader.Read()
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return s, err
		}
		if total += input.Size(); input.Size() > max(largest, ordinaryRow) {
			largest = input.Size()
			s.Outsize = execute.Use{Name: "the row at " + input.Place(), Bytes: swelling * int64(largest-ordinaryRow)}
		}
		if i%(in.Count/sampleRows+1) > 0 {
			continue
		}
		r := Row{input: input, Err: input.Err}
		in.render(&r)
		if in.tokenize(&r); r.Err == nil {
			good, tokens, shared = good+1, tokens+len(r.Prompt), shared+sharedPages(previous, r.Prompt)*device.PageTokens
			previous, reserved = r.Prompt, reserved+r.Reserve
			parts += max(len(r.Parts), 1)
			generating += in.generationCost(&r)
		}
	}
	size, prompt := total/int(max(in.Count, 1)), max(1, float64(tokens)/float64(max(good, 1)))
	output := float64(reserved) / float64(max(good, 1))
	s.Rows = prefetch.Rows{
		Count: in.Left, Prompt: prompt, Shared: min(float64(shared)/float64(max(good-1, 1)), prompt-1), Output: output,
		Bytes: float64(size), Heap: slack * float64(in.cost(size, int(prompt), int(output))+generating/int64(max(good, 1))),
	}
	each := max(1, float64(parts)/float64(max(good, 1)))
	s.Work = s.Rows
	s.Work.Count, s.Work.Prompt, s.Work.Bytes = int64(float64(in.Left)*each), prompt/each, float64(size)/each
	if in.Parts > 0 {
		s.Work.Shared, s.Work.Heap = 0, (s.Rows.Heap+slack*float64(in.partsCost(int(each), int(prompt))))/each
	}
	s.RowBytes = in.leastBytes()
	return s, in.Reader.Rewind()
}

func (in *Input) leastBytes() int64 {
	// A row has let go of its adjustments by the time that it is written.
	row := int64(max(swelling*ordinaryRow, copies*ordinaryRow+in.Rules.Bytes(in.Context)))
	return int64(slack * float64(row+in.cost(0, in.Context, in.Reserve)+in.partsCost(in.Parts, ordinaryRow)))
}

// Guess stands in for the survey of rows that cannot be read twice. It takes them to be many, and short.
func (in *Input) Guess(count int64) Survey {
	const usualTokens, bytesPerToken = 128, 4
	tokens := min(usualTokens, (in.Context-in.Reserve+1)/2)
	size := bytesPerToken * tokens
	rows := prefetch.Rows{
		Count: count, Prompt: float64(tokens), Output: float64(in.Reserve), Bytes: float64(size),
		Heap: slack * float64(in.cost(size, tokens, in.Reserve)+int64(in.Rules.Bytes(tokens+in.Reserve))),
	}
	return Survey{Rows: rows, Work: rows, RowBytes: in.leastBytes()}
}

// sharedPages counts the pages of b that a has already filled. The last token
// of a prompt is always computed, for its logits.
func sharedPages(a, b []int32) int {
	n := 0
	for n < min(len(a), len(b)-1) && a[n] == b[n] {
		n++
	}
	return n / device.PageTokens
}

// Prompts adds the stages read, render and tokenize, for a client of a queue.
func (in *Input) Prompts(p *pipeline.Pipeline, c *Client, workers int) *pipeline.Chan[*Row] {
	read := pipeline.Source(p, "read", 16, func(s *pipeline.Stage, emit func(*Row) error) error {
		for range in.Count {
			input, err := in.Reader.Read()
			done := false
			if err == nil && in.Done != nil {
				done, err = in.Done(input.Number)
			}
			if err = cmp.Or(err, context.Cause(s.Context())); err != nil {
				return err
			} else if done {
				continue
			}
			r, err := in.Admit(s, c, input.Number, input.Size())
			if err != nil {
				return err
			}
			r.input, r.inTable, r.Err = input, true, input.Err
			if err := emit(r); err != nil {
				return err
			}
		}
		return in.Reader.Rewind() // which frees its buffers
	})
	rendered := pipeline.Map(p, "render", read, workers, 16, func(_ context.Context, r *Row) (*Row, error) {
		in.render(r)
		return r, nil
	})
	return in.Tokenize(p, "tokenize", rendered, workers)
}

// Admit waits until a client has room for a row of the given size in bytes, and
// returns the row, which has no draft yet. It holds that room until it is released.
func (in *Input) Admit(s *pipeline.Stage, c *Client, number int64, size int) (*Row, error) {
	r := &Row{input: table.Row{Number: number}, size: size}
	return r, c.reserve(s, r, in.pendingCost(size))
}

// Tokenize adds the stage that turns drafts into prompts.
func (in *Input) Tokenize(p *pipeline.Pipeline, name string, drafts *pipeline.Chan[*Row], workers int) *pipeline.Chan[*Row] {
	return pipeline.Map(p, name, drafts, workers, 16, func(_ context.Context, r *Row) (*Row, error) {
		in.tokenize(r)
		r.keep(in.cost(r.size, len(r.Prompt), r.Reserve) + in.partsCost(len(r.Parts), len(r.Prompt)) + in.generationCost(r))
		return r, nil
	})
}
