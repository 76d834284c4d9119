// Attention over a float16 cache, on the tensor cores, for heads of up to D values, in multiples of eight.
//
// Each warp takes 16 of a tile's queries through the positions, 64 at a time from a
// multiple of 64. The values of a step arrive while its keys are multiplied, and the
// next keys while its values are. A lane holds two queries, lane/4 and 8 more, and
// columns 2(lane%4) and the next of every eight.
#pragma once

constexpr int STEP = 64; // positions

template <int D> struct Attention {
    struct alignas(16) Fragment {
        u32 pairs[4];
    };
    struct Staged {
        // The gap puts eight rows that are loaded together in different banks.
        u16 keys[STEP][D + 8], values[STEP][D + 8];
        Fragment queries[D / 16][TEAM * WARP]; // Each thread has its own.
    };

    const Args &a;
    const Tile &tile;
    Staged &staged;
    int begin, end; // of the pages, and of the positions, that any of the tile's queries sees
    Softmax softmax[2];
    float scores[STEP / 8][4], totals[D / 8][4];

    DEVICE Attention(const Args &a, const Tile &tile)
        : a(a), tile(tile), staged(shared<Staged>()), begin(tile.begin(a.cache, 0) & -PAGE), end(tile.end(a.cache, TILE)), totals{} {}

    // The start of this warp's page of a step, or else of the nearest one that may be read.
    DEVICE const u16 *page_of(int first) const {
        return tile.entry<u16>(a.cache, lesser(greater(first + PAGE * warp(), begin), end - 1) & -PAGE).key;
    }

    // Many loads are under way before the first is used, since a short sequence takes little longer than they do.
    DEVICE void stage_queries(int q) {
        struct alignas(8) Pair {
            float low, high;
        };
        const float *from[2];
        UNROLL for (int i = 0; i < 2; i++)
            from[i] = row_of(a.a, tile.row(q + 8 * i)) + tile.query_head(q + 8 * i) * a.cache.dim + lane() % 4 * 2;
        constexpr int BATCH = D == 128 ? 8 : 4;
        for (int first = 0; first < D / 16; first += BATCH) {
            Pair x[BATCH][4] = {};
            UNROLL for (int n = 0; n < BATCH; n++) EACH(i) {
                int d = 16 * (first + n) + i / 2 * 8;
                if (d < a.cache.dim && q + i % 2 * 8 < tile.queries) x[n][i] = as<Pair>(from[i % 2] + d);
            }
            UNROLL for (int n = 0; n < BATCH; n++) {
                Fragment rounded;
                EACH(i) rounded.pairs[i] = rounded_pair(F16, x[n][i].low, x[n][i].high);
                staged.queries[first + n][thread()] = rounded;
            }
        }
    }

    // A warp fetches one page's keys or values. What no query sees, or is past a head's values, becomes zero.
    DEVICE void fetch(u16 (&to)[STEP][D + 8], const u16 *from, int stride, int first) {
        constexpr int PARTS = D / 8, SLOTS = WARP / PARTS; // A warp copies so many rows at a time.
        int position = first + PAGE * warp(), slot = lane() / PARTS, d = lane() % PARTS * 8;
        int slots = position >= begin && d < a.cache.dim ? end - position : 0;
        UNROLL for (int i = 0; i < PAGE; i += SLOTS) {
            bool wanted = slot + i < slots;
            copy_async(&to[PAGE * warp() + slot + i][d], from + (wanted ? (slot + i) * stride + d : 0), wanted);
        }
    }
    DEVICE void fetch_keys(const u16 *page, int first) { fetch(staged.keys, page, a.cache.dim, first); }
    DEVICE void fetch_values(const u16 *page, int first) {
        fetch(staged.values, page + PAGE * a.cache.dim, pad(a.cache.dim), first);
    }

    DEVICE void score() {
        UNROLL for (int n = 0; n < STEP / 8; n++) EACH(i) scores[n][i] = 0;
        UNROLL for (int d = 0; d < D; d += 16) {
            Fragment q = staged.queries[d / 16][thread()];
            UNROLL for (int page = 0; page < STEP / PAGE; page++) {
                u32 k[4];
                load_matrices<false>(k, &staged.keys[PAGE * page + lane() / 16 * 8 + lane() % 8][d + lane() / 8 % 2 * 8]);
                multiply(scores[2 * page], q.pairs, k[0], k[1]);
                multiply(scores[2 * page + 1], q.pairs, k[2], k[3]);
            }
        }
    }

    // Turns the scores of one of the lane's queries into weights. It sees the step's positions from begin up to end.
    DEVICE void exponentiate(int which, int begin, int end) {
        float top = -INFINITY, scale = a.scalar * LOG2_E;
        UNROLL for (int i = 0; i < STEP / 4; i++) scores[i / 2][2 * which + i % 2] *= scale;
        if (begin > 0 || end < STEP) {
            UNROLL for (int i = 0; i < STEP / 4; i++) {
                int at = i / 2 * 8 + lane() % 4 * 2 + i % 2;
                if (at < begin || at >= end) scores[i / 2][2 * which + i % 2] = -INFINITY;
            }
        }
        UNROLL for (int i = 0; i < STEP / 4; i++) top = fmaxf(top, scores[i / 2][2 * which + i % 2]);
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
        UNROLL for (int which = 0; which < 2; which++) {
            int q = 16 * warp() + lane() / 4 + 8 * which, row = tile.row(q), column = tile.query_head(q) * a.cache.dim;
            UNROLL for (int n = 0; n < D / 8; n += 2) {
                Quad own, x;
                EACH(i) own[i] = weighted_mean(totals[n + i / 2][2 * which + i % 2], inverse[which]);
                UNROLL for (int i = 0; i < 2; i++) {
                    float other = shuffle(odd ? own[i] : own[2 + i], lane() ^ 1);
                    x[i] = odd ? other : own[i];
                    x[2 + i] = odd ? own[2 + i] : other;
                }
                int d = 8 * (n + odd) + lane() % 4 / 2 * 4;
                if (q < tile.queries && d < a.cache.dim) put_aligned(a.out, row, column + d, x);
            }
        }
    }

    DEVICE void run() {
        int start = begin & -STEP, q = 16 * warp() + lane() / 4, begins[2], ends[2];
        const u16 *page = page_of(start);
        fetch_keys(page, start);
        fetch_values(page, start);
        bool working = 16 * warp() < tile.queries; // the other warps only fetch
        if (working) stage_queries(q);
        UNROLL for (int i = 0; i < 2; i++) {
            begins[i] = tile.begin(a.cache, q + 8 * i), ends[i] = tile.end(a.cache, q + 8 * i);
            softmax[i].start(a.vectors[0], tile.query_head(q + 8 * i), lane() % 4 == 0);
        }
        for (int first = start; first < end; first += STEP) {
            await_copies();
            sync_block(); // the keys are here, and the last values are done with
            if (first > start) fetch_values(page, first);
            page = page_of(first + STEP);
            if (working) score();
            await_copies();
            sync_block(); // the values are here, and the keys are done with
            if (first + STEP < end) fetch_keys(page, first + STEP);
            if (!working) continue;
            exponentiate(0, begins[0] - first, ends[0] - first);
            if (16 * warp() + 8 < tile.queries) exponentiate(1, begins[1] - first, ends[1] - first);
            weigh();
        }
        if (working) finish();
        sync_block(); // the values are done with
    }
};

template <int D> DEVICE void attend(const Args &a) {
    static_assert(TEAM * PAGE == STEP && TEAM * 16 == TILE, "a warp has one page and 16 queries");
    for (u32 i = block(), count = Tile::count(a); i < count; i += blocks()) {
        Tile tile(a, i);
        if (tile.queries > 0) Attention<D>(a, tile).run();
    }
}

ROOMY_KERNEL(attend_64, TEAM * WARP, 4) { attend<64>(a); }
ROOMY_KERNEL(attend_128, TEAM * WARP, 3) { attend<128>(a); }
KERNEL(attend_256, TEAM * WARP) { attend<256>(a); }
