// The tiles of a grouped product, and how their inputs and weights reach shared memory. See product.cuh.
#pragma once

constexpr int TILE_ROWS = 128;
constexpr int CHUNKS = 8; // A step has so many chunks of 16 bytes from each row.
constexpr int BAND = 8;   // So many tiles of rows take each tile of weights together, while it is in the cache.

// How the weights reach a stage: as they are, widened by runs.cuh, or widened by widen.cuh.
enum Loading { COPIED, BY_RUNS, BY_QUADS };

// A step's part of a row.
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

// Interleaved weights have both projections in an expert's first part.
DEVICE int part_of(const Args &a, bool up) { return up && a.up.step == 1 ? 1 : a.grouping.part; }

// A tile of the output. Past the last one, it has no rows.
struct OutputTile : RouteTile {
    int column = 0;

    DEVICE OutputTile(const Args &a, u32 index, int strips) : RouteTile{} {
        const Tiling *tiling = a.grouping.tiling;
        u32 columns = strip_column(a, strips), across = (a.out.width + columns - 1) >> highest_bit(columns);
        u32 down = tiling ? tiling->tiles : (a.rows + TILE_ROWS - 1) / TILE_ROWS;
        if (index >= down * across) return;
        u32 band = index / (BAND * across) * BAND, within = index - band * across;
        u32 height = lesser<u32>(BAND, down - band);
        int nth = band + within % height;
        column = within / height * columns;
        RouteTile dense = {0, 0, nth * TILE_ROWS, lesser(TILE_ROWS, a.rows - nth * TILE_ROWS)};
        *(RouteTile *)this = tiling ? ((const RouteTile *)(tiling + 1))[nth] : dense;
    }
};

// A thread's share of filling the stages, step after step and tile after tile. It need not fill the lines past
// a tile's last row or column, since nothing reads their sums.
template <int type, int columns> struct Loader {
    static constexpr int SIZE = type == F32 ? 4 : 2;  // This is the bytes of a value.
    static constexpr int DEPTH = sizeof(Line) / SIZE; // This is the values of a step.
    static constexpr int LINES = BLOCK / CHUNKS;      // The block copies so many lines at once.
    static constexpr int RUNS = 2 * columns / BLOCK;  // A thread widens so many runs. Two neighbours share a line.

    const Args &a;
    u32 index;                           // This is the tile's.
    int depth;                           // The next step begins here.
    const u8 *inputs[TILE_ROWS / LINES]; // These are the thread's rows of the input.
    int input_count;                     // So many of those are in the tile.
    int expert;                          // This is the tile's place in the table.
    int column;                          // This is the output's column for the thread's first line of weights.
    int weight_count;                    // So many of its lines are in the tile, if they are copied.
    const u8 *weights[RUNS];             // These are the rows of its runs. The first is also that of its copies.
    const u8 *scales[RUNS];

    DEVICE Loader(const Args &a) : a(a), index(block()) { begin_tile(); }

    DEVICE static u32 own_line() { return (u32)thread() / CHUNKS; }
    DEVICE static u32 own_chunk() { return (u32)thread() % CHUNKS; }
    DEVICE int loading() const { return a.grouping.loading; }
    DEVICE bool by_runs() const { return type == BF16 && loading() == BY_RUNS; }
    DEVICE u32 first_line() const { return by_runs() ? (u32)thread() / 2 : own_line(); }
    DEVICE u32 run_start() const { return depth + (u32)thread() % 2 * RUN; }

    // All the thread's lines of weights are in this matrix.
    DEVICE Matrix matrix() const {
        bool up = is_up(a, first_line() / 16);
        Matrix m = a.weights;
        if (up) m = a.up;
        if (!a.grouping.table) return m;
        const Expert &entry = a.grouping.table[expert];
        m.address = entry.weights[part_of(a, up)];
        m.scales = entry.scales[part_of(a, up)];
        m.scale_first = entry.scale_first[part_of(a, up)];
        return m;
    }

    DEVICE void begin_tile() {
        OutputTile tile(a, index, columns / 16);
        depth = 0;
        input_count = (tile.rows + LINES - 1 - own_line()) / LINES;
        UNROLL for (int i = 0; i < TILE_ROWS / LINES; i++) {
            int line = own_line() + i * LINES, row = tile.row + line;
            if (a.routing.routes && i < input_count) row = a.routing.routes[tile.route + line].row;
            inputs[i] = (const u8 *)row_of(a.a, row);
        }
        expert = tile.expert;
        column = tile.rows > 0 ? tile.column + line_column(a, first_line()) : a.out.width;
        int apart = strip_column(a, LINES / 16);
        weight_count = (a.out.width - column + apart - 1) >> highest_bit(apart);
        Matrix m = matrix();
        UNROLL for (int i = 0; i < RUNS; i++) {
            // A run past the last column repeats it.
            int row = m.first + m.step * lesser(column + i * strip_column(a, BLOCK / 2 / 16), a.out.width - 1);
            weights[i] = m.address + (u64)row * a.grouping.pitch;
            scales[i] = by_runs() && m.scale_columns > 0 ? scales_of(m, row) : nullptr;
        }
    }

    // Starts to read the next step's runs, if the weights are loaded that way. A run past the end of
    // its row repeats the last, and is widened to zeros.
    DEVICE void read(StoredRun (&runs)[RUNS]) {
        if (by_runs()) read_runs(runs, a.weights, weights, scales, lesser<u32>(run_start(), a.a.width - RUN));
    }

    // Starts to fill a stage with the next step, as one batch of copies. It comes after `read`.
    DEVICE void load(Stage<columns> &stage, const StoredRun (&runs)[RUNS]) {
        int offset = depth * SIZE + 16 * own_chunk();
        // A copy of a constant size takes far fewer instructions. Only a tile's last step may need zeros.
        if (depth + DEPTH <= a.a.width)
            copy(stage, offset, 16);
        else
            copy(stage, offset, greater(0, lesser(16, a.a.width * SIZE - offset)));
        if (by_runs())
            widen_runs(stage.weights, runs);
        else if (loading() == BY_QUADS)
            widen_quads(stage.weights);
        end_batch();
        depth += DEPTH;
        if (depth < a.a.width) return;
        index += blocks();
        begin_tile();
    }

    // Copies so many bytes from each of the thread's rows.
    DEVICE void copy(Stage<columns> &stage, u32 offset, int bytes) const {
        Line *to = (Line *)chunk_of(stage.inputs, own_line(), own_chunk());
        UNROLL for (int i = 0; i < TILE_ROWS / LINES; i++)
            if (i < input_count) copy_some_async(to + i * LINES, inputs[i] + offset, bytes);
        if (loading() != COPIED) return;
        u32 apart = strip_column(a, LINES / 16) * a.weights.step * a.grouping.pitch;
        const u8 *from = weights[0] + offset;
        UNROLL for (int i = 0; i < columns / LINES; i++) {
            if (i < weight_count) copy_some_async(to + TILE_ROWS + i * LINES, from, bytes);
            from += apart;
        }
    }

    DEVICE void widen_runs(Line *lines, const StoredRun (&stored)[RUNS]) const {
        UnpackedRun runs[RUNS];
        unpack_runs(runs, stored, a.weights, run_start());
        if (run_start() >= a.a.width) UNROLL for (int i = 0; i < RUNS; i++) runs[i].share(0, 0);
        auto store = [&](auto widen) {
            UNROLL for (int i = 0; i < RUNS; i++) {
                int line = (u32)thread() / 2 + i * BLOCK / 2, first = (u32)thread() % 2 * 4;
                EACH(nth) as<Words>(chunk_of(lines, line, first + nth)) = widen(runs[i], nth);
            }
        };
        if (has_float_codes(a.weights.type))
            store(eight_of_run<true>);
        else
            store(eight_of_run<false>);
    }

    DEVICE void widen_quads(Line *lines) const {
        constexpr int QUADS = 16 / SIZE / 4; // A chunk has so many.
        Matrix m = matrix();
        ROLLED for (int i = 0; i < weight_count * QUADS && i < columns / LINES * QUADS; i++) {
            int start = depth + 4 * (QUADS * own_chunk() + i % QUADS);
            Quad q = {};
            if (start < a.a.width) q = stored_values(m, column + i / QUADS * strip_column(a, LINES / 16), start);
            const u64 *to = (const u64 *)chunk_of(lines, own_line() + i / QUADS * LINES, own_chunk()) + i % QUADS;
            if (type == F32)
                as<Quad>(to) = q;
            else
                as<u64>(to) = rounded_pair(type, q[0], q[1]) | (u64)rounded_pair(type, q[2], q[3]) << 32;
        }
    }
};
