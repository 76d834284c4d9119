// How a product multiplies on any card. product.cuh says what such a type must have.
#pragma once

// Cores whose step is done when it returns. Each warp has 16 rows.
template <int type> struct WarpCores {
    static constexpr int TYPE = type, COLUMNS = 128, STAGES = AHEAD + 1, WARPS = 1;
    using Sums = float[COLUMNS / 8][4];

    DEVICE static void publish() {}
    DEVICE static void await_earlier_steps() {}
    DEVICE static void await_sums(Sums &) {}

    DEVICE static void step(Sums &sums, const Stage<COLUMNS> &stage, int team, bool first) {
        if (first) UNROLL for (int n = 0; n < COLUMNS / 8; n++) EACH(i) sums[n][i] = 0;
        if constexpr (type == F32)
            step_plainly(sums, stage, team);
        else
            step_on_tensor_cores(sums, stage, team);
    }

    DEVICE static void step_on_tensor_cores(Sums &sums, const Stage<COLUMNS> &stage, int team) {
        EACH(k) {
            u32 inputs[4];
            load_matrices<false>(inputs, chunk_of(stage.inputs, 16 * team + lane() % 16, 2 * k + lane() / 16));
            UNROLL for (int n = 0; n < COLUMNS / 8; n += 2) {
                u32 weights[4];
                int line = 8 * (n + lane() / 16) + lane() % 8;
                load_matrices<false>(weights, chunk_of(stage.weights, line, 2 * k + lane() / 8 % 2));
                UNROLL for (int i = 0; i < 2; i++) {
                    if (type == BF16)
                        multiply_bfloats(sums[n + i], inputs, weights[2 * i], weights[2 * i + 1]);
                    else
                        multiply(sums[n + i], inputs, weights[2 * i], weights[2 * i + 1]);
                }
            }
        }
    }

    // A thread keeps the sums that the tensor cores would give it.
    DEVICE static void step_plainly(Sums &sums, const Stage<COLUMNS> &stage, int team) {
        ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
            Quad upper = as<Quad>(chunk_of(stage.inputs, 16 * team + lane() / 4, chunk));
            Quad lower = as<Quad>(chunk_of(stage.inputs, 16 * team + lane() / 4 + 8, chunk));
            UNROLL for (int n = 0; n < COLUMNS / 8; n++) {
                UNROLL for (int i = 0; i < 2; i++) {
                    Quad weights = as<Quad>(chunk_of(stage.weights, 8 * n + lane() % 4 * 2 + i, chunk));
                    EACH(k) sums[n][i] = fmaf(upper[k], weights[k], sums[n][i]);
                    EACH(k) sums[n][2 + i] = fmaf(lower[k], weights[k], sums[n][2 + i]);
                }
            }
        }
    }
};

KERNEL(product_f32, BLOCK) { product<WarpCores<F32>>(a); }
KERNEL(product_bf16, BLOCK) { product<WarpCores<BF16>>(a); }
KERNEL(product_f16, BLOCK) { product<WarpCores<F16>>(a); }
