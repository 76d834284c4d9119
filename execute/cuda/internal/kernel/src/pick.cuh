// Chooses tokens as the CPU device does, with the same random numbers. A warp takes
// one row, a tile of logits at a time. A lane has eight in a row, and a copy of the state.
#pragma once

constexpr int PICK_TILE = 256, OWN = PICK_TILE / WARP;

#define EACH_OWN(i) UNROLL for (int i = 0; i < OWN; i++)

DEVICE u64 folded_product(u64 x, u64 y) { return x * y ^ high_product(x, y); }

// A number in [0, 1), from the 64-bit XXH3 of four words. The constants are its default secret's.
DEVICE double uniform(const Draw &d, u64 counter) {
    u64 h = 32 * 0x9e3779b185ebca87ull;
    h += folded_product(d.seed ^ 0xbe4ba423396cfeb8ull, d.row ^ 0x1cad21f72c81017cull);
    h += folded_product(d.position ^ 0xdb979083e96dd4deull, counter ^ 0x1f67b3b7a4a44072ull);
    h = (h ^ h >> 37) * 0x165667919e3779f9ull;
    return ((h ^ h >> 32) >> 11) * 0x1p-53;
}

// One of the likeliest tokens. Until the last slice, its logprob holds its logit.
struct Ranked {
    float token, logprob;
};

struct Picker {
    const Args &a;
    Draw d;
    Choice c;
    const float *logits; // of the row's slice
    Candidate *candidates;
    float x[OWN] = {}, weights[OWN] = {};
    int next_adjustment = 0;
    Quad coming[OWN / 4] = {}; // A tile is fetched during the one before, since a row has only one warp.

    DEVICE Ranking ranking() { return {candidates, c.kept}; }
    DEVICE void choose(int token) { c.token = token, c.logit = logits[token - a.first]; }

    DEVICE float top() const {
        float most = -INFINITY;
        EACH_OWN(i) most = fmaxf(most, x[i]);
        return warp_max(most);
    }

    DEVICE float exponentiate(float shift, float by) {
        float sum = 0;
        EACH_OWN(i) sum += weights[i] = expf((x[i] - shift) * by);
        return warp_sum(sum);
    }

    DEVICE Adjustment *adjustments() const { return const_cast<Adjustment *>(listed<Adjustment>(a, d.adjustments_at)); }

    // The index of the first adjustment of this token or a later one.
    DEVICE int find_adjustment(int token) const {
        int low = 0, high = d.adjustments;
        while (low < high) {
            int middle = (low + high) / 2;
            if (adjustments()[middle].token < token) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    // Every lane goes through a tile's adjustments, and applies those of its own logits.
    DEVICE bool adjust(int first, int own) {
        int start = next_adjustment, end = lesser(first + PICK_TILE, a.vocabulary);
        for (; next_adjustment < d.adjustments && adjustments()[next_adjustment].token < end; next_adjustment++) {
            Adjustment &change = adjustments()[next_adjustment];
            EACH_OWN(i) if (change.token == own + i) {
                change.original = x[i];
                float biased = x[i] + change.bias;
                x[i] = (biased < 0 ? biased * change.penalty : biased / change.penalty) + change.offset;
            }
        }
        return next_adjustment > start;
    }

    // A log-probability is of the model's own logit, and a candidate has only the adjusted one.
    DEVICE void restore_logit() {
        sync_warp();
        int at = find_adjustment(c.token);
        if (at < d.adjustments && adjustments()[at].token == c.token) c.logit = adjustments()[at].original;
    }

    DEVICE void fetch(int first) {
        int own = first - a.first + OWN * lane();
        UNROLL for (int at = 0; at < OWN; at += 4) coming[at / 4] = load(logits + own + at, a.a.width - own - at);
    }

    // Takes in the tile whose first token is given, which has been fetched.
    DEVICE void fold(int first) {
        int own = first + OWN * lane(), left = a.first + a.a.width - own;
        float squares = 0;
        UNROLL for (int at = 0; at < OWN; at += 4) {
            Quad q = coming[at / 4];
            EACH(i) squares = fmaf(q[i], q[i], squares), x[at + i] = at + i < left ? q[i] : -INFINITY;
        }
        fetch(first + PICK_TILE);
        // A logit whose square overflows is as good as infinite, and a target that the head leaves out has none.
        if (!(warp_sum(squares) <= LARGEST) || (d.forced && d.target >= a.vocabulary)) {
            c.sum = NAN;
            return;
        }
        float most = top();
        if (most > c.max) c.sum *= exp((double)(c.max - most)), c.max = most;
        c.sum += exponentiate(c.max, 1);
        if (d.forced) {
            if (d.target >= first && d.target < first + PICK_TILE) choose(d.target);
            return;
        }
        if (adjust(first, own)) most = top();
        if (d.mask_at) {
            int allowed = own / 64 < d.mask_words ? listed<u8>(a, d.mask_at)[own / 8] : 0;
            EACH_OWN(i) if (!(allowed >> i & 1)) x[i] = -INFINITY;
            most = top();
        }
        if (most == -INFINITY) return;
        if (most > c.best) {
            if (d.temperature > 0) {
                c.heated *= exp((double)(c.best - most) / d.temperature);
            } else {
                int earliest = PICK_TILE;
                EACH_OWN(i) if (x[i] == most) earliest = lesser(earliest, OWN * lane() + i);
                choose(first - warp_max(-earliest));
            }
            c.best = most;
        }
        if (d.temperature == 0) return;
        double heated = exponentiate(c.best, lesser(1 / d.temperature, LARGEST));
        c.heated += heated;
        if (d.room > 0) return keep(own, most);
        // A reservoir of one: the tile takes over with its share of the weight so far.
        double target = uniform(d, first) * c.heated;
        if (target < heated) draw_from_tile(own, target);
    }

    DEVICE void draw_from_tile(int own, double target) {
        double sum = 0;
        EACH_OWN(i) sum += weights[i];
        target -= sum_before(sum);
        int token = -1;
        EACH_OWN(i) if (target >= 0 && weights[i] > 0) token = own + i, target -= weights[i];
        if ((token = warp_max(token)) >= 0) choose(token);
    }

    // The logit of a token that has the given share of the likeliest one's probability.
    DEVICE float logit_at(float share) const { return fmaxf(c.best + d.temperature * logf(share), -LARGEST); }

    // Lists the tokens that top-k, top-p and min-p may still allow.
    DEVICE void keep(int own, float most) {
        // Tokens this unlikely sum to less than 1 - top_p, even if every token is one.
        if (d.top_k == 0) c.floor = logit_at(fmaxf(d.top_p > 0 ? (1 - d.top_p) / a.vocabulary : 0, d.min_p));
        if (most < c.floor) return;
        int mine = 0;
        EACH_OWN(i) mine += x[i] >= c.floor;
        int before = sum_before(mine), all = shuffle(before + mine, WARP - 1);
        // The room is the whole vocabulary, or more than top_k and a tile.
        float floor = c.floor;
        if (c.kept + all > d.room) c.floor = ranking().keep_top(d.top_k);
        Candidate *to = candidates + c.kept + before;
        EACH_OWN(i) if (x[i] >= floor) *to++ = {own + i, x[i]};
        c.kept += all;
        sync_warp();
    }

    DEVICE u64 weigh(Scales scales) const {
        u64 sum = 0;
        for (int i = lane(); i < c.kept; i += WARP) sum += scales(candidates[i]);
        return warp_sum(sum);
    }

    // Puts the slice's tokens in the ranking, as far as they beat its last. The lanes take turns, in order of token.
    DEVICE void note_likeliest(Ranked *ranking) const {
        int last = d.likeliest - 1;
        for (int i = lane(); i <= last && a.first == 0; i += WARP) ranking[i] = {0, -INFINITY};
        sync_warp();
        for (int i = lane(); i - lane() < a.a.width; i += WARP) {
            float logit = i < a.a.width ? logits[i] : -INFINITY;
            for (u32 waiting = votes(logit > ranking[last].logprob); waiting; waiting &= waiting - 1) {
                sync_warp();
                if ((waiting & -waiting) == 1u << lane() && logit > ranking[last].logprob) {
                    int at = last;
                    for (; at > 0 && logit > ranking[at - 1].logprob; at--) ranking[at] = ranking[at - 1];
                    ranking[at] = {(float)(a.first + i), logit};
                }
                sync_warp();
            }
        }
        sync_warp();
    }

    // Applies the temperature, top-k, top-p and min-p in that order, as transformers does.
    DEVICE void draw_candidate() {
        Ranking r = ranking();
        Scales scales = {c.best, d.temperature};
        double total = c.heated * FULL_WEIGHT;
        if (d.top_k > 0) {
            r.keep_top(d.top_k);
            total = weigh(scales);
        } else {
            r.drop_below(key_of({-1, c.floor}));
        }
        // Top-p is a share of the weight before min-p's cut, so the two may be made in either order.
        if (d.min_p > 0) r.drop_below(key_of({-1, logit_at(d.min_p)}));
        if (d.top_p > 0) total = r.reach(d.top_p * total, scales).weight;
        else if (d.min_p > 0) total = weigh(scales);
        Candidate drawn = candidate_of(r.reach(uniform(d, 0) * total, scales).key);
        c.token = drawn.token, c.logit = drawn.logit;
        restore_logit();
    }
};

ROOMY_KERNEL(pick, TEAM * WARP, 5) {
    int row = block() * TEAM + warp(), end = a.first + a.a.width;
    if (row >= live_rows(a)) return;
    Choice &choice = ((Choice *)a.data)[row];
    Picker p = {a, draw_of(a, row), {0, 0, -INFINITY, -INFINITY, -INFINITY, 0, 0, -LARGEST, 0}, row_of(a.a, row), (Candidate *)a.candidates + (u64)row * a.room};
    if (a.first > 0) p.c = choice;
    p.next_adjustment = p.find_adjustment(a.first);
    p.fetch(a.first);
    for (int first = a.first; first < end; first += PICK_TILE) p.fold(first);
    double log_sum = 0;
    if (end == a.vocabulary) {
        if (p.c.kept > 0) p.draw_candidate();
        log_sum = log(p.c.sum);
        p.c.logprob = (p.c.logit - p.c.max) - log_sum;
    }
    for (int i = lane(); i < p.d.probes; i += WARP) {
        int token = listed<int>(a, p.d.probes_at)[i];
        float &probed = row_of(a.out, row)[i];
        float logit = token >= a.first && token < end ? p.logits[token - a.first] : a.first == 0 ? -INFINITY : probed;
        probed = end == a.vocabulary ? (logit - p.c.max) - log_sum : logit;
    }
    if (p.d.likeliest > 0) {
        Ranked *ranking = (Ranked *)(row_of(a.out, row) + p.d.probes);
        p.note_likeliest(ranking);
        for (int i = lane(); i < p.d.likeliest && end == a.vocabulary; i += WARP) {
            ranking[i].logprob = (ranking[i].logprob - p.c.max) - log_sum;
        }
    }
    sync_warp();
    if (lane() == 0) choice = p.c;
}
