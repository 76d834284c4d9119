// The host's twin of ../src/platform_hopper.cuh. Descriptors, the swizzle and the layout of the sums are those of
// the PTX ISA, in "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions".
//
// A multiplication is done only when it is waited for. The threads read its operands both when it starts and then,
// so watch.h sees any write that could come between.
#pragma once

u32 shared_address(const void *p) { return (const u8 *)&in_shared(p) - grid::shared_bytes; }

// Sixteen bytes of a row of the matrix that a descriptor stands for. There are two such halves in a row.
UNWATCHED const Sixteen &described(u64 descriptor, int row, int half) {
    if (descriptor >> 62 != 1) grid::fail("a descriptor does not have the swizzle of 128 bytes");
    u32 start = (descriptor & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    u32 at = start + row / 8 * stride + row % 8 * 128 + 16 * half;
    at ^= (at >> 7 & 7) << 4;
    if (at >= now.shared_size) grid::fail("a descriptor leads outside shared memory");
    return *(const Sixteen *)(grid::shared_bytes + at);
}

struct Multiplication {
    float (*c)[4];
    u64 a, b;
    int type;
    bool adding;
    int batch;
    u64 checksum;

    // Between them, the threads of a warpgroup read both operands.
    u64 read_operands() const {
        int t = thread() % 128;
        u64 sum = 0;
        for (int half = 0; half < 2; half++) {
            for (auto *part : {&described(a, t % 64, half), &described(b, t, half), &described(b, 128 + t, half)})
                sum = 31 * (31 * sum + ((const u64 *)part)[0]) + ((const u64 *)part)[1];
        }
        return sum;
    }

    UNWATCHED static void apply(Lanes<Multiplication> lanes) {
        const Multiplication &m = lanes[0];
        int first_row = now.thread / WARP % 4 * 16;
        static float a[16][16], b[16][256], c[16][256];
        for (int k = 0; k < 16; k++) {
            for (int i = 0; i < 16; i++) a[i][k] = widened(m.type, described(m.a, first_row + i, k / 8).halves[k % 8]);
            for (int n = 0; n < 256; n++) b[k][n] = widened(m.type, described(m.b, n, k / 8).halves[k % 8]);
        }
        for (int i = 0; i < 16; i++) {
            for (int n = 0; n < 256; n++) c[i][n] = 0;
            for (int k = 0; k < 16; k++)
                for (int n = 0; n < 256; n++) c[i][n] += a[i][k] * b[k][n];
        }
        for (int lane = 0; lane < WARP; lane++) {
            for (int i = 0; i < 128; i++) {
                float &sum = lanes[lane].c[i / 4][i % 4];
                sum = (m.adding ? sum : 0) + c[lane / 4 + i % 4 / 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
            }
        }
    }
};

// What each thread has started, and not waited for.
struct {
    Multiplication started[8];
    int count, batches;
    bool begun;
} multiplying[grid::MOST_THREADS];

void publish_shared() { now.fibres[now.thread].unpublished = false; }

void begin_multiplying() { multiplying[now.thread].begun = true; }

void end_multiplying() {
    multiplying[now.thread].begun = false;
    multiplying[now.thread].batches++;
}

template <int type> void multiply_async(float (&c)[32][4], u64 a, u64 b, bool adding) {
    auto &own = multiplying[now.thread];
    if (!own.begun || own.count == 8) grid::fail("a multiplication is outside a batch, or there are too many");
    if (now.fibres[now.thread].unpublished) grid::fail("a thread multiplies before it has published its copies");
    Multiplication &m = own.started[own.count++];
    m = {c, a, b, type, adding, own.batches};
    m.checksum = m.read_operands();
}

template <int except> void await_multiplying() {
    auto &own = multiplying[now.thread];
    while (own.count > 0 && own.started[0].batch < own.batches - except) {
        Multiplication m = own.started[0];
        for (int i = 1; i < own.count; i++) own.started[i - 1] = own.started[i];
        own.count--;
        if (m.read_operands() != m.checksum) grid::fail("an operand changed during its multiplication");
        together(m);
    }
}

void take_sums(float (&)[32][4]) {
    if (multiplying[now.thread].count > 0) grid::fail("the sums are taken before their multiplications are done");
}
