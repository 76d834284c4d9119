// Turns stored weights, at any address, into a product's operand or a token's embedding.
#pragma once

// Four codes, one in each byte, that stand for scale × code + base. That product is exact.
DEVICE Quad scaled(u32 codes, float scale, float base) {
    Quad q;
    EACH(i) q[i] = fmaf(scale, codes >> 8 * i & 0xff, base);
    return q;
}

// These read at any address without a branch. The compiler joins the loads where it knows that they are aligned.
DEVICE u32 two_bytes(const u8 *from) { return from[0] | from[1] << 8; }
DEVICE u32 four_bytes(const u8 *from) { return two_bytes(from) | two_bytes(from + 2) << 16; }

DEVICE float half_at(const u8 *from) { return from_half(two_bytes(from)); }

// The same bits of each of four bytes.
DEVICE u32 field(const u8 *from, int shift, u32 mask) { return four_bytes(from) >> shift & mask * 0x01010101; }

// Four of the 32 codes in 16 bytes, which have the first 16 in their low nibbles.
DEVICE u32 nibbles(const u8 *from, int at) { return field(from + at % 16, at / 16 * 4, 0xf); }

// The same, where 32 fifth bits come before the nibbles.
DEVICE u32 five_bits(const u8 *from, int at) { return nibbles(from + 4, at) | ((from[at / 8] >> at % 8 & 0xf) * 0x00204081 & 0x01010101) << 4; }

// A scale, in Q4_1 and Q5_1 a minimum, and then 32 codes.
DEVICE Quad short_block(const u8 *from, int type, int at) {
    float scale = half_at(from);
    if (type == Q8_0) return scaled(four_bytes(from + 2 + at) ^ 0x80808080, scale, scale * -128);
    if (type == Q4_0) return scaled(nibbles(from + 2, at), scale, scale * -8);
    if (type == Q5_0) return scaled(five_bits(from + 2, at), scale, scale * -16);
    return scaled(type == Q4_1 ? nibbles(from + 4, at) : five_bits(from + 4, at), scale, half_at(from + 2));
}

// Four codes of IQ4_NL or IQ4_XS, which stand for 16 unevenly spaced signed bytes.
DEVICE Quad uneven(u32 codes, float scale) {
    Quad q;
    EACH(i) {
        u32 code = codes >> 8 * i;
        q[i] = scale * (signed char)((code & 8 ? 0x7159453526190d01 : 0xf6eaddcfbfad9881) >> code % 8 * 8);
    }
    return q;
}

// IQ4_XS: the scale, the upper and the lower bits of a signed multiple for each run of 32 values, and the runs.
DEVICE Quad uneven_block(const u8 *from, int at) {
    int run = at / 32, times = (from[4 + run / 2] >> run % 2 * 4 & 0xf) | (read<u16>(from + 2) >> 2 * run & 3) << 4;
    return uneven(nibbles(from + 8 + 16 * run, at % 32), half_at(from) * (times - 32));
}

// IQ3_S: the scale, a nine-bit place in the grid for each four values, their signs, and an odd multiple for each 32.
DEVICE Quad grid_block(const u8 *from, const u16 *grid, int at) {
    int four = at / 4, run = at / 32, signs = from[74 + at / 8] >> at % 8;
    int sizes = grid[from[2 + four] | (from[66 + four / 8] >> four % 8 & 1) << 8];
    float scale = half_at(from) * (1 + 2 * (from[106 + run / 2] >> run % 2 * 4 & 0xf));
    Quad q;
    EACH(i) q[i] = (signs >> i & 1 ? -scale : scale) * (sizes >> 4 * i & 0xf);
    return q;
}

// Twice the value of the E2M1 code in the low nibble, which is a whole number.
DEVICE float doubled_fp4(u32 code) {
    int size = 0xc8643210 >> code % 8 * 4 & 0xf;
    return code & 8 ? -size : size;
}

// 2^(exponent - 127), down to the subnormal numbers.
DEVICE float power_of_two(int exponent) { return from_bits(exponent > 0 ? (u32)exponent << 23 : 0x400000u >> -exponent); }

// MXFP4: an exponent, then 32 codes.
DEVICE Quad fp4_block(const u8 *from, int at) {
    u32 codes = nibbles(from + 1, at);
    Quad q;
    EACH(i) q[i] = power_of_two(from[0] - 1) * doubled_fp4(codes >> 8 * i);
    return q;
}

// Four of the 256 pairs of bits in 64 bytes. Each 32 bytes hold four runs of 32.
DEVICE u32 bit_pairs(const u8 *from, int at) { return field(from + at / 128 * 32 + at % 32, at / 32 % 4 * 2, 3); }

// Q2_K: a four-bit multiple of either scale for each 16 values, the codes, and the two scales.
DEVICE Quad two_bit_block(const u8 *from, int at) {
    int multiples = from[at / 16];
    return scaled(bit_pairs(from + 16, at), half_at(from + 80) * (multiples & 0xf), -half_at(from + 82) * (multiples >> 4));
}

// Q3_K: the third bits, the other two, a signed six-bit multiple for each 16 values, and the scale.
DEVICE Quad three_bit_block(const u8 *from, int at) {
    int run = at / 16, times = (from[96 + run % 8] >> run / 8 * 4 & 0xf) | (from[104 + run % 4] >> run / 4 * 2 & 3) << 4;
    float scale = half_at(from + 108) * (times - 32);
    return scaled(bit_pairs(from + 32, at) | field(from + at % 32, at / 32, 1) << 2, scale, scale * -4);
}

// Q4_K and Q5_K: two scales, a six-bit multiple of either for each run of 32 values,
// Q5_K's fifth bits, and 32 bytes of nibbles for each two runs.
DEVICE Quad block_with_minima(const u8 *from, int type, int at) {
    int run = at / 32;
    const u8 *six = from + 4 + run % 4;
    int first = six[0], second = six[4], third = six[8];
    int times = run < 4 ? first & 0x3f : (third & 0xf) | first >> 6 << 4;
    int less = run < 4 ? second & 0x3f : third >> 4 | second >> 6 << 4;
    u32 codes = field(from + (type == Q5_K ? 48 : 16) + run / 2 * 32 + at % 32, run % 2 * 4, 0xf);
    if (type == Q5_K) codes |= field(from + 16 + at % 32, run, 1) << 4;
    return scaled(codes, half_at(from) * times, -half_at(from + 2) * less);
}

// Q6_K: 128 bytes of nibbles, 64 of upper bit pairs, a signed multiple for each 16 values, and the scale.
DEVICE Quad six_bit_block(const u8 *from, int at) {
    int half = at / 128, run = at / 32 % 4;
    u32 codes = field(from + 64 * half + run % 2 * 32 + at % 32, run / 2 * 4, 0xf) | field(from + 128 + 32 * half + at % 32, 2 * run, 3) << 4;
    float scale = half_at(from + 208) * (signed char)from[192 + at / 16];
    return scaled(codes, scale, scale * -32);
}

// Turns the FP8 codes in bytes 0 and 2 into two float16s, which have 1/256 of their values.
DEVICE u32 fp8_pair(u32 codes) {
    u32 sizes = codes & 0x007f007f, signs = codes & 0x00800080;
    // The largest size is NaN. It alone carries, into the bit that fills the exponent.
    u32 nans = (sizes + 0x00010001) & 0x00800080;
    return signs << 8 | (sizes | nans) << 7;
}

// The values, before their scale, of four codes of a type whose scales are in a plane. The first is the lowest.
DEVICE Quad decoded(int type, u32 codes) {
    Quad q;
    if (type == FP8)
        EACH(i) q[i] = 256 * from_half(fp8_pair(codes >> i % 2 * 8) >> i / 2 * 16);
    else
        EACH(i) q[i] = type == FP4 ? 0.5f * doubled_fp4(codes >> 4 * i) : (int)(codes >> 4 * i & 0xf) - 8;
    return q;
}

// A division takes some twenty instructions, and the sides of nearly all blocks of scales are powers of two.
DEVICE u32 quotient(u32 n, u32 side) { return side & (side - 1) ? n / side : n >> highest_bit(side); }

DEVICE float scale_at(const Matrix &m, u32 row, u32 column) {
    u32 across = quotient(m.depth + m.scale_columns - 1, m.scale_columns);
    u64 at = (u64)quotient(m.scale_first + row, m.scale_rows) * across + quotient(column, m.scale_columns);
    if (m.scale_type == E8M0) return m.scales[at] == 0xff ? NAN : power_of_two(m.scales[at]);
    if (m.scale_type == F32) return from_bits(four_bytes(m.scales + 4 * at));
    u16 bits = two_bytes(m.scales + 2 * at);
    return m.scale_type == F16 ? from_half(bits) : from_bits((u32)bits << 16);
}

// Whether each row falls into runs of so many codes that share a scale.
DEVICE bool scaled_in_runs(const Matrix &m, u32 run) { return (m.depth | m.scale_columns) % run == 0; }

// Four values that lie within a row, and share the given scale.
DEVICE Quad scaled_run(const Matrix &m, u32 row, u32 column, float scale) {
    u64 quad = (u64)row * (m.depth / 4u) + column / 4;
    Quad q = decoded(m.type, m.type == FP8 ? four_bytes(m.address + 4 * quad) : two_bytes(m.address + 2 * quad));
    EACH(i) q[i] *= scale;
    return q;
}

DEVICE Quad scaled_codes(const Matrix &m, u32 row, u32 column) {
    if (scaled_in_runs(m, 4)) return scaled_run(m, row, column, scale_at(m, row, column));
    Quad q = {};
    EACH(i) if ((int)column + i < m.depth) {
        u64 at = (u64)row * m.depth + column + i;
        u32 code = m.type == FP8 ? m.address[at] : m.address[at / 2] >> at % 2 * 4;
        q[i] = decoded(m.type, code)[0] * scale_at(m, row, column + i);
    }
    return q;
}

// Four values of a matrix's row, or fewer and then zeros. The column is a multiple of four.
DEVICE Quad stored_values(const Matrix &m, int row, int column) {
    row = m.first + row * m.step;
    const u8 *matrix = m.address;
    int type = m.type, n = m.depth - column;
    // A row is whole blocks, each of so many values in so many bytes.
    auto block_of = [&](u32 values, u32 bytes) {
        return matrix + ((u64)(u32)row * (m.depth / values) + column / values) * bytes;
    };
    int of_32 = column & 31, of_256 = column & 255;
    switch (type) {
    case Q8_0: return short_block(block_of(32, 34), Q8_0, of_32);
    case Q4_0: return short_block(block_of(32, 18), Q4_0, of_32);
    case Q4_1: return short_block(block_of(32, 20), Q4_1, of_32);
    case Q5_0: return short_block(block_of(32, 22), Q5_0, of_32);
    case Q5_1: return short_block(block_of(32, 24), Q5_1, of_32);
    case Q2_K: return two_bit_block(block_of(256, 84), of_256);
    case Q3_K: return three_bit_block(block_of(256, 110), of_256);
    case Q4_K: return block_with_minima(block_of(256, 144), Q4_K, of_256);
    case Q5_K: return block_with_minima(block_of(256, 176), Q5_K, of_256);
    case Q6_K: return six_bit_block(block_of(256, 210), of_256);
    case IQ4_NL: return uneven(nibbles(block_of(32, 18) + 2, of_32), half_at(block_of(32, 18)));
    case IQ4_XS: return uneven_block(block_of(256, 136), of_256);
    case IQ3_S: return grid_block(block_of(256, 110), m.grid, of_256);
    case MXFP4: return fp4_block(block_of(32, 17), of_32);
    case FP8: case FP4: case INT4: return scaled_codes(m, row, column);
    }
    u64 at = (u64)row * m.depth + column;
    Quad q = {};
    if (type == F32) {
        EACH(i) if (i < n) q[i] = from_bits(read<u32>(matrix + 4 * (at + i)));
        return q;
    }
    u64 four = 0;
    if (n >= 4 && aligned(matrix + 2 * at, 8))
        four = as<u64>(matrix + 2 * at);
    else
        EACH(i) if (i < n) four |= (u64)read<u16>(matrix + 2 * (at + i)) << 16 * i;
    EACH(i) q[i] = type == F16 ? from_half(four >> 16 * i) : from_bits((u32)(four >> 16 * i) << 16);
    return q;
}

// Widens eight values to bf16, in a matrix that is aligned. With that and the type known to the
// compiler, the loads are wide, none waits behind a branch, and the two halves share their scales.
template <int type> DEVICE void widen_eight(const Args &a, Matrix m, int row, int column) {
    m.type = type;
    m.address = (const u8 *)__builtin_assume_aligned(m.address, 16);
    Quad low, high;
    if (type == FP8 || type == FP4 || type == INT4) {
        u32 stored_row = m.first + row * m.step;
        float scale = scale_at(m, stored_row, column);
        low = scaled_run(m, stored_row, column, scale);
        high = scaled_run(m, stored_row, column + 4, scale);
    } else {
        low = stored_values(m, row, column);
        high = stored_values(m, row, column | 4);
    }
    Quad pairs;
    EACH(i) {
        Quad &q = i < 2 ? low : high;
        pairs[i] = from_bits(to_bfloats(q[i % 2 * 2], q[i % 2 * 2 + 1]));
    }
    as<Quad>(row_of(a.out, row) + column / 2) = pairs;
}

// A thread has eight values. If there is an A, each of its rows names a row of the matrix.
KERNEL(widen, BLOCK) {
    Item at(a);
    if (!at.live) return;
    Matrix m = a.weights;
    if (a.a.address) m.first = as<int>(row_of(a.a, at.row)) - at.row;
    int column = 8 * at.index;
    bool tidy = aligned(m.address, 16) && m.depth % 16 == 0 && aligned(a.out.address, 16) && a.out.stride % 4 == 0;
    // A type without a plane has blocks of 0 columns, which pass.
    if (tidy && a.out.rounded == BF16 && scaled_in_runs(m, 8)) {
        switch (m.type) {
        case FP8: return widen_eight<FP8>(a, m, at.row, column);
        case FP4: return widen_eight<FP4>(a, m, at.row, column);
        case INT4: return widen_eight<INT4>(a, m, at.row, column);
        case MXFP4: return widen_eight<MXFP4>(a, m, at.row, column);
        case Q8_0: return widen_eight<Q8_0>(a, m, at.row, column);
        case Q4_0: return widen_eight<Q4_0>(a, m, at.row, column);
        case Q4_K: return widen_eight<Q4_K>(a, m, at.row, column);
        case Q5_K: return widen_eight<Q5_K>(a, m, at.row, column);
        case Q6_K: return widen_eight<Q6_K>(a, m, at.row, column);
        }
    }
    for (int end = lesser(column + 8, m.depth); column < end; column += 4)
        put(a.out, at.row, column, stored_values(m, at.row, column));
}
