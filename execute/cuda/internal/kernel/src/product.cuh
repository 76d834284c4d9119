// A grouped product: each group of rows is multiplied by the weights of its own expert, and then activated.
//
// A block takes tiles of the output in turn. It goes along a tile's depth in steps, and each step's inputs and
// weights come through a stage of shared memory. They are loaded some steps ahead, even into the next tile.
// Every tile has one shape and sums in one order, so a row's bits do not depend on the other rows.
//
// The multiplying is left to a type of cores, from cores.cuh or hopper.cu. That has
//   TYPE, COLUMNS, STAGES  the operand, the rows of weights in a tile, and the number of stages
//   WARPS                  the number of warps in a team, which multiplies together
//   publish                which a thread calls after it has filled its part of a stage
//   step                   which begins to add a stage's product to the sums
//   await_earlier_steps    after which only the last step may still read its stage
//   await_sums             after which the sums may be read
#pragma once

constexpr int AHEAD = 2; // So many steps are being loaded while one is multiplied.

// A thread's share of turning a tile's sums into output. It has four columns of each strip, in two rows.
// Sums 2s and 2s + 1 are those of strip s.
template <int strips> struct Epilogue {
    using Sums = float[2 * strips][4];

    const Args &a;
    int column;
    u8 *rows[2]; // A row past the tile's last is null.

    DEVICE Epilogue(const Args &a, const OutputTile &tile) : a(a), column(tile.column + lane() % 4 * 4) {
        UNROLL for (int i = 0; i < 2; i++) {
            int row = 16 * warp() + lane() / 4 + 8 * i;
            rows[i] = row < tile.rows ? (u8 *)row_of(a.out, tile.row + row) : nullptr;
        }
    }

    DEVICE static Quad quad(const Sums &sums, int strip, int row) {
        const float *left = sums[2 * strip] + 2 * row, *right = sums[2 * strip + 1] + 2 * row;
        return {left[0], left[1], right[0], right[1]};
    }

    DEVICE void add_biases(Sums &sums, const Expert &expert) const {
        const float *gate = expert.biases[part_of(a, false)], *up = expert.biases[part_of(a, true)];
        if (!gate && !up) return;
        UNROLL for (int s = 0; s < strips; s++) {
            const float *bias = is_up(a, s) ? up : gate;
            int first = is_up(a, s) ? a.up.first : 0;
            EACH(i) {
                int at = lesser(column + strip_column(a, s) + i, a.out.width - 1);
                float term = bias ? bias[first + at * a.weights.step] : 0;
                sums[2 * s + i / 2][i % 2] += term;
                sums[2 * s + i / 2][i % 2 + 2] += term;
            }
        }
    }

    // Writes the thread's part of the output's nth 16 columns. A row is aligned and padded, so it has room.
    DEVICE void store(int row, int nth, Quad x, int type) const {
        int at = column + 16 * nth;
        u64 rounded = rounded_pair(type, x[0], x[1]) | (u64)rounded_pair(type, x[2], x[3]) << 32;
        if (!rows[row] || at >= a.out.width) return;
        if (type == F32)
            as<Quad>(rows[row] + 4 * at) = x;
        else
            as<u64>(rows[row] + 2 * at) = rounded;
    }

    DEVICE void store_sums(const Sums &sums) const {
        UNROLL for (int s = 0; s < strips; s++)
            UNROLL for (int row = 0; row < 2; row++) store(row, s, quad(sums, s, row), F32);
    }

    // This is the usual activation, with no branch between its values.
    DEVICE void store_swiglu(const Sums &sums, int type) const {
        UNROLL for (int s = 0; s < strips; s += 2) {
            UNROLL for (int row = 0; row < 2; row++) {
                Quad gate = activated(quad(sums, s, row), SILU, {});
                store(row, s / 2, gated(gate, quad(sums, s + 1, row), {}), type);
            }
        }
    }

    // Registers can only be named by constants. So each turn takes the first strip or two, and moves the others up.
    DEVICE void store_activated(Sums &sums) const {
        ROLLED for (int s = 0; s < strips; s += has_up(a) ? 2 : 1) {
            UNROLL for (int row = 0; row < 2; row++) {
                Quad x = activated(quad(sums, 0, row), a.variant, a.activation);
                if (has_up(a)) x = gated(x, quad(sums, 1, row), a.activation);
                store(row, strip_column(a, s) / 16, x, a.out.rounded);
            }
            UNROLL for (int n = 0; n < 2 * strips - 2; n++)
                EACH(i) sums[n][i] = has_up(a) && n + 4 < 2 * strips ? sums[n + 4][i] : sums[n + 2][i];
        }
    }
};

template <class Cores>
DEVICE void finish_tile(const Args &a, const OutputTile &tile, float (&sums)[Cores::COLUMNS / 8][4]) {
    Epilogue<Cores::COLUMNS / 16> epilogue(a, tile);
    if (a.grouping.table) epilogue.add_biases(sums, a.grouping.table[tile.expert]);
    const Activation &options = a.activation;
    bool plain = options.slope == 0 && options.shift == 0 && options.limit == 0;
    if (a.variant == NONE)
        epilogue.store_sums(sums);
    else if (a.variant == SILU && has_up(a) && plain && a.out.rounded == Cores::TYPE)
        epilogue.store_swiglu(sums, Cores::TYPE);
    else
        epilogue.store_activated(sums);
}

template <class Cores> DEVICE void product(const Args &a) {
    constexpr int COLUMNS = Cores::COLUMNS, STAGES = Cores::STAGES;
    auto &stages = shared<Stage<COLUMNS>[STAGES]>();
    // The shuffle shows the compiler that a whole warp has one number.
    int team = shuffle(warp() / Cores::WARPS, 0);
    Loader<Cores::TYPE, COLUMNS> loader(a);
    // A warp can do nothing else while it multiplies. So half of the warps load first, and the two halves take turns.
    bool loads_first = team * Cores::WARPS >= BLOCK / WARP / 2;
    float sums[COLUMNS / 8][4];
    ROLLED for (int i = 0; i < AHEAD; i++) {
        StoredRun runs[loader.RUNS];
        loader.read(runs);
        loader.load(stages[i], runs);
    }
    u32 step = 0;
    for (u32 index = block();; index += blocks()) {
        OutputTile tile(a, index, COLUMNS / 16);
        if (tile.rows == 0) break;
        bool has_rows = team * Cores::WARPS * 16 < tile.rows;
        for (int depth = 0; depth < a.a.width; depth += loader.DEPTH, step++) {
            await_batches<AHEAD - 1>();
            Cores::publish();
            // After this, the step's stage is full and no warp still reads the one that is filled next.
            sync_block();
            StoredRun runs[loader.RUNS];
            loader.read(runs);
            if (has_rows && !loads_first) Cores::step(sums, stages[step % STAGES], team, depth == 0);
            loader.load(stages[(step + AHEAD) % STAGES], runs);
            if (has_rows && loads_first) Cores::step(sums, stages[step % STAGES], team, depth == 0);
            Cores::await_earlier_steps();
        }
        Cores::await_sums(sums);
        if (has_rows) finish_tile<Cores>(a, tile, sums);
    }
    await_copies();
}
