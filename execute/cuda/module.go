//go:build cuda && cgo

package cuda

// This file loads and launches kernels. gorgonia.org/cu will not serve, since its Launch cuts
// a parameter to 8 bytes and its functions hide their handles. The context must be current.

/*
#include <cuda.h>
#include <stdlib.h>

// The driver compiles PTX for the card, and ends what it writes to the log with a NUL.
static CUresult load_module(CUmodule *module, const char *ptx, char *log, size_t size) {
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)size};
    return cuModuleLoadDataEx(module, ptx, 2, options, values);
}

// The driver copies the parameter before it returns, by the size in the kernel's image.
static CUresult launch(CUfunction f, unsigned x, unsigned y, unsigned block, unsigned shared, CUstream stream, void *args) {
    return cuLaunchKernel(f, x, y, 1, block, 1, 1, shared, stream, &args, NULL);
}
*/
import "C"

import (
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
)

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
	for _, name := range kernel.Names(kernel.PTX) {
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
