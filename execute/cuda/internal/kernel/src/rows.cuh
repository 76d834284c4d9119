// The kernels that work row by row. Where the output may be an input, a thread
// reads only the values that it then writes. step.go numbers the variants.
#pragma once

KERNEL(arithmetic, BLOCK) {
    enum { ADD, MUL, SCALE, SHIFT, MIN, MAX, SOFTCAP };
    Item at(a);
    if (!at.live) return;
    int column = 4 * at.index;
    Quad x = load(a.a, at.row, column), y = {a.scalar, a.scalar, a.scalar, a.scalar};
    if (a.variant == MUL && a.b.width < a.a.width) {
        EACH(i) if (column + i < a.a.width) y[i] = row_of(a.b, at.row)[(column + i) / (a.a.width / a.b.width)];
    } else if (a.variant == ADD || a.variant == MUL) {
        y = load(a.b, at.row, column);
    }
    switch (a.variant) {
    case ADD: case SHIFT: EACH(i) x[i] += y[i]; break;
    case MUL: case SCALE: EACH(i) x[i] *= y[i]; break;
    case MIN: EACH(i) x[i] = lesser(x[i], y[i]); break;
    case MAX: EACH(i) x[i] = greater(x[i], y[i]); break;
    case SOFTCAP: EACH(i) x[i] = y[i] * tanhf(x[i] / y[i]); break;
    }
    put(a.out, at.row, column, x);
}

DEVICE Quad biased(const Tensor &t, const float *bias, int step, int row, int column) {
    Quad x = load(t, row, column);
    if (bias) EACH(i) if (column + i < t.width) x[i] += bias[(column + i) * step];
    return x;
}

enum Function { NONE, SILU, GELU, GELU_TANH, RELU, TANH, RELU2, SIGMOID, SOFTPLUS, EXP, SQRT };

// The gate's part of an activation.
DEVICE Quad activated(Quad x, int function, const Activation &options) {
    if (options.limit != 0) EACH(i) x[i] = lesser(x[i], options.limit);
    if (options.slope != 0) EACH(i) x[i] *= options.slope;
    switch (function) {
    case SILU: EACH(i) x[i] = quick_quotient(x[i], 1 + two_to(-1.44269504f * x[i])); break;
    case GELU: EACH(i) x[i] *= 0.5f * (1 + erff(x[i] * 0.70710678f)); break;
    case GELU_TANH: EACH(i) x[i] *= 0.5f * (1 + tanhf(0.79788456f * x[i] * fmaf(0.044715f * x[i], x[i], 1))); break;
    case RELU: EACH(i) x[i] = x[i] < 0 ? 0 : x[i]; break;
    case TANH: EACH(i) x[i] = tanhf(x[i]); break;
    case RELU2: EACH(i) x[i] = x[i] < 0 ? 0 : x[i] * x[i]; break;
    case SIGMOID: EACH(i) x[i] = 1 / (1 + expf(-x[i])); break;
    case SOFTPLUS: EACH(i) x[i] = greater(x[i], 0.f) + log1pf(expf(-fabsf(x[i]))); break;
    case EXP: EACH(i) x[i] = expf(x[i]); break;
    case SQRT: EACH(i) x[i] = sqrtf(x[i]); break;
    }
    if (options.slope != 0) EACH(i) x[i] = quick_quotient(x[i], options.slope);
    return x;
}

// An activated gate times the up projection's part.
DEVICE Quad gated(Quad gate, Quad up, const Activation &options) {
    if (options.limit != 0) EACH(i) up[i] = greater(lesser(up[i], options.limit), -options.limit);
    if (options.shift != 0) EACH(i) up[i] += options.shift;
    EACH(i) gate[i] *= up[i];
    return gate;
}

// Out = the activation of A + a bias and B + a bias, where all but A may be absent. It also finishes products.
KERNEL(activate, BLOCK) {
    Item at(a);
    if (!at.live) return;
    const Activation &options = a.activation;
    Quad x = biased(a.a, a.vectors[0], options.bias_step, at.row, 4 * at.index);
    x = activated(x, a.variant, options);
    if (a.b.address) x = gated(x, biased(a.b, a.vectors[1], options.bias_step, at.row, 4 * at.index), options);
    put(a.out, at.row, 4 * at.index, x);
}

DEVICE float block_sum(float x, float *parts) {
    x = warp_sum(x);
    if (lane() == 0) parts[warp()] = x;
    sync_block();
    x = 0;
    for (int w = 0; w < threads() / WARP; w++) x += parts[w];
    return x;
}

// A block takes one group of one row. Its later reads find the values in the cache.
// If there is a C, it first sets C = A + B, and normalises that. A thread reads only the sums that it wrote.
KERNEL(normalise, BLOCK) {
    enum { RMS, LAYER };
    int groups = a.out.width / a.group, row = block() / groups, first = block() % groups * a.group;
    if (row >= live_rows(a)) return;
    auto &parts = shared<float[2][BLOCK / WARP]>();
    const float *from = row_of(a.a, row) + first;
    int start = 4 * thread(), step = 4 * threads();
    if (a.c.address) {
        for (int c = start; c < a.group; c += step) {
            Quad x = load(a.a, row, c), y = load(a.b, row, c);
            EACH(i) x[i] += y[i];
            put(a.c, row, c, x);
        }
        from = row_of(a.c, row);
    }
    float mean = 0, squares = 0;
    if (a.variant == LAYER) {
        for (int c = start; c < a.group; c += step) {
            Quad x = load(from + c, a.group - c);
            EACH(i) mean += x[i];
        }
        mean = block_sum(mean, parts[0]) / a.group;
    }
    for (int c = start; c < a.group; c += step) {
        Quad x = load(from + c, a.group - c);
        EACH(i) if (c + i < a.group) squares = fmaf(x[i] - mean, x[i] - mean, squares);
    }
    float scale = 1 / sqrtf(block_sum(squares, parts[1]) / a.group + a.scalar);
    for (int c = start; c < a.group; c += step) {
        Quad x = load(from + c, a.group - c), gain = {1, 1, 1, 1}, bias = {};
        if (a.room > 0) gain = load(a.vectors[0] + (a.room < a.out.width ? 0 : first) + c, a.group - c);
        if (a.variant == LAYER && a.vectors[1]) bias = load(a.vectors[1] + c, a.group - c);
        EACH(i) x[i] = fmaf((x[i] - mean) * scale, gain[i], bias[i]);
        put(a.out, row, first + c, x, a.group - c);
    }
}

KERNEL(look_up, BLOCK) {
    enum { POSITION, SEGMENT };
    Item at(a);
    if (!at.live) return;
    const Token &t = token_of(a, at.row);
    int entry = a.variant == POSITION ? t.position / greater(a.group, 1) + (int)a.scalar : t.second, column = 4 * at.index;
    entry %= a.room / a.out.width;
    put(a.out, at.row, column, load(a.vectors[0] + (u64)entry * a.out.width + column, a.out.width - column));
}

KERNEL(angles, BLOCK) {
    Item at(a);
    if (!at.live) return;
    int half = a.out.width / 2;
    // transformers rounds the angle to float32 too.
    float angle = (token_of(a, at.row).position + a.first) * a.vectors[0][at.index], sine, cosine;
    sincosf(angle, &sine, &cosine);
    put(a.out, at.row, at.index, {cosine * a.scalar}, 1);
    put(a.out, at.row, half + at.index, {sine * a.scalar}, 1);
}

// Each column of Out is a copy of one of A's or B's.
KERNEL(rearrange, BLOCK) {
    enum { UNZIP, COLUMNS, JOIN };
    Item at(a);
    if (!at.live) return;
    int parts = a.variant == JOIN ? a.group : a.a.width / a.group;
    int of_a = a.a.width / parts, of_b = a.b.width / parts, of_out = a.out.width / parts;
    Quad x = {};
    EACH(i) {
        int part = (4 * at.index + i) / of_out, c = (4 * at.index + i) % of_out;
        if (a.variant == UNZIP) c = 2 * c < of_a ? 2 * c : 2 * c - of_a + 1;
        if (a.variant == COLUMNS) c += a.first;
        if (part < parts) x[i] = c < of_a ? row_of(a.a, at.row)[part * of_a + c] : row_of(a.b, at.row)[part * of_b + c - of_a];
    }
    put(a.out, at.row, 4 * at.index, x);
}

// Takes a sequence's tokens in their own order, wherever they are in the wave.
KERNEL(reduce, BLOCK) {
    enum { MEAN, MEAN_SQRT_LEN, WEIGHTED_MEAN, LARGEST_VALUE, FIRST_ROW, LAST_ROW };
    Item at(a);
    if (!at.live) return;
    const Draw &d = draw_of(a, at.row);
    int first = a.first, end = 1 + d.others_count;
    if (a.variant == FIRST_ROW) end = lesser(end, first + 1);
    if (a.variant == LAST_ROW) first = greater(first, end - 1);
    Quad total = {};
    for (int t = first; t < end; t++) {
        Quad x = load(a.a, t == 0 ? at.row : d.others_row + t - 1, 4 * at.index);
        EACH(i) {
            if (a.variant == WEIGHTED_MEAN) x[i] *= t + 1;
            if (t == first)
                total[i] = x[i];
            else if (a.variant != LARGEST_VALUE)
                total[i] += x[i];
            else if (x[i] > total[i] || x[i] != x[i])
                total[i] = x[i];
        }
    }
    float divisor = greater(end - first, 1);
    if (a.variant == MEAN_SQRT_LEN) divisor = sqrtf(divisor);
    if (a.variant == WEIGHTED_MEAN) divisor *= 0.5f * (first + 1 + end);
    if (a.variant != LARGEST_VALUE) EACH(i) total[i] /= divisor;
    put(a.out, at.row, 4 * at.index, total);
}
