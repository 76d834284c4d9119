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
type algorithm struct {
	raw      C.cublasLtMatmulAlgo_t
	id, tile int
}

// String gives the algorithm's id and its tile's, as cublasLt.h numbers them.
func (a *algorithm) String() string { return fmt.Sprint(a.id, ".", a.tile) }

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

// offers lists algorithms for p, with the fastest by cuBLASLt's estimate first. Nothing is timed, so every
// run gets the same list. Each is made to sum all of K in one sequence, which it may then refuse to do. If
// cuBLASLt were asked for only those that do, it would offer a few rows kernels that are ten times slower.
func offers(p *kernel.Product, room int) (list []*algorithm, err error) {
	found := make([]C.cublasLtMatmulHeuristicResult_t, 32)
	var count C.int
	status := C.offer(productOf(p, 0, room), &found[0], C.int(len(found)), &count)
	if status == C.CUBLAS_STATUS_NOT_SUPPORTED {
		return nil, nil
	}
	for _, offer := range found[:count] {
		var id C.int32_t
		var tile C.uint32_t
		if offer.state == C.CUBLAS_STATUS_SUCCESS && C.unsplit(&offer.algo, &id, &tile) == C.CUBLAS_STATUS_SUCCESS {
			list = append(list, &algorithm{raw: offer.algo, id: int(id), tile: int(tile)})
		}
	}
	return list, checkLt(status)
}

// takes reports whether cuBLASLt expects that a can run p. It makes no promise.
func (a *algorithm) takes(p *kernel.Product, room int) bool {
	return bool(C.takes(productOf(p, 0, room), &a.raw))
}

// multiply leaves the choice to cuBLASLt if a is nil.
func (a *algorithm) multiply(on cu.Stream, p *kernel.Product, workspace uint64, room int) error {
	var raw *C.cublasLtMatmulAlgo_t
	if a != nil {
		raw = &a.raw
	}
	return checkLt(C.multiply(productOf(p, workspace, room), raw, handle(on)))
}
