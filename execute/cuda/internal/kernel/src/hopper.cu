// The products for sm_90a, whose tensor cores read shared memory by themselves while the threads go on.
// nvcc compiles this file to a second PTX, and ../host/host.cpp includes it after kernels.cu.
#ifdef __CUDACC__
#include "args.cuh"
#include "platform.cuh"
#include "platform_hopper.cuh"

// Only the functions of these files are wanted, so their kernels become templates that nothing uses.
#pragma push_macro("KERNEL")
#undef KERNEL
#define KERNEL(name, most_threads) template <class Unused> DEVICE void name(const Args a)
#include "common.cuh"
#include "rows.cuh"
#include "widen.cuh"
#pragma pop_macro("KERNEL")

#include "runs.cuh"
#include "stage.cuh"
#include "product.cuh"
#endif

// Describes rows of a stage, from the given one on, to the tensor cores.
DEVICE u64 descriptor(const Line *lines) {
    constexpr u64 SWIZZLED_128_BYTES = 1ull << 62;
    constexpr u64 EIGHT_ROWS_APART = (u64)(8 * sizeof(Line) / 16) << 32;
    return SWIZZLED_128_BYTES | EIGHT_ROWS_APART | (shared_address(lines) / 16 & 0x3fff);
}

// Each of the block's two warpgroups has 64 rows. One step is still under way as the next begins,
// which takes one stage more.
template <int type> struct WarpgroupCores {
    static constexpr int TYPE = type, COLUMNS = 256, STAGES = AHEAD + 2, WARPS = 4;

    DEVICE static void publish() { publish_shared(); }

    DEVICE static void step(float (&sums)[32][4], const Stage<COLUMNS> &stage, int team, bool first) {
        u64 inputs = descriptor(stage.inputs + 64 * team);
        u64 weights = descriptor(stage.weights);
        begin_multiplying();
        // An address counts 16 bytes, so 16 values further on it is larger by two.
        EACH(k) multiply_async<type>(sums, inputs + 2 * k, weights + 2 * k, !first || k > 0);
        end_multiplying();
    }

    DEVICE static void await_earlier_steps() { await_multiplying<1>(); }

    DEVICE static void await_sums(float (&sums)[32][4]) {
        await_multiplying<0>();
        take_sums(sums);
    }
};

KERNEL(product_bf16_hopper, BLOCK) { product<WarpgroupCores<BF16>>(a); }
KERNEL(product_f16_hopper, BLOCK) { product<WarpgroupCores<F16>>(a); }
