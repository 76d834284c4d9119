// What a kernel is told. Each structure has a twin in Go: in args.go, table.go or package device.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr int WARP = 32;
constexpr int PAGE = 16; // positions

struct Tensor {
    u8 *address;
    int width;
    int stride;  // in 32-bit words
    int rounded; // is the type: F32, which is 0, F16 or BF16
};

enum Stored { F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K, Q4_1, Q5_1, Q2_K, Q3_K, IQ4_NL, IQ4_XS, MXFP4, FP8, FP4, INT4, E8M0, IQ3_S };
enum Cover { ALL_ROWS, TOKEN_ROWS, DRAW_ROWS };

struct Matrix {
    const u8 *address, *scales;
    const u16 *grid; // is IQ3_S's
    int type, depth;
    int first, step; // a kernel's row r is the stored row first + r × step
    int scale_type, scale_rows, scale_columns, scale_first;
};

struct Activation {
    float slope, shift, limit;
    int bias_step; // is 2 if the two biases are interleaved
};

struct Cache {
    u8 *address;
    int type, heads;
    int dim, width; // of a key, and of a value
    int latent, every, causal, window;
    int windowed; // its pages are a span's WindowPages
};

struct State {
    float *address;
    int heads, rows, columns;
};

// The start of a wave's table. Here and below, a place (..._at) counts 64-bit words from it.
struct Header {
    int tokens, draws, pieces, runs;
    u32 tokens_at, draws_at, pieces_at, runs_at;
};

struct Token {
    int position, page, window_page;
    int second; // it is in the second text of a pair
};

// Up to 64 consecutive tokens of a span.
struct Piece {
    int row, count, position;
    int length; // of the sequence
    u32 pages_at, window_pages_at;
};

struct Run {
    int position;
    int early_row, early_count, late_row, late_count;
    int from, to; // slots
};

struct Draw {
    u64 seed, row, position;
    float temperature, top_p, min_p;
    int likeliest; // so many of the likeliest tokens are listed after the probes
    int top_k;
    int room; // for candidates; a smaller vocabulary needs only its own size
    int forced, target;
    u32 mask_at, probes_at; // mask_at is 0 if any token may be chosen
    int mask_words, probes;
    int others_row, others_count;
    u32 adjustments_at;
    int adjustments;
};

struct Adjustment {
    int token;
    float bias, penalty, offset;
    float original; // the one thing in a table that a kernel writes
};

struct Route {
    int row;
    float weight;
    bool first;
};

struct Visit {
    int expert; // is -1 in a place that a repeated choice has left empty
    float weight;
    int route;
};

struct Routing {
    Visit *visits;
    Route *routes;
    int *ends;
    int experts, top;
    int softmax, normalize;
    int groups, top_groups;
    int ranks_at, chosen_at, scales_at;
};

// An entry of a table of experts. Each list has the gate, the up projection and the down projection.
struct Expert {
    const u8 *weights[3], *scales[3];
    const float *biases[3];
    int scale_first[3];
    int number;
};

// Up to TILE_ROWS consecutive routes, which lead to one expert of a table.
struct RouteTile {
    int expert, route;
    int row, rows; // of the scratch, which begins with the first route of its launch
};

// The start of a mixture's workspace. The list of tiles follows it.
struct Tiling {
    int tiles;
    int first_route, end_route;
};

// What a product is told besides its matrices. Without a table it has one group, of all the rows.
struct Grouping {
    const Expert *table;
    Tiling *tiling;
    int experts;
    int part;    // of an expert: 0 for the gate with the up projection, and 2 for the down projection
    int loading; // is a Loading
    int pitch;   // bytes between two stored rows of the weights
};

struct Choice {
    int token;
    float logprob, logit, max, best;
    double sum, heated;
    float floor;
    int kept;
};

struct alignas(8) Candidate {
    int token;
    float logit;
};

struct Block {
    long long body, length, size, width, from, count, to;
};

struct Args {
    Tensor out, a, b, c, d, e;
    Matrix weights, up;
    Routing routing;
    Grouping grouping;
    Cache cache, summaries;
    State state;
    Activation activation;
    const float *vectors[2];
    const Header *table;
    u8 *data; // choices, or the counts of a routing
    u8 *candidates;
    int rows, cover;
    int items;   // threads for each row
    int variant; // the kernel's function
    int group;   // values that go together; in attention, query heads for each head of the cache
    float scalar;
    int heads; // that each have a matrix
    int first, vocabulary;
    int room; // candidates for each row, or the values in the first vector
};
