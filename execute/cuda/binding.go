//go:build cuda && cgo

package cuda

// This file has what gorgonia.org/cu lacks. That includes modules and launches, since
// its Launch cuts a parameter to 8 bytes and its functions hide their handles.
// Everything here but the errors needs the context to be current.

/*
#cgo CFLAGS: -I/usr/local/cuda/include -I/opt/cuda/include
#cgo LDFLAGS: -L/usr/local/cuda/lib64/stubs -L/opt/cuda/lib64/stubs -lcuda -ldl -Wl,--wrap=cuInit
#include "binding.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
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

func checkLt(s C.cublasStatus_t) error {
	switch s {
	case C.CUBLAS_STATUS_SUCCESS:
		return nil
	case C.CUBLAS_STATUS_ALLOC_FAILED:
		return fmt.Errorf("cuBLASLt: %w", device.ErrFull)
	}
	return fmt.Errorf("cuBLASLt: %s", C.GoString(C.lt_describe(s)))
}

// started is what came of initialising the driver.
func started() error { return check(C.started()) }

func handle(s cu.Stream) C.CUstream { return C.CUstream(unsafe.Pointer(s.C())) }

// pin locks the pages of b, so that copies to and from them return at once.
func pin(b []byte) error {
	return check(C.cuMemHostRegister(unsafe.Pointer(&b[0]), C.size_t(len(b)), 0))
}

// unpin must be given the same start as pin.
func unpin(b []byte) error { return check(C.cuMemHostUnregister(unsafe.Pointer(&b[0]))) }

// A module is the kernels, by name.
type module map[string]C.CUfunction

func loadModule() (module, error) {
	ptx := C.CString(kernel.PTX)
	defer C.free(unsafe.Pointer(ptx))
	var loaded C.CUmodule
	log := make([]C.char, 1024)
	if err := check(C.load_module(&loaded, ptx, &log[0], C.size_t(len(log)-1))); err != nil {
		return nil, fmt.Errorf("%w %s", err, C.GoString(&log[0]))
	}
	m := module{}
	for _, name := range kernel.Names {
		var f C.CUfunction
		text := C.CString(name)
		err := check(C.cuModuleGetFunction(&f, loaded, text))
		C.free(unsafe.Pointer(text))
		if err == nil {
			// Without this, a launch may have only 48 KiB.
			err = check(C.cuFuncSetAttribute(f, C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.MaxShared))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		m[name] = f
	}
	return m, nil
}

func (m module) launch(on cu.Stream, s *kernel.Step) error {
	x, y := C.uint(s.Grid[0]), C.uint(s.Grid[1])
	return check(C.launch(m[s.Kernel], x, y, C.uint(s.Block), C.uint(s.Shared), handle(on), unsafe.Pointer(&s.Args)))
}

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

// loadLt opens the cuBLASLt of the newest CUDA, up to the driver's, that is installed.
func loadLt(driver int) (version int, err error) {
	var complaints []error
	for major := min(driver/1000, newestCUDA); major >= oldestCUDA; major-- {
		// The toolkit's installer does not always tell the loader of its folder.
		for _, folder := range []string{"", "/usr/local/cuda/lib64/"} {
			file := C.CString(fmt.Sprint(folder, "libcublasLt.so.", major))
			complaint := C.lt_load(file)
			C.free(unsafe.Pointer(file))
			if complaint == nil {
				return int(C.lt_version()), checkLt(C.lt_create())
			}
			if folder == "" {
				complaints = append(complaints, errors.New(C.GoString(complaint)))
			}
		}
	}
	return 0, fmt.Errorf("cuBLASLt is missing: install CUDA's libraries, or put their folder in LD_LIBRARY_PATH\n%w",
		errors.Join(complaints...))
}

// An algorithm is one of cuBLASLt's kernels, with its tiles.
type algorithm C.cublasLtMatmulAlgo_t

// productOf needs a workspace that is aligned to 256 bytes.
func productOf(p *kernel.Product, workspace uint64, room int) C.product {
	return C.product{
		out: C.CUdeviceptr(p.Out), a: C.CUdeviceptr(p.A), weights: C.CUdeviceptr(p.Weights),
		workspace: C.CUdeviceptr(workspace), room: C.size_t(room),
		m: C.int64_t(p.M), n: C.int64_t(p.N), k: C.int64_t(p.K),
		out_stride: C.int64_t(p.OutStride), a_stride: C.int64_t(p.AStride), weight_stride: C.int64_t(p.WeightStride),
		bf16: p.Type == device.BFloat16,
	}
}

// choose sets a to the best algorithm for p that does not split K.
func (a *algorithm) choose(p *kernel.Product, room int) error {
	return checkLt(C.choose(productOf(p, 0, room), (*C.cublasLtMatmulAlgo_t)(a)))
}

// multiply leaves the choice to cuBLASLt if a is nil.
func (a *algorithm) multiply(on cu.Stream, p *kernel.Product, workspace uint64, room int) error {
	return checkLt(C.multiply(productOf(p, workspace, room), (*C.cublasLtMatmulAlgo_t)(a), handle(on)))
}
