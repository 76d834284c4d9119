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
	// bytesPerToken is usual in English.
	bytesPerToken = 4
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
	// TextSizes add up to the bytes of text in a row's prompt. Without any, all of the row may be.
	TextSizes []func(table.Row) int
	// OnlyText says that no row is a list of messages.
	OnlyText bool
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
	var total, good, tokens, shared, reserved, parts int
	for i := range in.Count {
		input, err := in.Reader.Read()
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return s, err
		}
		total += input.Size()
		size := in.sizeOf(input)
		if bytes := in.excess(size); bytes > s.Outsize.Bytes {
			s.Outsize = execute.Use{Name: "the row at " + input.Place(), Bytes: bytes}
		}
		if i%(in.Count/sampleRows+1) > 0 {
			continue
		}
		// The budget has yet to be checked, so the tokens of a long text are only guessed.
		if size.Text > ordinaryRow {
			guess := min(size.Text/bytesPerToken, cmp.Or(in.Context, size.Text))
			if guess < in.Context || in.Context == 0 || in.Truncate {
				good++
				parts++
				tokens += guess
				reserved += min(in.Reserve, max(in.Context-guess, 0))
			}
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

// Guess stands in for the survey of rows that cannot be read twice. It takes them to be many, and short.
func (in *Input) Guess(count int64) Survey {
	const usualTokens = 128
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
			r, err := in.Admit(s, c, input.Number, in.sizeOf(input))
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

// Admit waits until a client has room for a row of the given size, and
// returns the row, which has no draft yet. It holds that room until it is released.
func (in *Input) Admit(s *pipeline.Stage, c *Client, number int64, size Size) (*Row, error) {
	r := &Row{input: table.Row{Number: number}, size: size.Row}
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
