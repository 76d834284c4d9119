// Attention over a float16 cache, on the tensor cores, for heads of up to D values.
//
// Each warp takes 16 of a tile's queries through the positions, 64 at a time from a
// multiple of 64. The values of a step arrive while its keys are multiplied, and the
// next keys while its values are. A lane holds two queries, lane/4 and 8 more, and
// columns 2(lane%4) and the next of every eight.
#pragma once

constexpr int STEP = 64; // positions

template <int D> struct Attention {
    // Eight rows that are loaded together lie in different banks: those of keys because
    // every other four have their halves swapped, and the rest because of the gap.
    struct Staged {
        u16 keys[STEP / PAGE][D][PAGE], values[STEP][D + 8], queries[TILE][D + 8];
        DEVICE u16 *key(int page, int d, int half) { return &keys[page][d][8 * (half ^ (d >> 2 & 1))]; }
    };

    const Args &a;
    const Tile &tile;
    Staged &staged;
    int begin, end; // of the pages, and of the positions, that any of the tile's queries sees
    Softmax softmax[2];
    float scores[STEP / 8][4], totals[D / 8][4];

    DEVICE Attention(const Args &a, const Tile &tile)
        : a(a), tile(tile), staged(shared<Staged>()), begin(tile.begin(a.cache, 0) & -PAGE), end(tile.end(a.cache, TILE)), totals{} {}

    // The start of the page that has a position, or else of the nearest one that may be read.
    DEVICE Entry<u16> page_at(int position) const { return tile.entry<u16>(a.cache, lesser(greater(position, begin), end - 1) & -PAGE); }

    DEVICE void stage_queries() {
        for (int i = lane(); i < 16 * D / 4; i += WARP) {
            int q = 16 * warp() + i / (D / 4), d = i % (D / 4) * 4;
            Quad x = {};
            if (q < tile.queries && d < a.cache.dim) x = load(row_of(a.a, tile.row(q)) + tile.query_head(q) * a.cache.dim + d, a.cache.dim - d);
            as<u64>(&staged.queries[q][d]) = to_halves(x[0], x[1]) | (u64)to_halves(x[2], x[3]) << 32;
        }
    }

    // A warp fetches one page. What no query sees, or is past a head's values, becomes zero.
    DEVICE void fetch_keys(int first) {
        int position = first + PAGE * warp();
        const u16 *from = page_at(position).key;
        UNROLL for (int i = 0; i < 2 * D / WARP; i++) {
            int part = i * WARP + lane();
            bool wanted = position >= begin && position < end && part / 2 < a.cache.dim;
            copy_async(staged.key(warp(), part / 2, part % 2), from + (wanted ? 8 * part : 0), wanted);
        }
    }

    DEVICE void fetch_values(int first) {
        int position = first + PAGE * warp();
        const u16 *from = page_at(position).value;
        UNROLL for (int i = 0; i < 2 * D / WARP; i++) {
            int part = i * WARP + lane(), slot = part / (D / 8), d = part % (D / 8) * 8;
            bool wanted = position >= begin && position + slot < end && d < a.cache.dim;
            copy_async(&staged.values[PAGE * warp() + slot][d], from + (wanted ? slot * pad(a.cache.dim) + d : 0), wanted);
        }
    }

    DEVICE void score() {
        UNROLL for (int n = 0; n < STEP / 8; n++) EACH(i) scores[n][i] = 0;
        UNROLL for (int d = 0; d < D; d += 16) {
            u32 q[4], k[4];
            load_matrices<false>(q, &staged.queries[16 * warp() + lane() % 16][d + lane() / 16 * 8]);
            UNROLL for (int page = 0; page < STEP / PAGE; page++) {
                load_matrices<true>(k, staged.key(page, d + lane() % 16, lane() / 16));
                multiply(scores[2 * page], q, k[0], k[1]);
                multiply(scores[2 * page + 1], q, k[2], k[3]);
            }
        }
    }

    // Turns the scores of one of the lane's queries into weights. It sees the step's positions from begin up to end.
    DEVICE void exponentiate(int which, int begin, int end) {
        float top = -INFINITY, scale = a.scalar * LOG2_E;
        UNROLL for (int i = 0; i < STEP / 4; i++) {
            int at = i / 2 * 8 + lane() % 4 * 2 + i % 2;
            float &x = scores[i / 2][2 * which + i % 2];
            x = at >= begin && at < end ? x * scale : -INFINITY;
            top = fmaxf(top, x);
        }
        float factor = softmax[which].raise(warp_max<4>(top));
        UNROLL for (int i = 0; i < STEP / 4; i++) {
            float &x = scores[i / 2][2 * which + i % 2];
            x = softmax[which].weigh(x);
        }
        UNROLL for (int i = 0; i < D / 4; i++) totals[i / 2][2 * which + i % 2] *= factor;
    }

    // Two results of eight columns lie in the lanes just as an operand of sixteen does.
    DEVICE void weigh() {
        UNROLL for (int page = 0; page < STEP / PAGE; page++) {
            u32 w[4], v[4];
            EACH(i) w[i] = to_halves(scores[2 * page + i / 2][i % 2 * 2], scores[2 * page + i / 2][i % 2 * 2 + 1]);
            UNROLL for (int n = 0; n < D / 8; n += 2) {
                load_matrices<true>(v, &staged.values[PAGE * page + lane() % 16][8 * n + lane() / 16 * 8]);
                multiply(totals[n], w, v[0], v[1]);
                multiply(totals[n + 1], w, v[2], v[3]);
            }
        }
    }

    // Neighbouring lanes trade columns, so that each has four of one query.
    DEVICE void finish() {
        float inverse[2] = {1 / warp_sum<4>(softmax[0].sum), 1 / warp_sum<4>(softmax[1].sum)};
        bool odd = lane() % 2;
        int q = 16 * warp() + lane() / 4 + 8 * odd, row = tile.row(q), column = tile.query_head(q) * a.cache.dim;
        UNROLL for (int n = 0; n < D / 8; n++) {
            Quad own, x;
            EACH(i) own[i] = weighted_mean(totals[n][i], inverse[i / 2]);
            UNROLL for (int i = 0; i < 2; i++) {
                float other = shuffle(odd ? own[i] : own[2 + i], lane() ^ 1);
                x[i] = odd ? other : own[i], x[2 + i] = odd ? own[2 + i] : other;
            }
            int d = 8 * n + lane() % 4 / 2 * 4;
            if (q < tile.queries && d < a.cache.dim) put(a.out, row, column + d, x, a.cache.dim - d);
        }
    }

    DEVICE void run() {
        int first = begin & -STEP, q = 16 * warp() + lane() / 4, begins[2], ends[2];
        UNROLL for (int i = 0; i < 2; i++) {
            begins[i] = tile.begin(a.cache, q + 8 * i), ends[i] = tile.end(a.cache, q + 8 * i);
            softmax[i].start(a.vectors[0], tile.query_head(q + 8 * i), lane() % 4 == 0);
        }
        bool working = 16 * warp() < tile.queries; // the other warps only fetch
        fetch_keys(first);
        if (working) stage_queries();
        for (; first < end; first += STEP) {
            await_copies();
            sync_block(); // the keys are here, and the last values are done with
            fetch_values(first);
            if (working) score();
            await_copies();
            sync_block(); // the values are here, and the keys are done with
            if (first + STEP < end) fetch_keys(first + STEP);
            if (!working) continue;
            exponentiate(0, begins[0] - first, ends[0] - first);
            exponentiate(1, begins[1] - first, ends[1] - first);
            weigh();
        }
        if (working) finish();
    }
};

template <int D> DEVICE void attend(const Args &a) {
    static_assert(TEAM * PAGE == STEP && TEAM * 16 == TILE, "a warp has one page and 16 queries");
    for (u32 i = block(), count = Tile::count(a); i < count; i += blocks()) {
        Tile tile(a, i);
        if (tile.queries > 0) Attention<D>(a, tile).run();
    }
}

KERNEL(attend_64, TEAM * WARP) { attend<64>(a); }
KERNEL(attend_128, TEAM * WARP) { attend<128>(a); }
KERNEL(attend_256, TEAM * WARP) { attend<256>(a); }
