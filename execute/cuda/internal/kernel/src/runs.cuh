// Widens the usual quantised types 32 values at a time, to the values that widen.cuh gives four at a time.
// The matrix is aligned to 16 bytes and has whole words, and 32 divides its rows and the width of a scale's block.
#pragma once

constexpr int RUN = 32;

// A run of values, with one byte for each. A value is scale × code + base, and each 16 have their own two.
// The code is an E4M3 number for the types that has_float_codes names, and otherwise a whole one.
struct CodeRun {
    u32 codes[RUN / 4];
    float scale[2], base[2];

    DEVICE void share(float common_scale, float common_base) {
        scale[0] = scale[1] = common_scale;
        base[0] = base[1] = common_base;
    }
};

DEVICE bool has_float_codes(int type) { return type == FP8 || type == FP4 || type == MXFP4; }

struct alignas(16) Words {
    u32 v[4];
};

DEVICE void read_aligned(u32 *to, const u8 *from) {
    Words words = as<Words>(from);
    EACH(i) to[i] = words.v[i];
}

// Reads words at any address, through the aligned words that they lie in.
template <int count> DEVICE void read_unaligned(u32 *to, const u8 *from) {
    int lead = (u64)from % 4;
    u32 words[count + 1];
    UNROLL for (int i = 0; i <= count; i++) words[i] = i < count || lead > 0 ? as<u32>(from - lead + 4 * i) : 0;
    UNROLL for (int i = 0; i < count; i++) to[i] = select_bytes(words[i], words[i + 1], 0x3210 + 0x1111 * lead);
}

constexpr u32 NIBBLES = 0x0f0f0f0f;

// The first four words hold 16 values in their low nibbles, and the next 16 in their high ones.
DEVICE void spread_halves(u32 *codes) {
    EACH(i) codes[4 + i] = codes[i] >> 4 & NIBBLES;
    EACH(i) codes[i] &= NIBBLES;
}

// The first four words hold two neighbours in each byte.
DEVICE void spread_neighbours(u32 *codes) {
    UNROLL for (int i = 3; i >= 0; i--) {
        u32 even = codes[i] & NIBBLES, odd = codes[i] >> 4 & NIBBLES;
        codes[2 * i] = select_bytes(even, odd, 0x5140);
        codes[2 * i + 1] = select_bytes(even, odd, 0x7362);
    }
}

// Turns E2M1 codes into the E4M3 codes of 1/64 of their values.
DEVICE void fp4_to_fp8(u32 *codes) {
    UNROLL for (int i = 0; i < RUN / 4; i++) codes[i] = (codes[i] & 0x07070707) << 2 | (codes[i] & 0x08080808) << 4;
}

// These read a run of a row, from a column on. widen.cuh describes the blocks.

DEVICE void read_mxfp4(CodeRun &run, const u8 *row, int column) {
    const u8 *from = row + column / 32 * 17;
    read_unaligned<4>(run.codes, from + 1);
    run.share(128 * power_of_two(from[0] - 1), 0);
    spread_halves(run.codes);
    fp4_to_fp8(run.codes);
}

DEVICE void read_q4_0(CodeRun &run, const u8 *row, int column) {
    const u8 *from = row + column / 32 * 18;
    read_unaligned<4>(run.codes, from + 2);
    float scale = from_half(as<u16>(from));
    run.share(scale, scale * -8);
    spread_halves(run.codes);
}

DEVICE void read_q8_0(CodeRun &run, const u8 *row, int column) {
    const u8 *from = row + column / 32 * 34;
    read_unaligned<8>(run.codes, from + 2);
    float scale = from_half(as<u16>(from));
    run.share(scale, scale * -128);
    UNROLL for (int i = 0; i < 8; i++) run.codes[i] ^= 0x80808080;
}

DEVICE void read_q4_k(CodeRun &run, const u8 *row, int column) {
    const u8 *from = row + column / 256 * 144;
    int nth = column / 32 % 8;
    u32 head[4];
    read_aligned(head, from);
    read_aligned(run.codes, from + 16 + nth / 2 * 32);
    read_aligned(run.codes + 4, from + 32 + nth / 2 * 32);
    u32 first = head[1] >> nth % 4 * 8, second = head[2] >> nth % 4 * 8, third = head[3] >> nth % 4 * 8;
    int times = nth < 4 ? first & 0x3f : (third & 0xf) | (first >> 2 & 0x30);
    int less = nth < 4 ? second & 0x3f : (third >> 4 & 0xf) | (second >> 2 & 0x30);
    run.share(from_half(head[0]) * times, -from_half(head[0] >> 16) * less);
    UNROLL for (int i = 0; i < 8; i++) run.codes[i] = run.codes[i] >> nth % 2 * 4 & NIBBLES;
}

DEVICE void read_q6_k(CodeRun &run, const u8 *row, int column) {
    const u8 *from = row + column / 256 * 210;
    int half = column / 128 % 2, nth = column / 32 % 4;
    u32 upper[8];
    read_unaligned<8>(run.codes, from + 64 * half + nth % 2 * 32);
    read_unaligned<8>(upper, from + 128 + 32 * half);
    UNROLL for (int i = 0; i < 8; i++)
        run.codes[i] = (run.codes[i] >> nth / 2 * 4 & NIBBLES) | (upper[i] >> 2 * nth & 0x03030303) << 4;
    UNROLL for (int i = 0; i < 2; i++) {
        run.scale[i] = from_half(as<u16>(from + 208)) * (signed char)from[192 + column % 256 / 16 + i];
        run.base[i] = run.scale[i] * -32;
    }
}

// A type with a plane of scales has its codes read first, so that they are on their way while the scale is found.
DEVICE void read_codes(CodeRun &run, int type, const u8 *row, int column) {
    read_aligned(run.codes, row + (type == FP8 ? column : column / 2));
    if (type == FP8) read_aligned(run.codes + 4, row + column + 16);
}

DEVICE void finish_codes(CodeRun &run, int type, float scale) {
    if (type == FP8) {
        // A code of all ones is NaN. It spoils the row's sums, so it may as well spoil the whole run.
        u32 carries = 0;
        UNROLL for (int i = 0; i < 8; i++) carries |= (run.codes[i] & 0x7f7f7f7f) + 0x01010101;
        return run.share(carries & 0x80808080 ? NAN : scale, 0);
    }
    spread_neighbours(run.codes);
    if (type == INT4) return run.share(scale, scale * -8);
    fp4_to_fp8(run.codes);
    run.share(64 * scale, 0);
}

// Reads a run of each of some stored rows, from the same column on.
template <int count>
DEVICE void read_runs(CodeRun (&runs)[count], const Matrix &m, int pitch, const int (&rows)[count], int column) {
    auto each = [&](auto read) {
        UNROLL for (int i = 0; i < count; i++) read(runs[i], m.address + (u64)rows[i] * pitch, column);
    };
    switch (m.type) {
    case MXFP4: return each(read_mxfp4);
    case Q4_0: return each(read_q4_0);
    case Q8_0: return each(read_q8_0);
    case Q4_K: return each(read_q4_k);
    case Q6_K: return each(read_q6_k);
    }
    UNROLL for (int i = 0; i < count; i++) read_codes(runs[i], m.type, m.address + (u64)rows[i] * pitch, column);
    float scales[count];
    UNROLL for (int i = 0; i < count; i++) scales[i] = scale_at(m, rows[i], column);
    UNROLL for (int i = 0; i < count; i++) finish_codes(runs[i], m.type, scales[i]);
}

// Eight values of a run, from 8 × nth on, as bf16. A code becomes a float16 by moving its bits, which is faster
// than a conversion. That has 2^-8 of an E4M3 code's value, and 2^-24 of a whole one's.
template <bool float_codes> DEVICE Words eight_of_run(const CodeRun &run, int nth) {
    float scale = run.scale[nth / 2] * (float_codes ? 0x1p8f : 0x1p24f), base = run.base[nth / 2];
    Words pairs;
    EACH(i) {
        u32 halves = select_bytes(run.codes[2 * nth + i / 2], 0, i % 2 ? 0x4342 : 0x4140);
        // The addition carries the sign one place further than the rest.
        if (float_codes) halves = (halves + (halves & 0x00800080)) << 7;
        pairs.v[i] = to_bfloats(fmaf(scale, from_half(halves), base), fmaf(scale, from_half(halves >> 16), base));
    }
    return pairs;
}
