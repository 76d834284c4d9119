// All that the kernels ask of a GPU, besides <math.h>. ../host/platform.h has a twin of each.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(name, most_threads) extern "C" __global__ void __launch_bounds__(most_threads) name(const Args a)
// Left to itself, ptxas may spill registers so as to fit more blocks on a multiprocessor. This says how many suffice.
#define ROOMY_KERNEL(name, most_threads, blocks) \
    extern "C" __global__ void __launch_bounds__(most_threads, blocks) name(const Args a)

DEVICE int thread() { return threadIdx.x; }
DEVICE int threads() { return blockDim.x; }
DEVICE u32 block() { return blockIdx.x; }
DEVICE u32 blocks() { return gridDim.x; }

extern __shared__ __align__(1024) u8 shared_bytes[];
template <class T> DEVICE T &shared() { return *(T *)shared_bytes; }
// The address must be aligned for a T.
template <class T> DEVICE T &as(const void *address) { return *(T *)address; }

DEVICE void sync_block() { __syncthreads(); }

// Every lane of a warp must reach each of these together. Only sync_warp orders memory.
DEVICE void sync_warp() { __syncwarp(); }
template <class T> DEVICE T shuffle(T x, int from) { return __shfl_sync(~0u, x, from); }
DEVICE u32 votes(bool vote) { return __ballot_sync(~0u, vote); }

// Loads four 8×8 matrices of halves. Lane i names row i%8 of matrix i/8, and gets
// columns 2(i%4) and the next of row i/4 of each, or of its transpose.
template <bool transposed> DEVICE void load_matrices(u32 (&m)[4], const void *row) {
    u32 at = __cvta_generic_to_shared(row);
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(at) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(at) : "memory");
}

// Adds a 16×16 times a 16×8 matrix of halves to c, on the tensor cores.
DEVICE void multiply(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same for bf16.
DEVICE void multiply_bfloats(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Starts to fill 16 aligned bytes of shared memory, with so many from an aligned address and then zeros.
DEVICE void copy_some_async(void *to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((u32)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes) : "memory");
}
// The same with all 16 bytes, or none.
DEVICE void copy_async(void *to, const void *from, bool wanted) { copy_some_async(to, from, wanted ? 16 : 0); }
// Waits for this thread's own copies.
DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
// Makes a batch of the copies that this thread has started since its last batch.
DEVICE void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for this thread's batches, except for so many of the latest.
template <int except> DEVICE void await_batches() { asm volatile("cp.async.wait_group %0;" :: "n"(except) : "memory"); }

DEVICE float from_half(u16 h) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
    return x;
}

DEVICE float from_upper_half(u32 pair) {
    float x;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(x) : "r"(pair));
    return x;
}

// These round to nearest even. The instruction takes the upper half first.
DEVICE u32 to_halves(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
DEVICE u32 to_bfloats(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Is exact at 0 and -∞, and otherwise within two units in the last place.
DEVICE float two_to(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Is within two units in the last place, and has no branch. A divisor above 2^126 counts as infinite.
DEVICE float quick_quotient(float x, float y) { return __fdividef(x, y); }

// Each nibble of the selector names one of the eight bytes of x and y, for that byte of the result.
// With 8 added, it gives that byte's sign in every bit.
DEVICE u32 select_bytes(u32 x, u32 y, u32 selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(selector));
    return x;
}

DEVICE u32 bits_of(float x) { return __float_as_uint(x); }
DEVICE float from_bits(u32 x) { return __uint_as_float(x); }
DEVICE int count_ones(u32 x) { return __popc(x); }
DEVICE int highest_bit(u32 x) { return 31 - __clz(x); }
DEVICE u64 high_product(u64 x, u64 y) { return __umul64hi(x, y); }
