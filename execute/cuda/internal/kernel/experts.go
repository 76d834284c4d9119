package kernel

import "github.com/sluice/sluice/internal/device"

// appendExperts takes the experts one after another.
func appendExperts(steps []Step, op *device.Op, at Places) []Step {
	for ops := range op.ExpertOps() {
		for i := range ops {
			steps = Append(steps, &ops[i], at)
		}
	}
	return steps
}
