package device

import "errors"

// OpenCUDA returns the process's GPU. Package execute/cuda replaces it, in a build that has the device.
var OpenCUDA = func() (Device, error) {
	return nil, errors.New("this build has no CUDA device: run `make cuda` in a clone of Sluice or, " +
		"in your own program, import its package execute/cuda and build with -tags cuda and cgo (docs/cuda.md)")
}
