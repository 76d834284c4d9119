// What a kernel is told. Each structure has a twin in Go: in step.go, table.go or package device.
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
    int rounded; // it is bf16, and not float32
};

enum Stored { F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K };
enum Cover { ALL_ROWS, TOKEN_ROWS, DRAW_ROWS };

// The start of a wave's table. Here and below, a place (..._at) counts 64-bit words from it.
struct Header {
    int tokens, draws, pieces;
    u32 tokens_at, draws_at, pieces_at;
};

struct Token {
    int position, page;
    int second; // it is in the second text of a pair
};

// Up to 64 consecutive tokens of a span.
struct Piece {
    int row, count, position;
    int length; // of the sequence
    u32 pages_at;
};

struct Draw {
    u64 seed, row, position;
    float temperature, top_p;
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
    Tensor out, a, b;
    const float *vectors[2];
    const Header *table;
    u8 *data; // weights, a cache, routes or choices
    u8 *candidates;
    int rows, cover;
    int items;   // threads for each row
    int variant; // the kernel's function, or the stored type of data
    int group;   // values that go together; in attention, query heads for each head of the cache
    float scalar;
    int heads, dim, causal, window; // of a cache
    int first, vocabulary;
    int room; // candidates for each row, or the rows of a table of segments
};
