package device

// NoGPU is an error that says that there is no GPU at all, as opposed to one that cannot be used.
type NoGPU string

func (e NoGPU) Error() string { return string(e) }

// OpenCUDA returns the process's GPU. Package execute/cuda replaces it, in a build that has the device.
var OpenCUDA = func() (Device, error) {
	return nil, NoGPU("this build has no CUDA device: use Sluice's CUDA archive or run `make cuda` in a clone or, " +
		"in your own program, import its package execute/cuda and build with -tags cuda and cgo (docs/cuda.md)")
}
