// Mixing several residual streams, with matrices that each token has of its own.
#pragma once

KERNEL(mix, BLOCK) {
    Item at(a);
    if (!at.live) return;
    int part = at.index / quads(a.group), c = at.index % quads(a.group) * 4, parts = a.out.width / a.group;
    Quad sum = {};
    for (int stream = 0; stream < a.a.width / a.group; stream++) {
        Quad x = load(row_of(a.a, at.row) + stream * a.group + c, a.group - c);
        float weight = row_of(a.b, at.row)[stream * parts + part];
        EACH(i) sum[i] = fmaf(weight, x[i], sum[i]);
    }
    put(a.out, at.row, part * a.group + c, sum, a.group - c);
}

// Divides a row or a column, whose n values lie step apart, by its sum.
DEVICE void balance(float *line, int step, int n, float epsilon) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += line[i * step];
    for (int i = 0; i < n; i++) line[i * step] /= sum + epsilon;
}

// A warp takes a token's matrix, where it lies in Out. A lane has one of its rows, and then a column.
KERNEL(sinkhorn, TEAM * WARP) {
    int row = block() * TEAM + warp(), n = a.group;
    if (row >= live_rows(a)) return;
    float *matrix = row_of(a.out, row);
    for (int line = lane(); line < n; line += WARP) {
        const float *scores = row_of(a.a, row) + line * n;
        float top = -LARGEST, sum = 0;
        for (int i = 0; i < n; i++) top = greater(top, scores[i]);
        for (int i = 0; i < n; i++) sum += expf(scores[i] - top);
        for (int i = 0; i < n; i++) matrix[line * n + i] = expf(scores[i] - top) / sum + a.scalar;
    }
    for (int turn = 0; turn < 2 * a.first - 1; turn++) {
        sync_warp();
        bool columns = turn % 2 == 0;
        for (int line = lane(); line < n; line += WARP) balance(matrix + (columns ? line : line * n), columns ? n : 1, n, a.scalar);
    }
}
