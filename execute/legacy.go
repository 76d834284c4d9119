package execute

import (
	"reflect"
	"slices"

	"github.com/sluice/sluice/loader"
)

// DiffersUnderLegacy reports whether [Options.Legacy] changes what the lane computes. It reads no weights.
func DiffersUnderLegacy(c *loader.Checkpoint, context int, o Options) bool {
	o.Legacy = false
	current, _ := graphOf(c, context, o)
	o.Legacy = true
	former, _ := graphOf(c, context, o)
	// Both graphs name the padding token, but only the current lane treats it apart.
	hasPadding := func(n *node) bool { return n.padding != nil }
	return !reflect.DeepEqual(current, former) || current != nil && slices.ContainsFunc(current.nodes, hasPadding)
}
