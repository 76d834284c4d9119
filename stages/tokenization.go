package stages

import "github.com/sluice/sluice/sinks"

// A Tokenization writes the column token_ids: exactly what a [Generation] would feed
// the model. It needs no weights. Rows may have any length unless a context is set.
type Tokenization struct{}

// Prepare implements [Task].
func (Tokenization) Prepare(*Model) (*Spec, error) {
	ids := Column{Name: "token_ids", Kind: sinks.Int32List, Value: func(row *Row) any { return row.Tokens }}
	return &Spec{Name: "tokenize", Columns: []Column{ids}}, nil
}
