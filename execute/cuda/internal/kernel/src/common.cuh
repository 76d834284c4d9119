// Reading the wave's table, moving values four at a time, and reducing over a warp.
#pragma once

constexpr int BLOCK = 256; // threads, in a kernel that works row by row
constexpr int TEAM = 4;    // warps, in any other
constexpr float LARGEST = 0x1.fffffep127f;

template <class T> DEVICE T lesser(T x, T y) { return y < x ? y : x; }
template <class T> DEVICE T greater(T x, T y) { return y > x ? y : x; }
DEVICE int pad(int n) { return (n + 15) & ~15; }
DEVICE int quads(int n) { return (n + 3) / 4; }
DEVICE int lane() { return thread() & (WARP - 1); }
DEVICE int warp() { return (u32)thread() / WARP; }
DEVICE bool aligned(const void *p, int bytes) { return ((u64)p & (bytes - 1)) == 0; }

template <class T> DEVICE const T *listed(const Args &a, u32 at) { return (const T *)((const u64 *)a.table + at); }
DEVICE const Token &token_of(const Args &a, int row) { return listed<Token>(a, a.table->tokens_at)[row]; }
DEVICE const Draw &draw_of(const Args &a, int row) { return listed<Draw>(a, a.table->draws_at)[row]; }

DEVICE int live_rows(const Args &a) {
    return a.cover == ALL_ROWS ? a.rows : a.cover == TOKEN_ROWS ? a.table->tokens : a.table->draws;
}

// One thread's share of a launch that has a.items threads for each row.
struct Item {
    int row, index;
    bool live;

    DEVICE Item(const Args &a) {
        u32 id = block() * BLOCK + thread();
        row = id / a.items, index = id % a.items, live = row < live_rows(a);
    }
};

struct alignas(16) Quad {
    float v[4];
    DEVICE float &operator[](int i) { return v[i]; }
};

#define EACH(i) UNROLL for (int i = 0; i < 4; i++)

DEVICE float *row_of(const Tensor &t, int row) { return (float *)t.address + (u64)row * t.stride; }

// Reads four values, or n if that is fewer, and then zeros.
DEVICE Quad load(const float *from, int n) {
    if (n >= 4 && aligned(from, 16)) return as<Quad>(from);
    Quad q;
    EACH(i) q[i] = i < n ? from[i] : 0;
    return q;
}

DEVICE Quad load(const Tensor &t, int row, int column) { return load(row_of(t, row) + column, t.width - column); }

// An infinity can turn into a wrong number, as in a softmax, and NaN cannot. So what float16 cannot hold becomes NaN.
DEVICE float within_half(float x) { return fabsf(x) < 65520 ? x : NAN; }

// Two values as F16 or as BF16.
DEVICE u32 rounded_pair(int type, float low, float high) {
    return type == F16 ? to_halves(within_half(low), within_half(high)) : to_bfloats(low, high);
}

DEVICE u64 rounded_quad(int type, Quad q) {
    return rounded_pair(type, q[0], q[1]) | (u64)rounded_pair(type, q[2], q[3]) << 32;
}

// Writes four values at a multiple of four columns, in a row that is aligned to 16 bytes and needs no padding.
DEVICE void put_aligned(const Tensor &t, int row, int column, Quad q) {
    if (t.rounded)
        as<u64>((u16 *)row_of(t, row) + column) = rounded_quad(t.rounded, q);
    else
        as<Quad>(row_of(t, row) + column) = q;
}

// Writes four values, or n if that is fewer, in the tensor's type.
DEVICE void put(const Tensor &t, int row, int column, Quad q, int n = 4) {
    n = lesser(lesser(n, 4), t.width - column);
    if (!t.rounded) {
        float *to = row_of(t, row) + column;
        if (n == 4 && aligned(to, 16))
            as<Quad>(to) = q;
        else
            EACH(i) if (i < n) to[i] = q[i];
        return;
    }
    u16 *to = (u16 *)row_of(t, row) + column;
    u64 four = rounded_quad(t.rounded, q);
    if (n == 4 && aligned(to, 8))
        as<u64>(to) = four;
    else
        EACH(i) if (i < n) to[i] = four >> 16 * i;
    if (column + n == t.width)
        for (int i = n; i < pad(t.width) - column; i++) to[i] = 0;
}

// Reads a little-endian integer at any address.
template <class T> DEVICE T read(const u8 *from) {
    if (aligned(from, sizeof(T))) return as<T>(from);
    T x = 0;
    UNROLL for (int i = 0; i < (int)sizeof(T); i++) x |= (T)from[i] << 8 * i;
    return x;
}

// These give every lane of a group the same bits.
template <int lanes = WARP, class T> DEVICE T warp_sum(T x) {
    UNROLL for (int step = lanes / 2; step > 0; step /= 2) x += shuffle(x, lane() ^ step);
    return x;
}
template <int lanes = WARP, class T> DEVICE T warp_max(T x) {
    UNROLL for (int step = lanes / 2; step > 0; step /= 2) x = greater(x, shuffle(x, lane() ^ step));
    return x;
}

// The sum over the lanes before this one.
template <class T> DEVICE T sum_before(T x) {
    UNROLL for (int step = 1; step < WARP; step *= 2) {
        T other = shuffle(x, (lane() - step) & (WARP - 1));
        if (lane() >= step) x += other;
    }
    x = shuffle(x, (lane() - 1) & (WARP - 1));
    return lane() > 0 ? x : 0;
}
