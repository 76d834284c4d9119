package stages

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/table"
)

// Rest, as a draft's Reserve, is whatever the prompt leaves of the context.
const Rest = -1

// A Draft is a row's prompt before it is tokenized, and what is to be done with it.
type Draft struct {
	Encoder  *prompt.Encoder // nil if the prompt is IDs
	Rendered prompt.Text
	IDs      []int32
	// Whole frames and cuts the text as an encoder model's tokenizer does. Second then makes it a pair.
	Whole  bool
	Second *prompt.Text
	// Raw says that an output carries on from the prompt's text, so that a space at its start belongs to it.
	Raw bool
	// Truncate shortens a prompt that is over the context.
	Truncate bool

	// Several, in place of all those, makes a row of parts. Each runs as a row would.
	Several []Draft

	Reserve    int         // the tokens that the row may generate
	Generation *Generation // for [PerRow]
	Value      any         // the renderer's own, for when the row is written
}

// A Renderer makes the draft of a well-formed row. Its error names the row's
// place. It is called from several goroutines.
type Renderer func(table.Row) (Draft, error)

func (in *Input) render(r *Row) {
	if r.Err == nil {
		r.Draft, r.Err = in.Render(r.input)
		r.Truncate = in.Truncate
	}
}

func (in *Input) tokenize(r *Row) {
	if r.Err != nil {
		return
	}
	if r.Several != nil {
		in.tokenizeParts(r)
		return
	}
	rest := r.Reserve == Rest
	if rest {
		r.Reserve = 1
	}
	ids, err := in.encode(r)
	r.Rendered, r.Second, r.IDs = prompt.Text{}, nil, nil
	_, long := errors.AsType[*prompt.TooLongError](err)
	switch {
	case long && rest:
		err = fmt.Errorf("%w, which leaves no room for output in --max-context %d", err, in.Context)
	case long && r.Reserve > 0:
		err = fmt.Errorf("%w, which with %s %d is over --max-context %d", err, in.ReserveName, r.Reserve, in.Context)
	case long && r.Truncate:
		err = fmt.Errorf("%w, which is over --max-context %d: raise that if the model allows", err, in.Context)
	case long:
		err = fmt.Errorf("%w, which is over --max-context %d: pass --truncate, or raise that if the model allows", err, in.Context)
	case err == nil:
		err = in.check(ids, r.Reserve)
	}
	if err == nil && in.Unpad != nil {
		ids, err = in.Unpad(ids)
	}
	if err != nil {
		r.fail(err)
		r.Reserve = 0
		return
	}
	if rest {
		r.Reserve = in.Context - len(ids)
	}
	// The output will follow the prompt in the same array.
	r.Prompt = append(make([]int32, 0, len(ids)+r.Reserve), ids...)
}

// tokenizeParts gives r the tokens of them all, or the first one's error.
func (in *Input) tokenizeParts(r *Row) {
	drafts := r.Several
	r.Several, r.unfinished = nil, len(drafts)
	for _, draft := range drafts {
		part := &Row{Draft: draft, input: r.input, inTable: r.inTable, client: r.client, whole: r}
		if in.tokenize(part); part.Err != nil {
			r.Err, r.Parts = part.Err, nil
			return
		}
		r.Parts, r.Prompt = append(r.Parts, part), append(r.Prompt, part.Prompt...)
	}
}

// encode returns ids that leave the row's reserve free.
func (in *Input) encode(r *Row) (ids []int32, err error) {
	limit := in.Context - r.Reserve
	switch {
	case in.Context > 0 && limit <= 0:
		return nil, fmt.Errorf("%s %d leaves no room for a prompt in --max-context %d", in.ReserveName, r.Reserve, in.Context)
	case r.Whole:
		ids, r.second, r.Truncated, err = r.Encoder.EncodeWhole(r.Rendered, r.Second, limit, r.Truncate)
		return ids, err
	case r.Encoder != nil:
		ids, err = r.Encoder.Encode(r.Rendered, limit)
	case in.Context > 0 && len(r.IDs) > limit:
		err = &prompt.TooLongError{Tokens: len(r.IDs), Exact: true}
	default:
		return r.IDs, nil
	}
	if _, long := errors.AsType[*prompt.TooLongError](err); !long || !r.Truncate {
		return ids, err
	}
	if r.Truncated = true; r.Encoder == nil {
		return r.IDs[:limit], nil
	}
	return r.Encoder.Shorten(r.Rendered, limit)
}

func (in *Input) check(ids []int32, reserve int) error {
	if len(ids) == 0 && reserve > 0 {
		return errors.New("the prompt is empty, so there is nothing to continue")
	}
	for _, id := range ids {
		if id < 0 {
			return excerpt.Add(errors.New("a token id is negative"), fmt.Sprint(id))
		}
		if in.Vocabulary > 0 && int(id) >= in.Vocabulary {
			return excerpt.Add(fmt.Errorf("a token id is outside the model's vocabulary of %d", in.Vocabulary), fmt.Sprint(id))
		}
	}
	return nil
}
