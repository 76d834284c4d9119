// Widens the usual quantised types to bf16, 32 values at a time. widen.cuh describes them, and gives the same values.
// The matrix is aligned to 16 bytes and has whole words. The width of a scale's block is a power of two, from 32 on,
// or else the whole row.
//
// Reading a run only starts its loads, so that a thread can do other work before it unpacks the run.
#pragma once

constexpr int RUN = 32;
constexpr u32 NIBBLES = 0x0f0f0f0f;

struct alignas(16) Words {
    u32 v[4];
};

// A run as it is stored.
struct StoredRun {
    u32 words[RUN / 4 + 1];
    u32 head[4]; // This has what else the type needs.
};

// A run with a byte for each code. A value is scale × code + base, and each 16 values have their own two.
// The code is an E4M3 number for the types that has_float_codes names, and otherwise a whole one.
struct UnpackedRun {
    u32 codes[RUN / 4];
    float scale[2], base[2];

    DEVICE void share(float common_scale, float common_base) {
        scale[0] = scale[1] = common_scale;
        base[0] = base[1] = common_base;
    }
};

DEVICE bool has_float_codes(int type) { return type == FP8 || type == FP4 || type == MXFP4; }

DEVICE void read_aligned(u32 *to, const u8 *from) {
    Words words = as<Words>(from);
    EACH(i) to[i] = words.v[i];
}

// Reads the aligned words in which so many words at any address lie. Returns what `realign` needs.
template <int count> DEVICE u32 read_around(u32 *to, const u8 *from) {
    int lead = (u64)from % 4;
    UNROLL for (int i = 0; i <= count; i++) to[i] = i < count || lead > 0 ? as<u32>(from - lead + 4 * i) : 0;
    return 0x3210 + 0x1111 * lead;
}

template <int count> DEVICE void realign(u32 *to, const u32 *words, u32 selector) {
    UNROLL for (int i = 0; i < count; i++) to[i] = select_bytes(words[i], words[i + 1], selector);
}

// MXFP4, Q4_0 and Q8_0 have a run in each block: a scale of a type, and then so many words.
template <class Scale, int count> DEVICE void read_block(StoredRun &run, const u8 *row, u32 column) {
    const u8 *from = row + column / RUN * (sizeof(Scale) + 4 * count);
    run.head[0] = as<Scale>(from);
    run.head[1] = read_around<count>(run.words, from + sizeof(Scale));
}

DEVICE void read_q4_k(StoredRun &run, const u8 *row, u32 column) {
    const u8 *from = row + column / 256 * 144;
    read_aligned(run.head, from);
    read_aligned(run.words, from + 16 + column / 64 % 4 * 32);
    read_aligned(run.words + 4, from + 32 + column / 64 % 4 * 32);
}

// The two parts of these types' codes would take too many registers, so they are joined at once.

DEVICE void read_q5_k(StoredRun &run, const u8 *row, u32 column) {
    const u8 *from = row + column / 256 * 176;
    int nth = column / RUN % 8;
    u32 lower[8], upper[8];
    read_aligned(run.head, from);
    UNROLL for (int i = 0; i < 2; i++) {
        read_aligned(upper + 4 * i, from + 16 + 16 * i);
        read_aligned(lower + 4 * i, from + 48 + nth / 2 * 32 + 16 * i);
    }
    UNROLL for (int i = 0; i < 8; i++)
        run.words[i] = (lower[i] >> nth % 2 * 4 & NIBBLES) | (upper[i] >> nth & 0x01010101) << 4;
}

DEVICE void read_q6_k(StoredRun &run, const u8 *row, u32 column) {
    const u8 *from = row + column / 256 * 210;
    int half = column / 128 % 2, nth = column / RUN % 4;
    u32 lower[9], upper[9];
    u32 selector = read_around<8>(lower, from + 64 * half + nth % 2 * 32);
    read_around<8>(upper, from + 128 + 32 * half);
    run.head[0] = as<u16>(from + 208);
    run.head[1] = as<u16>(from + 192 + column % 256 / 16);
    realign<8>(lower, lower, selector);
    realign<8>(upper, upper, selector);
    UNROLL for (int i = 0; i < 8; i++)
        run.words[i] = (lower[i] >> nth / 2 * 4 & NIBBLES) | (upper[i] >> 2 * nth & 0x03030303) << 4;
}

DEVICE int scale_bytes(const Matrix &m) { return m.scale_type == F32 ? 4 : m.scale_type == E8M0 ? 1 : 2; }

// Where the scales of a stored row begin, in a type that has a plane of them.
DEVICE const u8 *scales_of(const Matrix &m, u32 row) {
    u32 across = quotient(m.depth + m.scale_columns - 1, m.scale_columns);
    return m.scales + (u64)quotient(m.scale_first + row, m.scale_rows) * across * scale_bytes(m);
}

// A plane may be at any address, so a scale is read by bytes.
DEVICE void read_scaled(StoredRun &run, const Matrix &m, const u8 *row, const u8 *scales, u32 column) {
    read_aligned(run.words, row + (m.type == FP8 ? column : column / 2));
    if (m.type == FP8) read_aligned(run.words + 4, row + column + 16);
    u32 nth = m.scale_columns < m.depth ? column >> highest_bit(m.scale_columns) : 0;
    EACH(i) run.head[i] = i < scale_bytes(m) ? scales[nth * scale_bytes(m) + i] : 0;
}

// Starts to read a run of each of some rows, from the same column on. Of m it takes only the types and sizes.
template <int count>
DEVICE void read_runs(StoredRun (&runs)[count], const Matrix &m, const u8 **rows, const u8 **scales, u32 column) {
    auto each = [&](auto read) { UNROLL for (int i = 0; i < count; i++) read(runs[i], rows[i], column); };
    switch (m.type) {
    case MXFP4: return each(read_block<u8, 4>);
    case Q4_0: return each(read_block<u16, 4>);
    case Q8_0: return each(read_block<u16, 8>);
    case Q4_K: return each(read_q4_k);
    case Q5_K: return each(read_q5_k);
    case Q6_K: return each(read_q6_k);
    }
    UNROLL for (int i = 0; i < count; i++) read_scaled(runs[i], m, rows[i], scales[i], column);
}

// Turns E2M1 codes into the E4M3 codes of 1/64 of their values.
DEVICE void fp4_to_fp8(u32 *codes) {
    UNROLL for (int i = 0; i < 8; i++) codes[i] = (codes[i] & 0x07070707) << 2 | (codes[i] & 0x08080808) << 4;
}

// MXFP4 and Q4_0 have 16 values in their low nibbles, and the next 16 in their high ones.
DEVICE void unpack_nibbles(UnpackedRun &run, const StoredRun &stored, int type) {
    realign<4>(run.codes, stored.words, stored.head[1]);
    EACH(i) run.codes[4 + i] = run.codes[i] >> 4 & NIBBLES;
    EACH(i) run.codes[i] &= NIBBLES;
    if (type == Q4_0) return run.share(from_half(stored.head[0]), from_half(stored.head[0]) * -8);
    fp4_to_fp8(run.codes);
    run.share(128 * power_of_two((int)stored.head[0] - 1), 0);
}

DEVICE void unpack_q8_0(UnpackedRun &run, const StoredRun &stored) {
    realign<8>(run.codes, stored.words, stored.head[1]);
    UNROLL for (int i = 0; i < 8; i++) run.codes[i] ^= 0x80808080;
    run.share(from_half(stored.head[0]), from_half(stored.head[0]) * -128);
}

// Q4_K and Q5_K have the same scales.
DEVICE void unpack_with_minima(UnpackedRun &run, const StoredRun &stored, int type, u32 column) {
    int nth = column / RUN % 8, shift = nth % 4 * 8;
    u32 first = stored.head[1] >> shift, second = stored.head[2] >> shift, third = stored.head[3] >> shift;
    int times = nth < 4 ? first & 0x3f : (third & 0xf) | (first >> 2 & 0x30);
    int less = nth < 4 ? second & 0x3f : (third >> 4 & 0xf) | (second >> 2 & 0x30);
    run.share(from_half(stored.head[0]) * times, -from_half(stored.head[0] >> 16) * less);
    UNROLL for (int i = 0; i < 8; i++)
        run.codes[i] = type == Q5_K ? stored.words[i] : stored.words[i] >> nth % 2 * 4 & NIBBLES;
}

DEVICE void unpack_q6_k(UnpackedRun &run, const StoredRun &stored) {
    UNROLL for (int i = 0; i < 8; i++) run.codes[i] = stored.words[i];
    UNROLL for (int i = 0; i < 2; i++) {
        run.scale[i] = from_half(stored.head[0]) * (signed char)(stored.head[1] >> 8 * i);
        run.base[i] = run.scale[i] * -32;
    }
}

DEVICE float unpack_scale(const StoredRun &stored, int type) {
    u32 bits = stored.head[0] | stored.head[1] << 8 | stored.head[2] << 16 | stored.head[3] << 24;
    if (type == E8M0) return bits == 0xff ? NAN : power_of_two(bits);
    return type == F16 ? from_half(bits) : from_bits(type == BF16 ? bits << 16 : bits);
}

// A code of all ones is NaN. It spoils all the row's sums, so it may as well spoil its whole run.
DEVICE void unpack_fp8(UnpackedRun &run, const StoredRun &stored, float scale) {
    u32 carries = 0;
    UNROLL for (int i = 0; i < 8; i++) {
        run.codes[i] = stored.words[i];
        carries |= (stored.words[i] & 0x7f7f7f7f) + 0x01010101;
    }
    run.share(carries & 0x80808080 ? NAN : scale, 0);
}

// FP4 and INT4 have two neighbours in each byte.
DEVICE void unpack_neighbours(UnpackedRun &run, const StoredRun &stored, int type, float scale) {
    EACH(i) {
        u32 even = stored.words[i] & NIBBLES, odd = stored.words[i] >> 4 & NIBBLES;
        run.codes[2 * i] = select_bytes(even, odd, 0x5140);
        run.codes[2 * i + 1] = select_bytes(even, odd, 0x7362);
    }
    if (type == INT4) return run.share(scale, scale * -8);
    fp4_to_fp8(run.codes);
    run.share(64 * scale, 0);
}

template <int count>
DEVICE void unpack_runs(UnpackedRun (&runs)[count], const StoredRun *stored, const Matrix &m, u32 column) {
#define EACH_RUN UNROLL for (int i = 0; i < count; i++)
    switch (m.type) {
    case MXFP4: EACH_RUN unpack_nibbles(runs[i], stored[i], MXFP4); break;
    case Q4_0: EACH_RUN unpack_nibbles(runs[i], stored[i], Q4_0); break;
    case Q8_0: EACH_RUN unpack_q8_0(runs[i], stored[i]); break;
    case Q4_K: EACH_RUN unpack_with_minima(runs[i], stored[i], Q4_K, column); break;
    case Q5_K: EACH_RUN unpack_with_minima(runs[i], stored[i], Q5_K, column); break;
    case Q6_K: EACH_RUN unpack_q6_k(runs[i], stored[i]); break;
    case FP8: EACH_RUN unpack_fp8(runs[i], stored[i], unpack_scale(stored[i], m.scale_type)); break;
    case FP4: EACH_RUN unpack_neighbours(runs[i], stored[i], FP4, unpack_scale(stored[i], m.scale_type)); break;
    default: EACH_RUN unpack_neighbours(runs[i], stored[i], INT4, unpack_scale(stored[i], m.scale_type));
    }
#undef EACH_RUN
}

// Eight values of a run, from 8 × nth on, as bf16. A code becomes a float16 by moving its bits, which is faster
// than a conversion. That has 2^-8 of an E4M3 code's value, and 2^-24 of a whole one's.
template <bool float_codes> DEVICE Words eight_of_run(const UnpackedRun &run, int nth) {
    float scale = run.scale[nth / 2] * (float_codes ? 0x1p8f : 0x1p24f), base = run.base[nth / 2];
    Words pairs;
    EACH(i) {
        u32 codes = run.codes[2 * nth + i / 2];
        // Each of two codes is extended to 16 bits, by its sign or by zeros.
        u32 halves = float_codes ? select_bytes(codes, 0, i % 2 ? 0xb3a2 : 0x9180) << 7 & 0xbf80bf80
                                 : select_bytes(codes, 0, i % 2 ? 0x4342 : 0x4140);
        pairs.v[i] = to_bfloats(fmaf(scale, from_half(halves), base), fmaf(scale, from_upper_half(halves), base));
    }
    return pairs;
}
