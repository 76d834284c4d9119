package execute

import (
	"cmp"
	"fmt"
	"slices"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
)

// A Pooling makes one row of a sequence's rows.
type Pooling string

// The poolings.
const (
	First Pooling = "first"
	Last  Pooling = "last"
	Mean  Pooling = "mean"
)

// chooseHead takes what a step returned: a tensor of logits, or a dict of heads.
func (r *recorder) chooseHead(result starlark.Value, o Options) error {
	want := cmp.Or(o.Head, Logits)
	heads := map[Head]*node{}
	if t, ok := result.(tensor); ok {
		heads[Logits] = t.node
	} else if dict, ok := result.(*starlark.Dict); !ok {
		return fmt.Errorf("step returns a %s, not a tensor of logits or a dict of heads", result.Type())
	} else {
		for key, value := range dict.Entries() {
			name, _ := starlark.AsString(key)
			t, ok := value.(tensor)
			if head := Head(name); !ok || head != Logits && head != Hidden && head != Classes || (t.pooling != "") != (head == Classes) {
				return fmt.Errorf("step returns %.40s: its heads are the tensors %q and %q, and the pooled tensor %q", key, Logits, Hidden, Classes)
			}
			heads[Head(name)] = t.node
		}
	}
	g := r.graph
	g.head = heads[want]
	switch {
	case g.head == nil:
		has := slices.DeleteFunc([]Head{Logits, Hidden, Classes}, func(h Head) bool { return heads[h] == nil })
		return &HeadError{Head: want, Has: has}
	case want == Logits:
		g.logits = g.head
	case want == Hidden:
		pooled, err := r.pooled(g.head, o.Pooling)
		if err != nil {
			return err
		}
		g.head = pooled.(tensor).node
	}
	return nil
}

// Whole reports whether a sequence must be in one wave, and so keeps no KV cache
// between passes. If it must, first says whether its first token draws, or its last.
func (l *Lane) Whole() (whole, first bool) {
	sees := slices.ContainsFunc(l.nodes, func(n *node) bool { return n.kind == device.Attend && !n.cache.Causal })
	first = l.head.pooling == First || l.head.pooling == Mean
	return l.logits == nil && (sees || first), first
}

// Values is how many numbers [Runner.Values] gives for a draw, unless the head is logits.
func (l *Lane) Values() int {
	if l.logits != nil {
		return 0
	}
	return l.head.width
}
