//go:build cuda && cgo

package cuda

// This file has what gorgonia.org/cu lacks, besides kernels and cuBLASLt.
// Everything here but the errors and the loading needs the context to be current.
//
// gorgonia.org/cu links with -lcuda, and driver.c takes the place of that library. The flag finds the
// empty libcuda.a in this folder, so a call to a function that driver.c lacks fails to link.
// Where CGO_LDFLAGS leads it to a real libcuda.so first, --as-needed drops that.

/*
#cgo CFLAGS: -D_GNU_SOURCE -I/usr/local/cuda/include -I/opt/cuda/include
#cgo LDFLAGS: -L${SRCDIR} -Wl,--as-needed -ldl
#include "binding.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/device"
)

// A result is the driver's code for a failure.
type result C.CUresult

const (
	errNoCard      result = C.CUDA_ERROR_NO_DEVICE
	errStub        result = C.CUDA_ERROR_STUB_LIBRARY
	errNewerPTX    result = C.CUDA_ERROR_UNSUPPORTED_PTX_VERSION
	errNotReady    result = C.CUDA_ERROR_NOT_READY
	errOutOfMemory result = C.CUDA_ERROR_OUT_OF_MEMORY
)

func (r result) Error() string {
	return fmt.Sprintf("%s (CUDA error %d)", C.GoString(C.describe_result(C.CUresult(r))), int(r))
}

func (r result) Is(target error) bool { return r == errOutOfMemory && target == device.ErrFull }

func check(r C.CUresult) error {
	if r == C.CUDA_SUCCESS {
		return nil
	}
	return result(r)
}

// asResult gives the driver's words to an error of gorgonia.org/cu, whose type is a hidden integer.
func asResult(err error) error {
	if err != nil && reflect.TypeOf(err) == reflect.TypeOf(cu.Success) {
		return result(reflect.ValueOf(err).Int())
	}
	return err
}

// linkDriver loads the driver. Its error is the system loader's complaint.
func linkDriver() error {
	if err := checkNotInWorkingDirectory("libcuda.so.1"); err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if complaint := C.sluice_link_driver(); complaint != nil {
		return errors.New(C.GoString(complaint))
	}
	return nil
}

func startDriver() error { return check(C.cuInit(0)) }

// loadedFile is the path of a library that has been loaded by the given name or path.
func loadedFile(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.GoString(C.loaded_file(text))
}

func handle(s cu.Stream) C.CUstream { return C.CUstream(unsafe.Pointer(s.C())) }

// pin locks the pages of b, so that copies to and from them return at once.
func pin(b []byte) error {
	return check(C.cuMemHostRegister(unsafe.Pointer(&b[0]), C.size_t(len(b)), 0))
}

// unpin must be given the same start as pin.
func unpin(b []byte) error { return check(C.cuMemHostUnregister(unsafe.Pointer(&b[0]))) }

// A graph is launches that the driver has made ready to run.
type graph struct{ handle C.CUgraphExec }

// captureGraph records what queue gives to a stream. The capture is local to this thread: it
// must end here, and meanwhile only this thread is barred from allocating and waiting.
func captureGraph(on cu.Stream, queue func() error) (graph, error) {
	if err := check(C.cuStreamBeginCapture(handle(on), C.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); err != nil {
		return graph{}, err
	}
	if err := queue(); err != nil {
		C.end_capture(handle(on), nil)
		return graph{}, err
	}
	var ready C.CUgraphExec
	err := check(C.end_capture(handle(on), &ready))
	return graph{ready}, err
}

func (g graph) launch(on cu.Stream) error { return check(C.cuGraphLaunch(g.handle, handle(on))) }
func (g graph) destroy() error            { return check(C.cuGraphExecDestroy(g.handle)) }
