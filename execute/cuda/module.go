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
static CUresult launch(CUfunction f, unsigned x, unsigned y, unsigned block, unsigned shared, CUstream stream,
                       void *args) {
    return cuLaunchKernel(f, x, y, 1, block, 1, 1, shared, stream, &args, NULL);
}
*/
import "C"

import (
	"fmt"
	"strings"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
)

// A module is the kernels that suit a card.
type module struct {
	functions       map[string]function // They have the names that steps use.
	multiprocessors int
}

type function struct {
	handle C.CUfunction
	shared int // Every launch has at least this much shared memory.
}

func loadModule(card identity) (module, error) {
	m := module{functions: map[string]function{}, multiprocessors: card.multiprocessors}
	if err := m.load(kernel.PTX, 0); err != nil {
		return module{}, err
	}
	// PTX for sm_90a runs on no other card, not even a later one.
	if card.major == 9 && card.minor == 0 {
		return m, m.load(kernel.HopperPTX, kernel.HopperShared)
	}
	return m, nil
}

// load adds the kernels of some PTX, which need so much shared memory whatever their steps say.
func (m module) load(source string, shared int) error {
	ptx := C.CString(source)
	defer C.free(unsafe.Pointer(ptx))
	var loaded C.CUmodule
	log := make([]C.char, 1024)
	if err := check(C.load_module(&loaded, ptx, &log[0], C.size_t(len(log)-1))); err != nil {
		return fmt.Errorf("%w %s", err, C.GoString(&log[0]))
	}
	for _, name := range kernel.Names(source) {
		var f C.CUfunction
		text := C.CString(name)
		err := check(C.cuModuleGetFunction(&f, loaded, text))
		C.free(unsafe.Pointer(text))
		if err == nil {
			// Without this, a launch may have only 48 KiB.
			most := C.int(max(shared, kernel.MaxShared))
			err = check(C.cuFuncSetAttribute(f, C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		m.functions[strings.TrimSuffix(name, kernel.HopperSuffix)] = function{f, shared}
	}
	return nil
}

func (m module) launch(on cu.Stream, s *kernel.Step) error {
	f := m.functions[s.Kernel]
	x, y := C.uint(s.Grid[0]), C.uint(s.Grid[1])
	if s.Persistent {
		x = min(x, C.uint(m.multiprocessors))
	}
	shared := C.uint(max(s.Shared, f.shared))
	return check(C.launch(f.handle, x, y, C.uint(s.Block), shared, handle(on), unsafe.Pointer(&s.Args)))
}
