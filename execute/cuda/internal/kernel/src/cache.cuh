// The paged KV cache: turning keys, writing them, and dividing attention over it into tiles.
#pragma once

// Where one head's key and value lie, for one position. A latent key is its own value.
template <class T> struct Entry {
    T *key, *value;

    // A page has each head's keys as [PAGE][dim], and then its values as [PAGE][pad(dim)]. A latent one has only
    // padded rows of keys. On the CPU a key is a column, but then storing one would touch all of its page.
    DEVICE Entry(const Cache &c, int page, int head, u32 position) {
        int slot = position % PAGE;
        if (c.latent) {
            key = value = (T *)c.address + ((u64)page * greater(1, PAGE / c.every) + slot / c.every) * pad(c.dim);
            return;
        }
        T *keys = (T *)c.address + ((u64)page * c.heads + head) * (PAGE * (c.dim + pad(c.dim)));
        key = keys + slot * c.dim;
        value = keys + c.dim * PAGE + slot * pad(c.dim);
    }
};

// Stores four values of a row's key and of its value, from the one at d on, or as many as the head has.
//
// Attention weighs the values that a token must not see by zero, which would not hide an infinite one. So such a
// value is stored as 0, and its key as NaN: that spoils exactly the tokens that do see it. An infinite key becomes
// NaN too, since it could otherwise pass for a position of no weight.
DEVICE void remember(const Args &a, int row, int head, int d, Quad key, const Tensor &values) {
    const Cache &c = a.cache;
    Token t = token_of(a, row);
    if ((t.position + 1) % c.every != 0) return;
    int n = c.dim - d, page = c.windowed ? t.window_page : t.page;
    Quad value = c.latent ? key : load(row_of(values, row) + head * c.dim + d, n);
    float infinite = c.type == F16 ? 65520 : INFINITY; // once rounded
    EACH(i) if (!(fabsf(value[i]) < infinite && fabsf(key[i]) < infinite)) {
        key[i] = NAN;
        value[i] = c.latent ? NAN : 0;
    }
    if (c.type == F16) {
        Entry<u16> to(c, page, head, t.position);
        u64 keys = to_halves(key[0], key[1]) | (u64)to_halves(key[2], key[3]) << 32;
        if (c.dim % 4 == 0)
            as<u64>(to.key + d) = keys;
        else
            EACH(i) if (i < n) to.key[d + i] = keys >> 16 * i;
        as<u64>(to.value + d) = to_halves(value[0], value[1]) | (u64)to_halves(value[2], value[3]) << 32;
    } else {
        Entry<float> to(c, page, head, t.position);
        EACH(i) if (i < n) to.key[d + i] = key[i];
        as<Quad>(to.value + d) = value;
    }
}

KERNEL(store, BLOCK) {
    Item at(a);
    if (!at.live) return;
    int dim = a.cache.dim, head = at.index / quads(dim), d = at.index % quads(dim) * 4;
    remember(a, at.row, head, d, load(row_of(a.a, at.row) + head * dim + d, dim - d), a.b);
}

// In each head, the first items turn four pairs each, and the others copy the rest.
// If there is a cache, the results also go there as keys, with the values C.
KERNEL(rope, BLOCK) {
    Item at(a);
    if (!at.live) return;
    int half = a.b.width / 2, turning = quads(half), items = turning + quads(a.group - 2 * half);
    int head = at.index / items, item = at.index % items;
    const float *from = row_of(a.a, at.row) + head * a.group, *turn = row_of(a.b, at.row);
    auto give = [&](int d, Quad x, int n) {
        put(a.out, at.row, head * a.group + d, x, n);
        if (a.cache.address) remember(a, at.row, head, d, x, a.c);
    };
    if (item >= turning) {
        int d = 2 * half + 4 * (item - turning);
        return give(d, load(from + d, a.group - d), a.group - d);
    }
    int d = 4 * item, n = half - d;
    Quad x = load(from + d, n), y = load(from + half + d, n), low, high;
    Quad cosine = load(turn + d, n), sine = load(turn + half + d, n);
    EACH(i) low[i] = x[i] * cosine[i] - y[i] * sine[i];
    EACH(i) high[i] = y[i] * cosine[i] + x[i] * sine[i];
    give(d, low, n);
    give(half + d, high, n);
}

constexpr int TILE = 64; // queries, and the most tokens in a Piece
constexpr float LOG2_E = 1.44269504f;

// The queries that a block takes together. They are of one piece and one head of the
// cache, and run through a token's heads before the next token's. A decoding token
// is a piece like any other, so it gets the same arithmetic as it would in a prompt.
struct Tile {
    const Args &a;
    Piece piece;
    int head, first, queries; // there may be none

    DEVICE static u32 count(const Args &a) { return a.table->pieces * a.cache.heads * a.group; }

    // Each piece's first tile comes before any second one, since most have no other.
    DEVICE Tile(const Args &a, u32 index) : a(a) {
        u32 pieces = a.table->pieces;
        piece = listed<Piece>(a, a.table->pieces_at)[index % pieces];
        head = index / pieces % a.cache.heads, first = index / pieces / a.cache.heads * TILE;
        queries = piece.row < live_rows(a) ? lesser(TILE, piece.count * a.group - first) : 0;
    }

    // A query past the last counts as that one.
    DEVICE int token(int q) const { return (first + lesser(q, queries - 1)) / a.group; }
    DEVICE int row(int q) const { return piece.row + token(q); }
    DEVICE int query_head(int q) const { return head * a.group + (first + q) % a.group; }
    // A query sees the positions from begin up to end. The pages before the first query's may have been given back.
    DEVICE int begin(const Cache &c, int q) const { return c.window ? greater(0, piece.position + token(q) + 1 - c.window) : 0; }
    DEVICE int end(const Cache &c, int q) const {
        if (c.causal) return piece.position + token(q) + 1;
        return c.window ? lesser(piece.position + token(q) + c.window, piece.length) : piece.length;
    }

    template <class T> DEVICE Entry<T> entry(const Cache &c, u32 position) const {
        return Entry<T>(c, listed<int>(a, c.windowed ? piece.window_pages_at : piece.pages_at)[position / PAGE], head, position);
    }
};

// One query's softmax so far, in powers of two. A block of positions that it does
// not see changes no bit, so it does not matter which blocks its neighbours need.
struct Softmax {
    float top = -LARGEST, sum = 0; // the sum is this lane's part

    // Takes in a head's sink, if there are any. Of the lanes that share the sum, one must count it.
    DEVICE void start(const float *sinks, int head, bool counts) {
        if (!sinks) return;
        raise(sinks[head] * LOG2_E);
        if (counts) weigh(sinks[head] * LOG2_E);
    }

    // Takes in the largest score of a block, and returns the factor for earlier weights.
    DEVICE float raise(float score) {
        float before = top;
        top = greater(top, score);
        float factor = two_to(before - top);
        sum *= factor;
        return factor;
    }

    DEVICE float weigh(float score) {
        float weight = two_to(score - top);
        sum += weight;
        return weight;
    }
};

// Adding zero drops the sign of a zero, which an unseen block could change.
DEVICE float weighted_mean(float total, float inverse) { return fmaf(total, inverse, 0); }
