// The kernels of a mixture of experts.
#pragma once

// Copies words, whatever their type.
KERNEL(gather, BLOCK) {
    Item at(a);
    if (!at.live) return;
    int row = ((const Route *)a.data)[at.row].row, column = 4 * at.index;
    put(a.out, at.row, column, load(row_of(a.a, row) + column, a.out.width - column));
}

// A token visits an expert once, so no two routes of a launch share a row.
KERNEL(scatter, BLOCK) {
    Item at(a);
    if (!at.live) return;
    Route route = ((const Route *)a.data)[at.row];
    Quad x = load(a.a, at.row, 4 * at.index), sum = {};
    if (!route.first) sum = load(a.out, route.row, 4 * at.index);
    EACH(i) sum[i] += x[i] * route.weight;
    put(a.out, route.row, 4 * at.index, sum);
}
