package device

// This file is how package execute/cuda adds its device to a program. It sets the variables as the program starts.

// NoGPU is an error that says that there is no GPU at all, as opposed to one that cannot be used.
type NoGPU string

func (e NoGPU) Error() string { return string(e) }

// OpenCUDA loads the driver, and returns the process's GPU.
var OpenCUDA = func() (Device, error) {
	return nil, NoGPU("this build has no CUDA device: use Sluice's CUDA archive or run `make cuda` in a clone or, " +
		"in your own program, import its package execute/cuda and build with -tags cuda and cgo (docs/cuda.md)")
}

// CUDADriver is nil in a build that lacks the device.
var CUDADriver Driver

// A Driver answers, without being loaded, what a choice between its GPU and the CPU depends on.
type Driver interface {
	// Installed reports whether the machine seems to have such a GPU.
	Installed() bool
	// Overhead is that of the GPU's [Traits].
	Overhead() int64
	// Resident is the host memory that was taken by opening the GPU, or by failing to. It is never given back.
	Resident() int64
}
