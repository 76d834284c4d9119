package csv

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/datatype"
	"github.com/sluice/sluice/internal/table/input"
)

// Survey reads a file through. It fills in the handle's file, and adds its columns to b.
func Survey(h *input.Handle, b *core.Builder, o core.Options) error {
	found, err := chooseReading(h, o)
	if err != nil {
		return err
	}
	f := h.File
	f.Rows = found.rows
	f.BlankRows = found.blank
	f.DiffersUnderLegacy = found.differsUnderLegacy
	f.Footprint = found.footprint
	f.OpenRows = func(h *input.Handle) (input.RowReader, error) {
		c, fault, err := newRowReader(h, o, found.quoting)
		if fault != nil || err != nil {
			return nil, cmp.Or(err, fault)
		}
		c.columns = found.columns
		if !o.Legacy {
			c.maxCells = found.minCells
		}
		return c, nil
	}
	if found.header == nil {
		return nil
	}
	f.BlankRows += found.header.titles
	const hint = " (taking line %d as the header: remove it if it is a title, or add a header if there is none)"
	b.SetHint(fmt.Sprintf(hint, found.header.line), slices.ContainsFunc(found.header.names, looksLikeCell))
	var nodes []*datatype.Node
	for _, name := range uniqueNames(found.header.names[:found.columns]) {
		if o.Uses(name) {
			nodes = append(nodes, datatype.StringNode(name))
		} else {
			b.LeaveOut(name)
		}
	}
	f.Order, err = b.AddFile(f.Path, nodes)
	return err
}
