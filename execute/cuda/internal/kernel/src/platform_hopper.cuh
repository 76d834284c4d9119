// What the kernels for sm_90a ask of a GPU, besides platform.cuh. ../host/platform_hopper.h has a twin of each.
//
// A warpgroup is four warps, from a multiple of four on. All its threads must reach each of these together.
#pragma once

DEVICE u32 shared_address(const void *p) { return __cvta_generic_to_shared(p); }

// Lets the tensor cores see what this thread has written to shared memory, once a barrier has followed.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// These enclose a batch of multiplications.
DEVICE void begin_multiplying() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void end_multiplying() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

#define SUMS4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define SUMS16(i) SUMS4(i), SUMS4(i + 1), SUMS4(i + 2), SUMS4(i + 3)
#define WGMMA(types) \
    asm volatile( \
        "{ .reg .pred adding; setp.ne.b32 adding, %130, 0; " \
        "wgmma.mma_async.sync.aligned.m64n256k16.f32." types " {" \
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, " \
        "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
        "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
        "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
        "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127" \
        "}, %128, %129, adding, 1, 1, 0, 0; }" \
        : SUMS16(0), SUMS16(4), SUMS16(8), SUMS16(12), SUMS16(16), SUMS16(20), SUMS16(24), SUMS16(28) \
        : "l"(a), "l"(b), "r"((int)adding) : "memory")

// Starts to multiply a 64×16 matrix by the transpose of a 256×16 one, which two descriptors find in shared memory.
// The product is added to c, or replaces it. Each warp has 16 rows, and c[i] has columns 8i on, as `multiply` has.
template <int type> DEVICE void multiply_async(float (&c)[32][4], u64 a, u64 b, bool adding) {
    if (type == BF16)
        WGMMA("bf16.bf16");
    else
        WGMMA("f16.f16");
}

// Waits for the warpgroup's multiplications, except for so many of the latest batches.
template <int except> DEVICE void await_multiplying() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(except) : "memory");
}

// Keeps the compiler from reading the sums before the wait that precedes this.
DEVICE void take_sums(float (&c)[32][4]) {
    UNROLL for (int i = 0; i < 32; i++) asm volatile("" : SUMS4(i) :: "memory");
}
