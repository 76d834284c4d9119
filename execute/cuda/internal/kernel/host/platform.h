// The host's twin of ../src/platform.cuh. The layouts of matrices are those of the PTX ISA,
// in "Matrix Fragments for mma.m16n8k16 with floating point type" and "ldmatrix".
#pragma once

#define DEVICE inline
#define UNROLL
#define ROLLED
#define KERNEL(name, most_threads)                               \
    void name(const Args);                                       \
    const grid::Kernel name##_listed(#name, name, most_threads); \
    void name(const Args a)
#define ROOMY_KERNEL(name, most_threads, blocks) KERNEL(name, most_threads)

using grid::now;

int thread() { return now.thread; }
int threads() { return now.threads; }
u32 block() { return now.block; }
u32 blocks() { return now.blocks; }

template <class T> T &shared() {
    if (sizeof(T) > now.shared_size) grid::fail("the launch has too little shared memory");
    return *(T *)grid::shared_bytes;
}

template <class T> T &as(const void *address) {
    if ((uintptr_t)address % alignof(T)) grid::fail("a misaligned address");
    return *(T *)address;
}

struct alignas(16) Sixteen {
    u16 halves[8];
};

Sixteen &in_shared(const void *address) {
    if ((uintptr_t)address - (uintptr_t)grid::shared_bytes >= now.shared_size) grid::fail("an address is not in shared memory");
    return as<Sixteen>(address);
}

UNWATCHED u32 bits_of(float x) { return __builtin_bit_cast(u32, x); }
UNWATCHED float from_bits(u32 x) { return __builtin_bit_cast(float, x); }
int count_ones(u32 x) { return __builtin_popcount(x); }
int highest_bit(u32 x) { return x ? 31 - __builtin_clz(x) : -1; }
u64 high_product(u64 x, u64 y) { return (unsigned __int128)x * y >> 64; }
float quick_quotient(float x, float y) { return x * (fabsf(y) > 0x1p126f ? 0 : 1 / y); }

u32 select_bytes(u32 x, u32 y, u32 selector) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        signed char byte = ((u64)y << 32 | x) >> 8 * (selector & 7);
        result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

float two_to(float x) { return x < -126 ? 0 : exp2f(x); }

UNWATCHED float from_half(u16 h) {
    u32 sign = (h & 0x8000u) << 16, rest = h & 0x7fff;
    if (rest < 0x400) return from_bits(sign | bits_of(rest * 0x1p-24f));
    return from_bits(sign | ((rest << 13) + (rest < 0x7c00 ? 112 << 23 : 224 << 23)));
}

float from_upper_half(u32 pair) { return from_half(pair >> 16); }
UNWATCHED float widened(int type, u16 h) { return type == BF16 ? from_bits((u32)h << 16) : from_half(h); }

u32 to_half(float x) {
    u32 sign = bits_of(x) >> 16 & 0x8000, rest = bits_of(fabsf(x));
    if (x != x) return 0x7fff;
    if (fabsf(x) >= 65520) return sign | 0x7c00;
    if (fabsf(x) < 0x1p-14f) return sign | (u32)rintf(fabsf(x) * 0x1p24f);
    return sign | (rest - (112 << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

u32 to_bfloat(float x) { return x != x ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; }
u32 to_halves(float low, float high) { return to_half(low) | to_half(high) << 16; }
u32 to_bfloats(float low, float high) { return to_bfloat(low) | to_bfloat(high) << 16; }

// Has the whole warp run T::apply, which finds each lane's T with lanes[i].
template <class T> struct Lanes {
    void *const *operands;
    UNWATCHED T &operator[](int i) const { return *(T *)operands[i]; }
    UNWATCHED static void apply(void *const *operands) { T::apply(Lanes{operands}); }
};
template <class T> void together(T &own) { grid::join(Lanes<T>::apply, &own); }

void sync_block() { grid::pause(grid::Fibre::AT_BARRIER); }

void sync_warp() {
    grid::join([](void *const *) { now.warp_barriers[now.thread / WARP]++; }, nullptr);
}

template <class T> struct Shuffle {
    T given, got;
    int from;
    UNWATCHED static void apply(Lanes<Shuffle> lanes) {
        for (int i = 0; i < WARP; i++) lanes[i].got = lanes[lanes[i].from & (WARP - 1)].given;
    }
};

template <class T> T shuffle(T x, int from) {
    Shuffle<T> own = {x, x, from};
    together(own);
    return own.got;
}

struct Ballot {
    u32 bits;
    UNWATCHED static void apply(Lanes<Ballot> lanes) {
        u32 all = 0;
        for (int i = 0; i < WARP; i++) all |= lanes[i].bits << i;
        for (int i = 0; i < WARP; i++) lanes[i].bits = all;
    }
};

u32 votes(bool vote) {
    Ballot own = {vote};
    together(own);
    return own.bits;
}

template <bool transposed> struct LoadMatrices {
    Sixteen row;
    u32 *to;
    UNWATCHED static void apply(Lanes<LoadMatrices> lanes) {
        for (int i = 0; i < WARP; i++) {
            for (int m = 0, r = i / 4, c = i % 4 * 2; m < 4; m++) {
                u32 low = transposed ? lanes[8 * m + c].row.halves[r] : lanes[8 * m + r].row.halves[c];
                u32 high = transposed ? lanes[8 * m + c + 1].row.halves[r] : lanes[8 * m + r].row.halves[c + 1];
                lanes[i].to[m] = low | high << 16;
            }
        }
    }
};

template <bool transposed> void load_matrices(u32 (&m)[4], const void *row) {
    LoadMatrices<transposed> own = {in_shared(row), m};
    together(own);
}

template <int type> struct Multiply {
    float *c;
    const u32 *a;
    u32 b[2];
    UNWATCHED static void apply(Lanes<Multiply> lanes) {
        float a[16][16], b[16][8], c[16][8] = {};
        for (int lane = 0; lane < WARP; lane++) {
            int group = lane >> 2, member = lane % 4;
            auto value = [](const u32 *pairs, int i) { return widened(type, pairs[i / 2] >> i % 2 * 16); };
            for (int i = 0; i < 8; i++)
                a[group + i / 2 % 2 * 8][member * 2 + i % 2 + i / 4 * 8] = value(lanes[lane].a, i);
            for (int i = 0; i < 4; i++) b[member * 2 + i % 2 + i / 2 * 8][group] = value(lanes[lane].b, i);
        }
        // The ISA leaves the order and the rounding of these sums open.
        for (int m = 0; m < 16; m++)
            for (int k = 0; k < 16; k++)
                for (int n = 0; n < 8; n++) c[m][n] += a[m][k] * b[k][n];
        for (int lane = 0; lane < WARP; lane++)
            for (int i = 0; i < 4; i++) lanes[lane].c[i] += c[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
    }
};

void multiply(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    Multiply<F16> own = {c, a, {b0, b1}};
    together(own);
}

void multiply_bfloats(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    Multiply<BF16> own = {c, a, {b0, b1}};
    together(own);
}

// A copy spoils its destination at once, and fills it only when it is waited for.
void copy_some_async(void *to, const void *from, int bytes) {
    grid::Fibre &f = now.fibres[now.thread];
    if (f.copying == grid::MOST_COPIES) grid::fail("too many asynchronous copies");
    if (bytes < 0 || bytes > 16) grid::fail("a copy has more than 16 bytes");
    in_shared(to) = {{0xffff, 0xffff, 0xffff, 0xffff, 0xffff, 0xffff, 0xffff, 0xffff}};
    f.copies[f.copying++] = {to, &as<Sixteen>(from), bytes, f.batches};
}

void copy_async(void *to, const void *from, bool wanted) { copy_some_async(to, from, wanted ? 16 : 0); }

void end_batch() { now.fibres[now.thread].batches++; }

template <int except> void await_batches() {
    grid::Fibre &f = now.fibres[now.thread];
    int kept = 0;
    for (int i = 0; i < f.copying; i++) {
        auto copy = f.copies[i];
        if (copy.batch >= f.batches - except) {
            f.copies[kept++] = copy;
            continue;
        }
        Sixteen value = {};
        if (copy.bytes == 16) value = as<Sixteen>(copy.from);
        for (int b = 0; b < copy.bytes % 16; b++) ((u8 *)&value)[b] = ((const u8 *)copy.from)[b];
        as<Sixteen>(copy.to) = value;
        f.unpublished = true;
    }
    f.copying = kept;
}

void await_copies() {
    end_batch();
    await_batches<0>();
}
