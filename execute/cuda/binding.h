//go:build cuda

// The C side of binding.go, which alone includes it.
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

// This is in driver.c.
const char *sluice_link_driver(void);

// Returns the path of a library that has been loaded by the given name, or else that name.
static const char *loaded_file(const char *name) {
    void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    struct link_map *map;
    return library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : name;
}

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
