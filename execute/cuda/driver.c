//go:build cuda && cgo

// This file defines every function of the driver as a jump through a pointer, which sluice_link_driver sets.
// Calls to the driver, those of gorgonia.org/cu too, link to these, so a program starts without libcuda.so.1.
// They are hidden, so that cuBLASLt's calls still go straight to the driver.
#include <cuda.h>
#include <dlfcn.h>
#include <stddef.h>

static CUresult succeed(void) { return CUDA_SUCCESS; }
static CUresult not_linked(void) { return CUDA_ERROR_NOT_INITIALIZED; }
static CUresult not_in_driver(void) { return CUDA_ERROR_NOT_FOUND; }

// A jump leaves the arguments and the return address as they are, so it suits any signature.
#if defined(__x86_64__)
#define JUMP(pointer) "jmp *" pointer "(%rip)"
#elif defined(__aarch64__)
#define JUMP(pointer) "adrp x16, " pointer "\n ldr x16, [x16, :lo12:" pointer "]\n br x16"
#else
#error "the CUDA device is for x86-64 and arm64"
#endif

#define DEFINE(name, pointer, first_target) \
    __attribute__((visibility("hidden"))) void *pointer = first_target; \
    __asm__(".pushsection .text\n .balign 4\n .globl " name "\n .hidden " name "\n .type " name ", %function\n" \
            name ": " JUMP(#pointer) "\n .popsection");

// gorgonia.org/cu calls cuInit as the program starts, and exits unless that succeeds.
DEFINE("cuInit", sluice_cuInit, succeed)
#define FUNCTION(name) DEFINE(#name, sluice_##name, not_linked)
#include "driver_functions.h"
#undef FUNCTION

static const struct {
    const char *name;
    void **pointer;
} functions[] = {
    {"cuInit", &sluice_cuInit},
#define FUNCTION(name) {#name, &sluice_##name},
#include "driver_functions.h"
#undef FUNCTION
};

// Returns NULL, or the loader's complaint, which lasts until this thread next calls the loader.
const char *sluice_link_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) return dlerror();
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *found = dlsym(driver, functions[i].name);
        *functions[i].pointer = found ? found : not_in_driver;
    }
    return NULL;
}
