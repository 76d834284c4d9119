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

constexpr int SHARERS = 8;                // This many lanes share four columns of a state, and take its rows in turn.
constexpr int STRIP = 4 * WARP / SHARERS; // So a warp has this many columns.

// A state's columns are independent. A warp holds a strip of them in shared memory for a whole run.
DEVICE void recur_strip(const Args &a, const Walk &walk, int head, int column) {
    enum { PLAIN, DELTA };
    const State &s = a.state;
    Quad *own = &shared<Quad>() + thread();
    auto held = [&](int r) -> Quad & { return own[r / SHARERS * threads()]; };
    int first = lane() % SHARERS, start = head * s.rows * pad(s.columns) + column;
    int query_at = head / (s.heads * s.rows / a.a.width) * s.rows, key_at = head / (s.heads * s.rows / a.b.width) * s.rows;
    for (int r = first; r < s.rows; r += SHARERS) held(r) = walk.from ? load(walk.from + start + r * pad(s.columns), s.columns - column) : Quad{};
    for (int token = 0; token < walk.count; token++) {
        int row = walk.row(token);
        const float *query = row_of(a.a, row) + query_at, *key = row_of(a.b, row) + key_at;
        float decay = expf(row_of(a.d, row)[head]), rate = row_of(a.e, row)[head];
        Quad value = load(row_of(a.c, row) + head * s.columns + column, s.columns - column), recalled = {}, sum = {};
        if (a.variant == DELTA) {
            for (int r = first; r < s.rows; r += SHARERS) {
                Quad x = held(r);
                EACH(i) recalled[i] = fmaf(key[r], x[i], recalled[i]);
            }
            EACH(i) value[i] -= decay * warp_sum<SHARERS>(recalled[i]);
        }
        EACH(i) value[i] *= rate;
        for (int r = first; r < s.rows; r += SHARERS) {
            Quad x = held(r);
            float k = key[r], q = query[r];
            EACH(i) x[i] = fmaf(k, value[i], decay * x[i]), sum[i] = fmaf(q, x[i], sum[i]);
            held(r) = x;
        }
        EACH(i) sum[i] = warp_sum<SHARERS>(sum[i]);
        if (first == 0 && column < s.columns) put(a.out, row, head * s.columns + column, sum, s.columns - column);
    }
    for (int r = first; r < s.rows; r += SHARERS) as<Quad>(walk.to + start + r * pad(s.columns)) = held(r);
}

KERNEL(recur, TEAM * WARP) {
    u32 strips = pad(a.state.columns) / STRIP, count = a.table->runs * a.state.heads * strips;
    for (u32 id = block() * TEAM + warp(); id < count; id += blocks() * TEAM)
        recur_strip(a, Walk(a, id / strips / a.state.heads), id / strips % a.state.heads, id % strips * STRIP + lane() / SHARERS * 4);
}
