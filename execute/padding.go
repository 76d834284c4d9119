package execute

import (
	"errors"
	"slices"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
)

// noPadding is the id of no token. Some configs write it too.
const noPadding = -1

var (
	errPaddingPosition = errors.New("the row has the model's padding token (pad_token_id), " +
		"to which this model gives no position: remove it from the row")
	errPaddingLast = errors.New("the row ends in the model's padding token (pad_token_id), " +
		"which a classifier that is not causal cannot pass over: remove it from the row")
)

// withPadding marks the node of v, unless v is nil, as one that treats a token apart.
func withPadding(v starlark.Value, id int) starlark.Value {
	if t, ok := v.(tensor); ok && id != noPadding {
		t.padding = &id
	}
	return v
}

// Unpad gives the ids that the model is to read of a row that may hold its padding token.
// A decoder's classifier takes the last token that is not padding, and no token sees
// those after it, so the row can end there.
func (l *Lane) Unpad(ids []int32) ([]int32, error) {
	for _, n := range l.padded {
		isPadding := func(id int32) bool { return int(id) == *n.padding }
		if n.kind == device.Position {
			if slices.ContainsFunc(ids, isPadding) {
				return nil, errPaddingPosition
			}
			continue
		}
		// Of a row that is all padding, transformers takes the first token.
		for len(ids) > 1 && isPadding(ids[len(ids)-1]) {
			if l.whole {
				return nil, errPaddingLast
			}
			ids = ids[:len(ids)-1]
		}
	}
	return ids, nil
}
