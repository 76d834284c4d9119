package suite

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A Coverage is a device that notes what checks run on it. They must run one at a time.
type Coverage struct {
	device.Device
	seen map[use]bool
}

// A use is a kind, with a type of its weights or with none.
type use struct {
	kind    device.Kind
	weights dtype.Type
}

// Cover wraps d.
func Cover(d device.Device) *Coverage { return &Coverage{d, map[use]bool{}} }

// Supports notes op if the device accepts it. A check asks this before each launch.
func (c *Coverage) Supports(op *device.Op, form device.Form) error {
	if err := c.Device.Supports(op, form); err != nil {
		return err
	}
	c.seen[use{kind: op.Kind}] = true
	c.seen[use{op.Kind, op.Weights[0].Type}] = true
	if op.Experts != nil {
		for _, e := range *op.Experts {
			c.seen[use{op.Kind, e.Weights[0].Type}] = true
		}
	}
	return nil
}

// Missing lists the kinds in [device.Operations] that no check has run, and likewise each
// type in [dtype.Computed] for each kind that reads weights.
func (c *Coverage) Missing() (missing []string) {
	for _, o := range device.Operations {
		if !c.seen[use{kind: o.Kind}] {
			missing = append(missing, string(o.Kind))
			continue
		}
		for _, t := range dtype.Computed {
			reads := o.Weights || o.Kind == device.Experts || o.Kind == device.Embed && !t.Scaled()
			if reads && !c.seen[use{o.Kind, t}] {
				missing = append(missing, fmt.Sprintf("%s of %s", o.Kind, t))
			}
		}
	}
	return missing
}
