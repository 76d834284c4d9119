// A grouped product: each group of rows is multiplied by the weights of its own expert, and then activated.
//
// A block takes tiles of the output in turn. It goes along a tile's depth in steps, and each step's inputs and
// weights come through a stage of shared memory. They are loaded some steps ahead, even into the next tile.
// Every tile has one shape and sums in one order, so a row's bits do not depend on the other rows.
//
// The multiplying is left to a type of cores, from cores.cuh or hopper.cu. That has
//   TYPE, COLUMNS, STAGES  the operand, the rows of weights in a tile, and the number of stages
//   WARPS                  the number of warps that multiply together
//   publish                which a thread calls after it has filled its part of a stage
//   step                   which begins to add a stage's product to the sums
//   await_earlier_steps    after which only the last step may still read its stage
//   await_sums             after which the sums may be read
#pragma once

constexpr int TILE_ROWS = 128;
constexpr int AHEAD = 2;    // So many steps are being loaded while one is multiplied.
constexpr int CHUNKS = 8;   // A step has so many chunks of 16 bytes from each row.
constexpr int BAND = 8;     // So many tiles of rows take each tile of weights together, while it is in the cache.
constexpr int PREFETCH = 4; // Quantised weights are brought into the cache so many steps early.

// How the weights reach a stage: as they are, widened by runs.cuh, or widened by widen.cuh.
enum Loading { COPIED, BY_RUNS, BY_QUADS };

struct Line {
    Words chunks[CHUNKS];
};

template <int columns> struct Stage {
    Line inputs[TILE_ROWS], weights[columns];
};

// Each of eight lines has its chunks in another order, so that a column of chunks lies in all the banks.
DEVICE const void *chunk_of(const Line *lines, int line, int chunk) { return &lines[line].chunks[chunk ^ (line & 7)]; }

DEVICE bool has_up(const Args &a) { return a.up.depth > 0; }

// The lines of weights come in strips of 16. With an up projection, each odd strip is that of the strip before.
DEVICE bool is_up(const Args &a, int strip) { return has_up(a) && strip % 2 == 1; }
DEVICE int strip_column(const Args &a, int strip) { return 16 * (has_up(a) ? strip >> 1 : strip); }

// Of each eight lines, a thread gets the sums of two. This order makes its four of a strip neighbours in the output.
DEVICE int line_column(const Args &a, u32 line) {
    return strip_column(a, line / 16) + line % 8 / 2 * 4 + line % 16 / 8 * 2 + line % 2;
}

// A tile of the output.
struct OutputTile : RouteTile {
    int column;

    // Past the last tile, this gives one without rows.
    DEVICE OutputTile(const Args &a, u32 index, int strips) : RouteTile{} {
        const Tiling *tiling = a.grouping.tiling;
        u32 columns = strip_column(a, strips), across = (a.out.width + columns - 1) / columns;
        u32 down = tiling ? tiling->tiles : (a.rows + TILE_ROWS - 1) / TILE_ROWS;
        column = 0;
        if (index >= down * across) return;
        u32 band = index / (BAND * across) * BAND, within = index - band * across;
        u32 height = lesser<u32>(BAND, down - band);
        int nth = band + within % height;
        column = within / height * columns;
        RouteTile dense = {0, nth * TILE_ROWS, lesser(TILE_ROWS, a.rows - nth * TILE_ROWS)};
        *(RouteTile *)this = tiling ? ((const RouteTile *)(tiling + 1))[nth] : dense;
    }

    // The scratch of a mixture begins with the first route of its launch.
    DEVICE int first_row(const Args &a) const { return route - (a.grouping.tiling ? a.grouping.tiling->first_route : 0); }
};

// Interleaved weights have both projections in an expert's first part.
DEVICE int part_of(const Args &a, bool up) { return up && a.up.step == 1 ? 1 : a.grouping.part; }

// A thread's share of filling the stages, tile after tile.
template <class Cores> struct Loader {
    static constexpr int COLUMNS = Cores::COLUMNS;
    static constexpr int SIZE = Cores::TYPE == F32 ? 4 : 2; // This is the bytes of a value.
    static constexpr int DEPTH = sizeof(Line) / SIZE;       // This is the values of a step.
    static constexpr int LINES = BLOCK / CHUNKS;            // The block fills so many lines at once.

    const Args &a;
    u32 index;                   // This is the tile's.
    int depth;                   // The next step begins here.
    int rows[TILE_ROWS / LINES]; // These are the thread's rows of the input, or -1.
    int column;                  // This is the output's column for the thread's first line of weights.
    Matrix weights;              // All the thread's lines are in this one.

    DEVICE Loader(const Args &a) : a(a), index(block()) { begin_tile(); }

    DEVICE int loading() const { return a.grouping.loading; }
    DEVICE bool by_runs() const { return Cores::TYPE == BF16 && loading() == BY_RUNS; }
    DEVICE u32 first_line() const { return (u32)thread() / (by_runs() ? DEPTH / RUN : CHUNKS); }

    DEVICE void begin_tile() {
        OutputTile tile(a, index, COLUMNS / 16);
        depth = 0;
        UNROLL for (int i = 0; i < TILE_ROWS / LINES; i++) {
            int row = thread() / CHUNKS + i * LINES;
            if (row >= tile.rows)
                rows[i] = -1;
            else if (a.routing.routes)
                rows[i] = a.routing.routes[tile.route + row].row;
            else
                rows[i] = tile.first_row(a) + row;
        }
        column = tile.rows > 0 ? tile.column + line_column(a, first_line()) : a.out.width;
        bool up = is_up(a, first_line() / 16);
        weights = a.weights;
        if (up) weights = a.up;
        if (!a.grouping.table) return;
        const Expert &expert = a.grouping.table[tile.expert];
        weights.address = expert.weights[part_of(a, up)];
        weights.scales = expert.scales[part_of(a, up)];
        weights.scale_first = expert.scale_first[part_of(a, up)];
    }

    // Starts to fill a stage with the next step, as one batch of copies.
    DEVICE void load(Stage<COLUMNS> &stage) {
        int line = thread() / CHUNKS, chunk = thread() % CHUNKS;
        int offset = depth * SIZE + 16 * chunk;
        int bytes = greater(0, lesser(16, a.a.width * SIZE - offset));
        UNROLL for (int i = 0; i < TILE_ROWS / LINES; i++) {
            const u8 *from = (const u8 *)row_of(a.a, greater(rows[i], 0)) + offset;
            copy_some_async((void *)chunk_of(stage.inputs, line + i * LINES, chunk), from, rows[i] < 0 ? 0 : bytes);
        }
        if (loading() == COPIED)
            copy_weights(stage.weights, offset, bytes);
        else if (by_runs())
            widen_runs(stage.weights);
        else
            widen_quads(stage.weights);
        end_batch();
        depth += DEPTH;
        if (depth < a.a.width) return;
        index += blocks();
        begin_tile();
    }

    DEVICE int stored_row(int output_column) const { return weights.first + output_column * weights.step; }

    DEVICE void copy_weights(Line *lines, int offset, int bytes) {
        int apart = strip_column(a, LINES / 16);
        const u8 *from = weights.address + (u64)stored_row(column) * a.grouping.pitch + offset;
        UNROLL for (int i = 0; i < COLUMNS / LINES; i++) {
            void *to = (void *)chunk_of(lines, thread() / CHUNKS + i * LINES, thread() % CHUNKS);
            copy_some_async(to, from, column + i * apart < a.out.width ? bytes : 0);
            from += (u64)(apart * a.weights.step) * a.grouping.pitch;
        }
    }

    // Two neighbouring threads share a line.
    DEVICE void widen_runs(Line *lines) {
        constexpr int COUNT = 2 * COLUMNS / BLOCK;
        int half = thread() % 2, start = depth + half * RUN, pitch = a.grouping.pitch;
        // Lines past the last column repeat it. Their sums are dropped.
        int stored[COUNT];
        UNROLL for (int i = 0; i < COUNT; i++)
            stored[i] = stored_row(lesser(column + i * strip_column(a, BLOCK / 2 / 16), a.out.width - 1));
        CodeRun runs[COUNT] = {};
        if (start < a.a.width) read_runs(runs, weights, pitch, stored, start);
        int later = (float)(start + PREFETCH * DEPTH) * quick_quotient(pitch, a.a.width);
        if (later < pitch) UNROLL for (int i = 0; i < COUNT; i++) prefetch(weights.address + (u64)stored[i] * pitch + later);
        auto store = [&](auto widen) {
            UNROLL for (int i = 0; i < COUNT; i++)
                EACH(nth) as<Words>(chunk_of(lines, thread() / 2 + i * BLOCK / 2, 4 * half + nth)) = widen(runs[i], nth);
        };
        if (has_float_codes(a.weights.type))
            store(eight_of_run<true>);
        else
            store(eight_of_run<false>);
    }

    DEVICE void widen_quads(Line *lines) {
        constexpr int QUADS = 16 / SIZE / 4; // A chunk has so many.
        ROLLED for (int i = 0; i < COLUMNS / LINES * QUADS; i++) {
            int chunk = thread() % CHUNKS, start = depth + 4 * (QUADS * chunk + i % QUADS);
            int row = column + i / QUADS * strip_column(a, LINES / 16);
            Quad q = {};
            if (row < a.out.width && start < a.a.width) q = stored_values(weights, row, start);
            const u64 *to = (const u64 *)chunk_of(lines, thread() / CHUNKS + i / QUADS * LINES, chunk) + i % QUADS;
            if (Cores::TYPE == F32)
                as<Quad>(to) = q;
            else
                as<u64>(to) = rounded_pair(Cores::TYPE, q[0], q[1]) | (u64)rounded_pair(Cores::TYPE, q[2], q[3]) << 32;
        }
    }
};

// A thread's share of turning a tile's sums into output. It has four columns of each strip, in two rows.
struct Epilogue {
    const Args &a;
    int column;
    u8 *rows[2];            // A row past the tile's last is null.
    const float *biases[2]; // These are the gate's and the up projection's.
    Quad gates[2];          // These wait for the next strip.

    DEVICE Epilogue(const Args &a, const OutputTile &tile) : a(a), column(tile.column + lane() % 4 * 4) {
        UNROLL for (int i = 0; i < 2; i++) {
            int row = 16 * warp() + lane() / 4 + 8 * i;
            rows[i] = row < tile.rows ? (u8 *)row_of(a.out, tile.first_row(a) + row) : nullptr;
            biases[i] = a.grouping.table ? a.grouping.table[tile.expert].biases[part_of(a, i == 1)] : nullptr;
        }
    }

    // Takes the sums of the strip's first eight lines, and of its last.
    DEVICE void finish(int strip, const float (&left)[4], const float (&right)[4], int function, bool paired) {
        bool up = paired && strip % 2 == 1;
        int at = column + 16 * (paired ? strip / 2 : strip);
        Quad x[2] = {{left[0], left[1], right[0], right[1]}, {left[2], left[3], right[2], right[3]}};
        if (const float *bias = up ? biases[1] : biases[0]) {
            EACH(i) {
                float term = bias[(up ? a.up.first : 0) + lesser(at + i, a.out.width - 1) * a.weights.step];
                x[0][i] += term;
                x[1][i] += term;
            }
        }
        UNROLL for (int i = 0; i < 2; i++) {
            if (up)
                x[i] = gated(gates[i], x[i], a.activation);
            else if (function != NONE)
                x[i] = activated(x[i], function, a.activation);
            gates[i] = x[i];
            if (up == paired && rows[i] && at < a.out.width) store(rows[i], at, x[i], function != NONE && a.out.rounded);
        }
    }

    // A row is aligned and padded, so it has room for all four values.
    DEVICE void store(u8 *row, int at, Quad x, bool rounded) const {
        if (!rounded)
            as<Quad>(row + 4 * at) = x;
        else
            as<u64>(row + 2 * at) = rounded_pair(a.out.rounded, x[0], x[1]) | (u64)rounded_pair(a.out.rounded, x[2], x[3]) << 32;
    }
};

// Registers can only be named by constants. So the two usual cases are unrolled, and the rest search for their strip.
template <int eights> DEVICE void finish_tile(const Args &a, const OutputTile &tile, const float (&sums)[eights][4]) {
    Epilogue epilogue(a, tile);
    if (a.variant == NONE) {
        UNROLL for (int s = 0; s < eights / 2; s++) epilogue.finish(s, sums[2 * s], sums[2 * s + 1], NONE, false);
    } else if (a.variant == SILU && has_up(a)) {
        UNROLL for (int s = 0; s < eights / 2; s++) epilogue.finish(s, sums[2 * s], sums[2 * s + 1], SILU, true);
    } else {
        ROLLED for (int strip = 0; strip < eights / 2; strip++) {
            float found[2][4] = {};
            UNROLL for (int n = 0; n < eights; n++) EACH(i) found[n % 2][i] = n / 2 == strip ? sums[n][i] : found[n % 2][i];
            epilogue.finish(strip, found[0], found[1], a.variant, has_up(a));
        }
    }
}

template <class Cores> DEVICE void product(const Args &a) {
    constexpr int COLUMNS = Cores::COLUMNS, STAGES = Cores::STAGES;
    auto &stages = shared<Stage<COLUMNS>[STAGES]>();
    Loader<Cores> loader(a);
    float sums[COLUMNS / 8][4];
    ROLLED for (int i = 0; i < AHEAD; i++) loader.load(stages[i]);
    u32 step = 0;
    for (u32 index = block();; index += blocks()) {
        OutputTile tile(a, index, COLUMNS / 16);
        if (tile.rows == 0) break;
        bool has_rows = warp() / Cores::WARPS * Cores::WARPS * 16 < tile.rows;
        for (int depth = 0; depth < a.a.width; depth += loader.DEPTH, step++) {
            await_batches<AHEAD - 1>();
            Cores::publish();
            // After this, the step's stage is full and no warp still reads the one that is filled next.
            sync_block();
            if (has_rows) Cores::step(sums, stages[step % STAGES], depth == 0);
            loader.load(stages[(step + AHEAD) % STAGES]);
            Cores::await_earlier_steps();
        }
        Cores::await_sums(sums);
        if (has_rows) finish_tile(a, tile, sums);
    }
    await_copies();
}
