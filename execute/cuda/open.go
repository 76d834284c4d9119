package cuda

import (
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// Open returns the process's GPU, the same one at every call. It needs no closing.
// Its error says what is missing, such as the build tag, the driver or a card.
func Open() (execute.Device, error) { return device.OpenCUDA() }
