//go:build cuda && cgo

package cuda

// This file binds cuBLASLt. Everything here needs the context to be current.

// #include "lt.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

func checkLt(s C.cublasStatus_t) error {
	switch s {
	case C.CUBLAS_STATUS_SUCCESS:
		return nil
	case C.CUBLAS_STATUS_ALLOC_FAILED:
		return fmt.Errorf("cuBLASLt: %w", device.ErrFull)
	}
	return fmt.Errorf("cuBLASLt: %s", C.GoString(C.lt_describe(s)))
}

// linkLt loads cuBLASLt from a file. Its error is the system loader's complaint.
func linkLt(file string) error {
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	if complaint := C.lt_load(name); complaint != nil {
		return errors.New(C.GoString(complaint))
	}
	return nil
}

// startLt makes the handle of the cuBLASLt that has been linked.
func startLt() (version int, err error) { return int(C.lt_version()), checkLt(C.lt_create()) }

// An algorithm is one of cuBLASLt's kernels, with its tiles.
type algorithm C.cublasLtMatmulAlgo_t

var ltTypes = map[device.Operand]C.cudaDataType{
	device.Float32: C.CUDA_R_32F, device.BFloat16: C.CUDA_R_16BF, device.Float16: C.CUDA_R_16F,
}

// productOf needs a workspace that is aligned to 256 bytes.
func productOf(p *kernel.Product, workspace uint64, room int) C.product {
	return C.product{
		out: C.CUdeviceptr(p.Out), a: C.CUdeviceptr(p.A), weights: C.CUdeviceptr(p.Weights),
		workspace: C.CUdeviceptr(workspace), room: C.size_t(room),
		m: C.int64_t(p.M), n: C.int64_t(p.N), k: C.int64_t(p.K),
		out_stride: C.int64_t(p.OutStride), a_stride: C.int64_t(p.AStride), weight_stride: C.int64_t(p.WeightStride),
		_type: ltTypes[p.Type],
	}
}

// choose sets a to the best algorithm for p that does not split K.
func (a *algorithm) choose(p *kernel.Product, room int) error {
	return checkLt(C.choose(productOf(p, 0, room), (*C.cublasLtMatmulAlgo_t)(a)))
}

// multiply leaves the choice to cuBLASLt if a is nil.
func (a *algorithm) multiply(on cu.Stream, p *kernel.Product, workspace uint64, room int) error {
	return checkLt(C.multiply(productOf(p, workspace, room), (*C.cublasLtMatmulAlgo_t)(a), C.CUstream(unsafe.Pointer(on.C()))))
}
