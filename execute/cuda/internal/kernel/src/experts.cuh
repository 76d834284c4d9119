// What comes before and after the two products of a mixture's experts.
#pragma once

DEVICE int routes_start(const Routing &r, int expert) { return expert > 0 ? r.ends[expert - 1] : 0; }

// One block cuts the routes of the table's experts into tiles.
KERNEL(list_tiles, BLOCK) {
    const Routing &r = a.routing;
    const Grouping &g = a.grouping;
    Share experts(g.experts);
    int own = 0;
    for (int e = experts.first; e < experts.end; e++) {
        int number = g.table[e].number;
        own += (r.ends[number] - routes_start(r, number) + TILE_ROWS - 1) / TILE_ROWS;
    }
    int listed = block_sum_before(own);
    int first_route = routes_start(r, g.table[0].number);
    RouteTile *tiles = (RouteTile *)(g.tiling + 1);
    for (int e = experts.first; e < experts.end; e++) {
        int number = g.table[e].number, end = r.ends[number];
        for (int route = routes_start(r, number); route < end; route += TILE_ROWS)
            tiles[listed++] = {e, route, route - first_route, lesser(TILE_ROWS, end - route)};
    }
    if (thread() == BLOCK - 1) *g.tiling = {listed, first_route, r.ends[g.table[g.experts - 1].number]};
}

// Adds a token's results to its row, in the order of their experts. Each addition rounds to float32, so it
// is all the same how the experts are divided among launches.
KERNEL(combine, BLOCK) {
    Item at(a);
    if (!at.live) return;
    const Visit *visits = a.routing.visits + (u64)at.row * a.routing.top;
    int first = a.grouping.tiling->first_route, end = a.grouping.tiling->end_route;
    Quad &out = as<Quad>(row_of(a.out, at.row) + 4 * at.index);
    Quad sum = {};
    bool begun = false;
    for (int i = 0; i < a.routing.top; i++) {
        Visit visit = visits[i];
        if (visit.route < first || visit.route >= end) continue;
        Quad x = as<Quad>(row_of(a.d, visit.route - first) + 4 * at.index);
        if (!begun && i > 0) sum = out;
        EACH(c) sum[c] += x[c] * visit.weight;
        begun = true;
    }
    if (begun) out = sum;
}
