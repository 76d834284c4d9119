package lanes

import (
	"reflect"

	"github.com/sluice/sluice/internal/loader"
)

// TurnsOnLegacy reports whether [Options.Legacy] changes what the lane computes. It reads no weights.
func TurnsOnLegacy(c *loader.Checkpoint, context int, o Options) bool {
	o.Legacy = false
	current, _ := graphOf(c, context, o)
	o.Legacy = true
	former, _ := graphOf(c, context, o)
	return !reflect.DeepEqual(current, former)
}
