// Package cuda is the device for an NVIDIA GPU. It needs a build with cgo and the tag cuda.
//
// [Open] gives the device as a value. To let Options.Device of package sluice take
// the GPU, as "cuda" or by default, a program imports this package for its effect alone:
//
//	import _ "github.com/sluice/sluice/execute/cuda"
//
// The driver and cuBLASLt are loaded when the device is first asked for, so the program
// starts without them. One that calls the driver itself must call [Open] first.
//
// Package sluice does not import it, because go mod tidy would then give every
// program the many old modules that gorgonia.org/cu requires, whatever its tags.
//
// A process has one device, on the first visible card, and keeps its context for
// good. The driver finds that context through the calling thread, so every call
// holds its goroutine to a thread and binds the context there first.
//
// The device is safe for concurrent use, and each runner has a stream of its own on it.
// A stream hands its work straight to the driver. So a cancel drops what comes
// later, and what the driver already has runs to its end.
package cuda
