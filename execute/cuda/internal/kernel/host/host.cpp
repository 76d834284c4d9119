// The kernels' own source, for the processor. Build it with g++ and
//
//	-std=c++17 -O2 -fPIC -ffp-contract=off -fno-strict-aliasing -c
#include "host.h"

#include <math.h>

#include <cstring>
#include <mutex>

#include "../src/args.cuh"
#include "threads.h"
#include "watch.h"

namespace {
#include "platform.h"
#include "platform_hopper.h"

#include "../src/kernels.cu"

#include "../src/hopper.cu"
} // namespace

size_t sluice_args_size() { return sizeof(Args); }

static std::mutex one_at_a_time;

void sluice_allocated(const void *start, size_t size) {
    std::lock_guard<std::mutex> lock(one_at_a_time);
    watch::allocated((uintptr_t)start, size);
}

const char *sluice_launch(const char *name, unsigned grid_x, unsigned grid_y, unsigned block, unsigned shared, const void *args) {
    std::lock_guard<std::mutex> lock(one_at_a_time);
    const grid::Kernel *kernel = grid::Kernel::last;
    while (kernel && strcmp(kernel->name, name)) kernel = kernel->previous;
    if (!kernel) return "there is no such kernel";
    if (grid_x == 0 || grid_x >> 31 || grid_y != 1) return "the grid is empty, too large or not one row";
    if (block == 0 || block % WARP || block > kernel->most_threads) return "the block is not whole warps within the kernel's bounds";
    if (shared > grid::MOST_SHARED) return "there is not that much shared memory";
    Args copy;
    memcpy(&copy, args, sizeof copy);
    watch::forget();
    return grid::run(*kernel, copy, grid_x, block, shared);
}
