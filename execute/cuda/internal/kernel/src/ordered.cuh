// The kernels that carry a state along each run of a wave.
//
// They take a run's tokens one by one, and a state is float32 in a slot as in a thread. So it
// changes no bit where a sequence is cut into runs. Each value of a state has one thread, which
// reads it before it writes it, so a run may leave its state where it found it.
#pragma once

// A sequence's tokens in this wave, and its state before and after them.
struct Walk {
    Run run;
    int count;
    const float *from; // null at the start of a sequence
    float *to;

    DEVICE Walk(const Args &a, int index) : run(listed<Run>(a, a.table->runs_at)[index]), count(run.early_count + run.late_count) {
        u64 slot = (u64)a.state.heads * a.state.rows * pad(a.state.columns);
        from = run.from < 0 ? nullptr : a.state.address + run.from * slot;
        to = a.state.address + run.to * slot;
    }

    DEVICE int row(int token) const { return token < run.early_count ? run.early_row + token : run.late_row + token - run.early_count; }
    DEVICE float before(int at) const { return from ? from[at] : 0; }
};

// Calls take for each run and each column of Out, with a thread for each.
template <class F> DEVICE void each_column(const Args &a, F take) {
    u32 count = a.table->runs * a.out.width;
    for (u32 id = block() * BLOCK + thread(); id < count; id += blocks() * BLOCK) take(Walk(a, id / a.out.width), id % a.out.width);
}

KERNEL(convolve, BLOCK) {
    each_column(a, [&](const Walk &walk, int c) {
        int kept = a.group - 1, pitch = pad(a.out.width);
        // The state's rows and the run's tokens are counted together.
        auto value = [&](int i) { return i < kept ? walk.before(i * pitch + c) : row_of(a.a, walk.row(i - kept))[c]; };
        for (int token = 0; token < walk.count; token++) {
            float sum = a.vectors[1] ? a.vectors[1][c] : 0;
            for (int i = 0; i < a.group; i++) sum = fmaf(value(token + i), a.vectors[0][c * a.group + i], sum);
            put(a.out, walk.row(token), c, {sum}, 1);
        }
        for (int i = 0; i < kept; i++) walk.to[i * pitch + c] = value(walk.count + i);
    });
}

// One column's softmax over the tokens so far. All zeros is the empty one.
struct Pooled {
    float top, sum, total;

    DEVICE void add(float value, float score) {
        float before = sum == 0 ? -LARGEST : top;
        top = greater(before, score);
        float factor = expf(before - top), weight = expf(score - top);
        sum = fmaf(sum, factor, weight);
        total = fmaf(total, factor, weight * value);
    }
};

// Where blocks overlap, a thread has a column of each half. The first half's softmax is a start for the next block's.
KERNEL(compress, BLOCK) {
    each_column(a, [&](const Walk &walk, int c) {
        int pitch = pad(a.a.width), own = a.a.width - a.out.width + c;
        bool overlap = own != c;
        auto restore = [&](int at) { return Pooled{walk.before(at), walk.before(pitch + at), walk.before(2 * pitch + at)}; };
        auto keep = [&](int at, Pooled p) { walk.to[at] = p.top, walk.to[pitch + at] = p.sum, walk.to[2 * pitch + at] = p.total; };
        Pooled current = restore(own), next = overlap ? restore(c) : Pooled{};
        for (int token = 0; token < walk.count; token++) {
            const float *values = row_of(a.a, walk.row(token)), *scores = row_of(a.b, walk.row(token));
            current.add(values[own], scores[own]);
            if (overlap) next.add(values[c], scores[c]);
            bool last = (walk.run.position + token + 1) % a.group == 0;
            put(a.out, walk.row(token), c, {last ? current.total / current.sum : 0}, 1);
            if (last) current = next, next = {};
        }
        keep(own, current);
        if (overlap) keep(c, next);
    });
}

constexpr int HELD = 16; // A lane holds this many rows of four columns of a state.

// What one lane needs of a token: its rows of the query and the key, and its columns of the value.
struct Recurrent {
    int row;
    float query[HELD], key[HELD], log_decay, rate;
    Quad value;
};

// A state's columns are independent. A warp holds a strip of them in registers for a whole run.
// SHARERS lanes share four columns, and take the rows in turn.
template <int SHARERS> DEVICE void recur_strip(const Args &a, const Walk &walk, int head, int column) {
    enum { PLAIN, DELTA };
    const State &s = a.state;
    int first = lane() % SHARERS, pitch = pad(s.columns), start = (head * s.rows + first) * pitch + column;
    int query_at = head / (s.heads * s.rows / a.a.width) * s.rows, key_at = head / (s.heads * s.rows / a.b.width) * s.rows;
    auto has = [&](int r) { return first + r * SHARERS < s.rows; };
    auto fetch = [&](int token) {
        Recurrent t;
        t.row = walk.row(lesser(token, walk.count - 1));
        const float *query = row_of(a.a, t.row) + query_at + first, *key = row_of(a.b, t.row) + key_at + first;
        UNROLL for (int r = 0; r < HELD; r++) t.query[r] = has(r) ? query[r * SHARERS] : 0;
        UNROLL for (int r = 0; r < HELD; r++) t.key[r] = has(r) ? key[r * SHARERS] : 0;
        EACH(i) t.value[i] = column + i < s.columns ? row_of(a.c, t.row)[head * s.columns + column + i] : 0;
        t.log_decay = row_of(a.d, t.row)[head];
        t.rate = row_of(a.e, t.row)[head];
        return t;
    };
    Quad held[HELD] = {};
    UNROLL for (int r = 0; r < HELD; r++) if (walk.from && has(r)) held[r] = as<Quad>(walk.from + start + r * SHARERS * pitch);
    Recurrent next = fetch(0);
    for (int token = 0; token < walk.count; token++) {
        Recurrent t = next;
        next = fetch(token + 1); // It is on its way during the arithmetic.
        float decay = expf(t.log_decay);
        Quad recalled = {}, sum = {};
        if (a.variant == DELTA) {
            UNROLL for (int r = 0; r < HELD; r++) EACH(i) recalled[i] = fmaf(t.key[r], held[r][i], recalled[i]);
            EACH(i) t.value[i] -= decay * warp_sum<SHARERS>(recalled[i]);
        }
        EACH(i) t.value[i] *= t.rate;
        UNROLL for (int r = 0; r < HELD; r++) EACH(i) {
            held[r][i] = fmaf(t.key[r], t.value[i], decay * held[r][i]);
            sum[i] = fmaf(t.query[r], held[r][i], sum[i]);
        }
        EACH(i) sum[i] = warp_sum<SHARERS>(sum[i]);
        if (first == 0 && column < s.columns) put(a.out, t.row, head * s.columns + column, sum, s.columns - column);
    }
    UNROLL for (int r = 0; r < HELD; r++) if (has(r)) as<Quad>(walk.to + start + r * SHARERS * pitch) = held[r];
}

template <int ROWS> DEVICE void recur_strips(const Args &a) {
    constexpr int SHARERS = ROWS / HELD, STRIP = 4 * WARP / SHARERS;
    u32 strips = pad(a.state.columns) / STRIP, count = a.table->runs * a.state.heads * strips;
    for (u32 id = block() * TEAM + warp(); id < count; id += blocks() * TEAM) {
        Walk walk(a, id / strips / a.state.heads);
        recur_strip<SHARERS>(a, walk, id / strips % a.state.heads, id % strips * STRIP + lane() / SHARERS * 4);
    }
}

KERNEL(recur, TEAM * WARP) { recur_strips<128>(a); }
KERNEL(recur_wide, TEAM * WARP) { recur_strips<256>(a); }
