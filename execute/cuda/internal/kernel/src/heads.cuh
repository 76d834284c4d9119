// Products in which each head has a matrix of its own. They read the weights as those are stored.
#pragma once

constexpr int SIDE = 32; // A block takes this many tokens and columns of one head, and as many terms at a time.

// A thread has four columns of one token, and adds their terms in order. So no bit depends on the batch.
KERNEL(head_linear, BLOCK) {
    enum { PLAIN, TRANSPOSED };
    // The gaps put the values that a warp reads together in different banks.
    struct alignas(16) Staged {
        float weights[SIDE][SIDE + 4], inputs[SIDE][SIDE + 1];
    };
    static_assert(BLOCK == SIDE * SIDE / 4, "a thread stages four values of each");
    Staged &staged = shared<Staged>();
    int depth = a.a.width / a.heads, width = a.out.width / a.heads, across = (width + SIDE - 1) / SIDE;
    int left = block() % across * SIDE, head = block() / across % a.heads, top = block() / across / a.heads * SIDE;
    if (top >= live_rows(a)) return;
    int r = thread() / (SIDE / 4), c = thread() % (SIDE / 4) * 4;
    bool live = top + r < live_rows(a), transposed = a.variant == TRANSPOSED;
    Quad sum = {};
    for (int term = 0; term < depth; term += SIDE) {
        int row = (transposed ? term : left) + r, column = (transposed ? left : term) + c;
        Quad x = {}, w = {};
        if (live) x = load(row_of(a.a, top + r) + head * depth + term + c, depth - term - c);
        if (row < (transposed ? depth : width) && column < a.weights.depth) w = stored_values(a.weights, head * a.group + row, column);
        EACH(i) {
            staged.inputs[r][c + i] = x[i];
            (transposed ? staged.weights[r][c + i] : staged.weights[c + i][r]) = w[i];
        }
        sync_block();
        for (int t = 0; live && t < SIDE; t++) {
            float input = staged.inputs[r][t];
            w = as<Quad>(&staged.weights[t][c]);
            EACH(i) sum[i] = fmaf(input, w[i], sum[i]);
        }
        sync_block();
    }
    if (live && left + c < width) put(a.out, top + r, head * width + left + c, sum, width - left - c);
}
