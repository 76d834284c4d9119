package engine

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/stages"
)

// PackOptions adjusts the packing of a model.
type PackOptions struct {
	Overwrite bool
	// Progress, if set, is told of the bytes of weights packed so far.
	Progress func(done, total int64)
}

// Pack writes the model, with its config and tokenizer, as one losslessly
// compressed file that [Open] takes. Its weights are in the order of a pass.
func (m *Model) Pack(ctx context.Context, path string, o PackOptions) (err error) {
	ctx, release := m.Within(ctx)
	defer release(&err)
	existing, err := os.Stat(path)
	if err == nil && (!o.Overwrite || existing.IsDir()) {
		const advice = "name another file, or pass --overwrite to replace a file"
		return usage.Errorf("output %s: %w: %s", path, fs.ErrExist, advice)
	}
	if m.adapter != nil {
		return usage.Errorf("a pack holds no adapter: pack the model alone, and open the pack with the adapter")
	}
	compile := func(o execute.Options) (*execute.Lane, error) { return m.compile(ctx, o) }
	lane, err := withAnyHead(m.Text.Options, compile)
	if err != nil {
		return err
	}
	weights := lane.Checkpoint()
	defer func() { err = errors.Join(err, weights.Close()) }()
	for _, source := range weights.Paths() {
		if info, err := os.Stat(source); err == nil && existing != nil && os.SameFile(info, existing) {
			return usage.Errorf("output %s holds the weights that are being packed: name another file", path)
		}
	}
	// Besides its buffers, packing keeps an index with an entry for each block.
	packing := int64(2 << 20)
	for _, t := range weights.Tensors() {
		packing += 512 + t.Bytes>>12
	}
	c := m.NewCall(&stages.Spec{Name: "pack"})
	if err := c.Borrow(ctx, OnHeap("packing", packing)); err != nil {
		return err
	}
	defer c.GiveBack()
	var order []string
	for _, t := range lane.Cut(0).Tensors(execute.Shape{Tokens: 1, Sequences: 1, Chunk: 1}, execute.Entries{}) {
		if t.Role == execute.Parameter {
			order = append(order, t.Name)
		}
	}
	return loader.Pack(ctx, weights, order, path, o.Progress)
}
