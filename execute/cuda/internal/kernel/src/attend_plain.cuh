// Attention all in float32, without the tensor cores. It serves float32 caches, latent caches and the widest heads.
//
// A warp takes four queries through a cache's entries, 32 at a time from a multiple of 32.
// A lane scores one of those entries, and then sums every 32nd column of their values.
#pragma once

DEVICE float widened(float x) { return x; }
DEVICE float widened(u16 x) { return from_half(x); }

// Four values of a key, from the one at d on. Those past its end mean nothing.
template <class T> DEVICE Quad key_values(const Cache &c, const Entry<T> &entry, int d) {
    struct alignas(4 * sizeof(T)) Four {
        T v[4];
    } four = {};
    if (c.latent || c.dim % 4 == 0)
        four = as<Four>(entry.key + d);
    else
        EACH(i) if (d + i < c.dim) four.v[i] = entry.key[d + i];
    return {widened(four.v[0]), widened(four.v[1]), widened(four.v[2]), widened(four.v[3])};
}

// The cache holds values of type T. A key has at most KEY of them, and a value VALUE.
template <class T, int KEY, int VALUE> struct FourQueries {
    struct Staged {
        Quad queries[KEY], weights[WARP]; // each has a value for each of the four
    };

    const Args &a;
    const Tile &tile;
    Staged &staged;
    int q; // the first of the four
    Softmax softmax[4];
    Quad totals[VALUE / WARP];

    DEVICE FourQueries(const Args &a, const Tile &tile, int q) : a(a), tile(tile), staged(shared<Staged[TEAM]>()[warp()]), q(q), totals{} {}

    DEVICE Entry<T> entry(const Cache &c, int index) const { return tile.entry<T>(c, (index + 1) * c.every - 1); }

    DEVICE Quad score(const Cache &c, int index) const {
        Entry<T> e = entry(c, index);
        Quad x = {};
        for (int d = 0; d < c.dim; d += 4) {
            Quad key = key_values(c, e, d);
            EACH(j) if (d + j < c.dim) {
                Quad query = staged.queries[d + j];
                EACH(i) x[i] = fmaf(query[i], key[j], x[i]);
            }
        }
        return x;
    }

    DEVICE void weigh(const Cache &c, int index, Quad weight) {
        const T *value = entry(c, index).value + lane();
        UNROLL for (int n = 0; n < VALUE / WARP; n++) {
            if (n * WARP + lane() >= c.width) continue;
            // Only a latent cache has a NaN here. As a key it has spoilt the queries that see it, and it must spare the rest.
            float v = widened(value[n * WARP]);
            v = v == v ? v : 0;
            EACH(i) totals[n][i] = fmaf(weight[i], v, totals[n][i]);
        }
    }

    DEVICE void see(const Cache &c) {
        int begins[4], ends[4];
        EACH(i) begins[i] = tile.begin(c, q + i) / c.every, ends[i] = tile.end(c, q + i) / c.every;
        for (int first = begins[0] & -WARP; first < ends[3]; first += WARP) {
            int index = first + lane();
            Quad x = {};
            if (index >= begins[0] && index < ends[3]) x = score(c, index);
            EACH(i) {
                x[i] = index >= begins[i] && index < ends[i] ? x[i] * (a.scalar * LOG2_E) : -INFINITY;
                float factor = softmax[i].raise(warp_max(fmaxf(x[i], -INFINITY)));
                x[i] = softmax[i].weigh(x[i]);
                UNROLL for (int n = 0; n < VALUE / WARP; n++) totals[n][i] *= factor;
            }
            staged.weights[lane()] = x;
            sync_warp();
            for (index = greater(first, begins[0]); index < lesser(first + WARP, ends[3]); index++) weigh(c, index, staged.weights[index - first]);
            sync_warp();
        }
    }

    // The results pass through shared memory, so that a lane can write four in a row.
    DEVICE void finish() {
        int width = a.cache.width;
        EACH(i) {
            float inverse = 1 / warp_sum(softmax[i].sum);
            UNROLL for (int n = 0; n < VALUE / WARP; n++) staged.queries[n * WARP + lane()][i] = weighted_mean(totals[n][i], inverse);
        }
        sync_warp();
        for (int item = lane(); item < 4 * quads(width); item += WARP) {
            int which = item % 4, d = item / 4 * 4;
            Quad x;
            EACH(i) x[i] = staged.queries[d + i][which];
            if (q + which < tile.queries) put(a.out, tile.row(q + which), tile.query_head(q + which) * width + d, x, width - d);
        }
        sync_warp();
    }

    DEVICE void run() {
        EACH(i) {
            const float *from = row_of(a.a, tile.row(q + i)) + tile.query_head(q + i) * a.cache.dim;
            for (int d = lane(); d < a.cache.dim; d += WARP) staged.queries[d][i] = from[d];
            softmax[i].start(a.vectors[0], tile.query_head(q + i), lane() == 0);
        }
        sync_warp();
        for (int pass = 0; pass < (a.summaries.heads ? 2 : 1); pass++) see(Cache(pass ? a.summaries : a.cache));
        finish();
    }
};

template <class T, int KEY, int VALUE> DEVICE void attend_plainly(const Args &a) {
    for (u32 i = block(), count = Tile::count(a); i < count; i += blocks()) {
        Tile tile(a, i);
        for (int q = 4 * warp(); q < tile.queries; q += 4 * TEAM) FourQueries<T, KEY, VALUE>(a, tile, q).run();
    }
}

KERNEL(attend_f32, TEAM * WARP) { attend_plainly<float, 256, 256>(a); }
KERNEL(attend_wide_f16, TEAM * WARP) { attend_plainly<u16, 576, 512>(a); }
KERNEL(attend_wide_f32, TEAM * WARP) { attend_plainly<float, 576, 512>(a); }
