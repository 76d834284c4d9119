// Chooses each token's experts, and sorts the visits by expert and then by token, in three launches.
//
// The tokens are divided into a.items batches. a.data has a row for each expert, with a count of its visits
// for each batch, and after those rows the total of each.
#pragma once

DEVICE int *counts_of(const Args &a, int expert) { return (int *)a.data + (u64)expert * a.items; }
DEVICE int *totals_of(const Args &a) { return counts_of(a, a.routing.experts); }
DEVICE int batch_tokens(const Args &a) { return (a.rows + a.items - 1) / a.items; }

// The sum over the block's threads before this one. It takes the first BLOCK / WARP words of shared memory.
DEVICE int block_sum_before(int x) {
    auto &parts = shared<int[BLOCK / WARP]>();
    int before = sum_before(x);
    if (lane() == WARP - 1) parts[warp()] = before + x;
    sync_block();
    for (int w = 0; w < warp(); w++) before += parts[w];
    return before;
}

// A thread's share of some things, which the block takes in order.
struct Share {
    int first, end;

    DEVICE Share(int things) {
        int each = (things + BLOCK - 1) / BLOCK;
        first = thread() * each;
        end = lesser(first + each, things);
    }
};

// A key has the order of its number. No number has the keys below, which mark what is no longer a candidate.
constexpr u32 PASSED_OVER = 0, TAKEN = 1;

DEVICE u32 key_of(float x) {
    u32 bits = bits_of(x + 0); // The sum turns -0 into 0.
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

// Marks the largest keys as TAKEN, and the first of any that tie. Key i belongs to lane i % WARP.
DEVICE void take_best(u32 *keys, int count, int wanted) {
    for (int n = 0; n < wanted; n++) {
        u64 best = 0;
        for (int i = lane(); i < count; i += WARP) best = greater(best, (u64)keys[i] << 32 | ~(u32)i);
        u32 found = ~(u32)warp_max(best);
        if (found % WARP == lane()) keys[found] = TAKEN;
    }
}

// Ranks each group by the sum of its two best experts, and takes the best groups.
DEVICE void take_groups(const Routing &r, const float *ranks, u32 *keys) {
    int size = r.experts / r.groups;
    for (int group = lane(); group < r.groups; group += WARP) {
        float best = -INFINITY, second = -INFINITY;
        for (int e = group * size; e < (group + 1) * size; e++) {
            second = greater(second, lesser(best, ranks[e]));
            best = greater(best, ranks[e]);
        }
        keys[group] = key_of(best + second);
    }
    take_best(keys, r.groups, r.top_groups);
}

// Sets how many times a row chooses each expert.
DEVICE void choose_by_rank(const Routing &r, const float *ranks, u32 *times, u32 *groups) {
    bool grouped = r.top_groups < r.groups;
    if (grouped) take_groups(r, ranks, groups);
    sync_warp();
    for (int e = lane(); e < r.experts; e += WARP)
        times[e] = !grouped || groups[e / (r.experts / r.groups)] == TAKEN ? key_of(ranks[e]) : PASSED_OVER;
    sync_warp();
    take_best(times, r.experts, r.top);
    for (int e = lane(); e < r.experts; e += WARP) times[e] = times[e] == TAKEN;
}

DEVICE void choose_as_given(const Routing &r, const float *numbers, u32 *times) {
    for (int e = lane(); e < r.experts; e += WARP) {
        times[e] = 0;
        for (int i = 0; i < r.top; i++) times[e] += (int)numbers[i] == e;
    }
}

// Reports whether all of a row is finite, and any experts that it names exist.
DEVICE bool is_sound(const Args &a, const float *row) {
    const Routing &r = a.routing;
    bool sound = true;
    for (int c = lane(); c < a.a.width; c += WARP) sound &= fabsf(row[c]) <= LARGEST;
    for (int i = lane(); i < r.top && r.chosen_at > 0; i += WARP)
        sound &= row[r.chosen_at + i] >= 0 && row[r.chosen_at + i] < r.experts;
    return votes(!sound) == 0;
}

// Turns a token's scores into its experts' weights.
struct Weigher {
    const Routing &r;
    const float *row;
    float largest = -INFINITY;
    double sum = 0;

    DEVICE Weigher(const Routing &r, const float *row, const u32 *times) : r(r), row(row) {
        for (int e = lane(); e < r.experts; e += WARP) largest = greater(largest, row[e]);
        largest = warp_max(largest);
        for (int e = lane(); e < r.experts; e += WARP) sum += (double)term(e) * (r.normalize ? times[e] : 1);
        sum = warp_sum(sum);
        // As in transformers, scores that are all zero give weights of zero.
        if (r.normalize) sum += 1e-20;
        if (!r.normalize && !r.softmax) sum = 1;
    }

    DEVICE float term(int e) const { return r.softmax ? expf(row[e] - largest) : row[e]; }
    DEVICE float weight(int e) const { return (float)(term(e) / sum) * (r.scales_at > 0 ? row[r.scales_at + e] : 1); }
};

// A warp takes the tokens of a batch in order. A visit's route is for now its place among the batch's
// visits to that expert. Expert e belongs to lane e % WARP.
ROOMY_KERNEL(choose_experts, TEAM * WARP, 8) {
    const Routing &r = a.routing;
    int batch = block() * TEAM + warp();
    if (batch >= a.items) return;
    u32 *times = &shared<u32>() + warp() * (2 * r.experts + r.groups);
    u32 *counts = times + r.experts, *groups = counts + r.experts;
    for (int e = lane(); e < r.experts; e += WARP) counts[e] = 0;
    int end = lesser((batch + 1) * batch_tokens(a), live_rows(a));
    for (int token = batch * batch_tokens(a); token < end; token++) {
        const float *row = row_of(a.a, token);
        bool sound = is_sound(a, row);
        if (!sound)
            for (int e = lane(); e < r.experts; e += WARP) times[e] = e < r.top;
        else if (r.chosen_at > 0)
            choose_as_given(r, row + r.chosen_at, times);
        else
            choose_by_rank(r, row + r.ranks_at, times, groups);
        Weigher weigher(r, row, times);
        Visit *visits = r.visits + (u64)token * r.top;
        int listed = 0;
        for (int e = lane(); e - lane() < r.experts; e += WARP) {
            bool chosen = e < r.experts && times[e] > 0;
            u32 lanes = votes(chosen);
            int place = listed + count_ones(lanes & ((1u << lane()) - 1));
            if (chosen) visits[place] = {e, sound ? weigher.weight(e) * times[e] : NAN, (int)counts[e]++};
            listed += count_ones(lanes);
        }
        for (int i = listed + lane(); i < r.top; i += WARP) visits[i] = {-1, 0, -1};
    }
    for (int e = lane(); e < r.experts; e += WARP) counts_of(a, e)[batch] = counts[e];
}

// A block has an expert. It replaces each batch's count with the sum of those before, and notes the total.
KERNEL(count_routes, BLOCK) {
    int *counts = counts_of(a, block());
    Share batches(a.items);
    int own = 0;
    for (int i = batches.first; i < batches.end; i++) own += counts[i];
    int before = block_sum_before(own);
    for (int i = batches.first; i < batches.end; i++) {
        int count = counts[i];
        counts[i] = before;
        before += count;
    }
    if (thread() == BLOCK - 1) totals_of(a)[block()] = before;
}

// A thread has a visit, and writes its route. Each block first works out where the experts' routes start.
KERNEL(place_routes, BLOCK) {
    const Routing &r = a.routing;
    int *starts = &shared<int>() + BLOCK / WARP;
    Share experts(r.experts);
    int own = 0;
    for (int e = experts.first; e < experts.end; e++) own += totals_of(a)[e];
    int before = block_sum_before(own);
    for (int e = experts.first; e < experts.end; e++) {
        starts[e] = before;
        before += totals_of(a)[e];
        if (block() == 0) r.ends[e] = before;
    }
    sync_block();
    int index = block() * BLOCK + thread(), token = index / r.top;
    if (token >= live_rows(a)) return;
    Visit &visit = r.visits[index];
    if (visit.expert < 0) return;
    visit.route += starts[visit.expert] + counts_of(a, visit.expert)[token / batch_tokens(a)];
    r.routes[visit.route] = {token, visit.weight, index % r.top == 0};
}
