// Runs a grid on one of the host's threads, with a fibre for each thread of a block.
//
// A lane runs until it needs its warp, and a warp until it needs its block, so threads
// drift as far apart as a GPU may let them. Their order turns round from block to block.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstring>

// For code whose own use of memory is of no interest to watch.h.
#define UNWATCHED __attribute__((no_sanitize_thread))
// For code that other fibres run in the middle of: no caller may count on the registers that it leaves alone.
#define SWITCHING UNWATCHED __attribute__((noipa))

namespace grid {
namespace {

constexpr int MOST_THREADS = 256, MOST_COPIES = 48;
constexpr unsigned MOST_SHARED = 227 << 10;

struct Kernel {
    static inline const Kernel *last;
    const char *name;
    void (*body)(const Args);
    unsigned most_threads;
    const Kernel *previous;

    Kernel(const char *name, void (*body)(const Args), unsigned most_threads) : name(name), body(body), most_threads(most_threads), previous(last) { last = this; }
};

// An instruction that a whole warp takes part in. It gets each lane's operands.
using Collective = void (*)(void *const *operands);

struct Fibre {
    enum { AT_COLLECTIVE, AT_BARRIER, DONE } state;
    Collective collective;
    bool started;
    void *resume[5];
    int copying; // asynchronous copies that it has not waited for
    int batches; // of copies that it has ended
    bool unpublished; // it has waited for copies since it last published shared memory
    struct {
        void *to;
        const void *from;
        int bytes, batch;
    } copies[MOST_COPIES];
    char stack[32 << 10];
};

struct {
    const Kernel *kernel;
    Args args;
    unsigned block, blocks, shared_size;
    int thread, threads;
    bool in_kernel, backwards;
    unsigned barriers, warp_barriers[MOST_THREADS / WARP]; // that have been passed
    const char *fault;
    void *scheduler[5], *operands[MOST_THREADS];
    Fibre fibres[MOST_THREADS];
} now;

alignas(1024) u8 shared_bytes[MOST_SHARED];

// swapcontext would make a system call each time, so it only starts a fibre.
[[noreturn]] SWITCHING void jump(void **to) { __builtin_longjmp(to, 1); }

SWITCHING void pause(decltype(Fibre::state) state) {
    Fibre &f = now.fibres[now.thread];
    f.state = state, now.in_kernel = false;
    if (!__builtin_setjmp(f.resume)) jump(now.scheduler);
    now.in_kernel = true;
}

// Ends the launch, from inside a kernel.
[[noreturn]] UNWATCHED void fail(const char *why) {
    now.fault = why, now.in_kernel = false;
    jump(now.scheduler);
}

UNWATCHED void join(Collective collective, void *operands) {
    now.fibres[now.thread].collective = collective, now.operands[now.thread] = operands;
    pause(Fibre::AT_COLLECTIVE);
}

UNWATCHED void serve() {
    for (now.in_kernel = true;; pause(Fibre::DONE)) {
        now.kernel->body(now.args);
        if (now.fibres[now.thread].copying) fail("a thread ended before its asynchronous copies");
    }
}

SWITCHING void start(Fibre &f) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {f.stack, 0, sizeof f.stack};
    makecontext(&context, serve, 0);
    f.started = true, f.copying = 0;
    setcontext(&context);
}

SWITCHING void resume(int thread) {
    Fibre &f = now.fibres[now.thread = thread];
    if (__builtin_setjmp(now.scheduler)) return;
    if (f.started) jump(f.resume);
    start(f);
}

UNWATCHED int in_turn(int i, int count) { return now.backwards ? count - 1 - i : i; }

// Runs a warp until its block's barrier or its end.
UNWATCHED void run_warp(int first) {
    for (Fibre *lanes = now.fibres + first;; lanes->collective(now.operands + first)) {
        for (int i = 0; i < WARP && !now.fault; i++) resume(first + in_turn(i, WARP));
        for (int i = 1; i < WARP && !now.fault; i++)
            if (lanes[i].state != lanes->state || (lanes->state == Fibre::AT_COLLECTIVE && lanes[i].collective != lanes->collective))
                now.fault = "only some lanes of a warp reached a barrier, a shuffle or a matrix instruction";
        if (now.fault || lanes->state != Fibre::AT_COLLECTIVE) return;
    }
}

UNWATCHED void run_block() {
    memset(shared_bytes, 0xff, now.shared_size); // NaN, in every type
    now.backwards = !now.backwards;
    do {
        now.barriers++;
        for (int w = 0; w < now.threads / WARP && !now.fault; w++) run_warp(in_turn(w, now.threads / WARP) * WARP);
        for (int t = WARP; t < now.threads && !now.fault; t += WARP)
            if (now.fibres[t].state != now.fibres->state) now.fault = "only some warps of a block reached a barrier";
    } while (!now.fault && now.fibres->state != Fibre::DONE);
}

UNWATCHED const char *run(const Kernel &kernel, const Args &args, unsigned blocks, int threads, unsigned shared) {
    now.kernel = &kernel, now.args = args, now.blocks = blocks, now.threads = threads, now.shared_size = shared, now.fault = nullptr;
    for (now.block = 0; now.block < blocks && !now.fault; now.block++) run_block();
    if (now.fault)
        for (Fibre &f : now.fibres) f.started = false;
    return now.fault;
}

} // namespace
} // namespace grid
