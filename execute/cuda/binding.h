//go:build cuda

// The C side of binding.go, which alone includes it.
#include <cuda.h>
#include <stdlib.h>

// gorgonia.org/cu calls cuInit as the program starts, and exits if that fails. The
// linker sends that call here, and the failure waits for whoever asks for the device.
CUresult __real_cuInit(unsigned flags);
static CUresult init_result = CUDA_ERROR_NOT_INITIALIZED;
CUresult __wrap_cuInit(unsigned flags) {
    init_result = __real_cuInit(flags);
    return CUDA_SUCCESS;
}
static CUresult started(void) { return init_result; }

// Needs no context. An unknown code gives NULL.
static const char *describe_result(CUresult result) {
    const char *text = NULL;
    cuGetErrorString(result, &text);
    return text;
}

// Leaves capture mode whatever happened in it. An invalidated capture gives an error and no graph.
static CUresult end_capture(CUstream stream, CUgraphExec *ready) {
    CUgraph graph = NULL;
    CUresult result = cuStreamEndCapture(stream, &graph);
    if (result == CUDA_SUCCESS && ready) result = cuGraphInstantiateWithFlags(ready, graph, 0);
    if (graph) cuGraphDestroy(graph); // the instance has its own copy
    return result;
}
