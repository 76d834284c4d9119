package sinks

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/sinks/internal/journal"
)

// An assembly joins the input's rows with their results, in order.
type assembly struct {
	*writer
	source  *table.Reader
	read    int64 // rows taken from source
	results *journal.Cursor
	own     []any
	err     error // the encoder may hold half a row
}

// advance takes in rows up to the first that is not in the journal, and publishes them.
func (a *assembly) advance(ctx context.Context) error {
	for a.err == nil {
		found, failed, err := a.results.Has(a.receipt.End)
		switch err = cmp.Or(context.Cause(ctx), err); {
		case err != nil:
			return err
		case !found || a.receipt.End == a.layout.Rows:
			a.err = a.publish(ctx)
			return a.err
		}
		row, err := a.source.Read()
		if a.read++; err != nil || a.read <= a.receipt.End { // an earlier part has it
			a.err = err
		} else {
			a.err = a.add(ctx, row, failed)
		}
	}
	return a.err
}

func (a *assembly) add(ctx context.Context, row table.Row, failed bool) error {
	data, err := a.results.Read(a.receipt.End)
	if err != nil {
		return err
	}
	if failed {
		// An earlier version's journal may hold text from a column that is not kept.
		data = []byte(a.errorText(string(data)))
	}
	if a.own, err = a.columns.ownValues(a.own[:0], row.Number, data, failed); err != nil {
		return fmt.Errorf("the journal's row %d: %w", row.Number, err)
	}
	defer clear(a.own)
	// The last row may fill a part, which is then published at once.
	if a.receipt.End == a.layout.Rows-1 {
		if a.receipt.Counts, err = a.count(); err != nil {
			return err
		}
	}
	if failed {
		return a.write(ctx, row, a.own, new(string(data)))
	}
	return a.write(ctx, row, a.own, nil)
}
