package benchrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/loader"
)

// A Model is an open checkpoint, with the sizes that benchmarks need.
type Model struct {
	*loader.Checkpoint
	Bytes                 int64 // This is the size of all its tensors.
	PassBytes, PassValues int64 // Even a pass of one token reads this much.
	Vocabulary            int
	MainType              loader.Type // This type has the most bytes.
	GGUF                  bool
}

// Open opens a model, downloading it if need be.
func Open(ctx context.Context, name string) (*Model, error) {
	c, err := loader.Open(ctx, name, loader.Options{})
	if errors.Is(err, loader.ErrNotFound) {
		return nil, &sluice.UsageError{Err: err}
	} else if err != nil {
		return nil, err
	}
	m := &Model{Checkpoint: c, GGUF: strings.EqualFold(filepath.Ext(c.Paths()[0]), ".gguf")}
	byType := map[loader.Type]int64{}
	for _, t := range c.Tensors() {
		values := int64(1)
		for _, n := range t.Shape {
			values *= int64(n)
		}
		read, of := m.shareRead(t.Name)
		m.Bytes = m.Bytes + t.Bytes
		m.PassBytes = m.PassBytes + t.Bytes*read/of
		m.PassValues = m.PassValues + values*read/of
		byType[t.Type] += t.Bytes
		if byType[t.Type] > byType[m.MainType] {
			m.MainType = t.Type
		}
	}
	m.Vocabulary = int(m.count("vocab_size"))
	if m.Vocabulary == 0 {
		return nil, errors.Join(fmt.Errorf("model %s has no vocab_size", name), c.Close())
	}
	return m, nil
}

// count is a positive whole number in the config, or 0.
func (m *Model) count(key string) int64 {
	n, _ := strconv.ParseInt(fmt.Sprint(m.Config()[key]), 10, 32)
	return max(n, 0)
}

// shareRead is how much of a tensor a token reads, on average: nothing to speak
// of from a table that is not also the head, and only the experts that it is routed to.
func (m *Model) shareRead(tensor string) (read, of int64) {
	_, untied := m.Tensor("lm_head.weight")
	experts := cmp.Or(m.count("num_local_experts"), m.count("num_experts"))
	switch {
	case strings.HasSuffix(tensor, "_embeddings.weight"), untied && tensor == "model.embed_tokens.weight":
		return 0, 1
	case experts > 0 && strings.Contains(tensor, ".experts."):
		return min(m.count("num_experts_per_tok"), experts), experts
	}
	return 1, 1
}
