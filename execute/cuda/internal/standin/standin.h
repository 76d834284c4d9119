// A stand-in for libcuda and libcublasLt, for tests where there is no GPU. It is compiled
// against NVIDIA's headers, and runs the kernels' own source on the processor.
//
// It is stricter than the real ones. Whatever their documentation forbids, or leaves
// undefined, ends the process with a message. New memory is full of NaN, and queued work
// runs as late as it may, so that work which nothing waits for is never done.
//
// The variable STANDIN_FAULT names one thing that is wrong with the machine: see the calls of faulty.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <vector>

// What tests may ask cuDeviceGetAttribute, besides the real attributes.
enum Counter {
    FIRST_COUNTER = 1000,
    LIVE_OBJECTS = FIRST_COUNTER, STREAM_WAITS, EAGER_LAUNCHES, WIDEN_LAUNCHES, EVENT_WAITS,
    END_COUNTER
};
int &count(Counter);

bool faulty(const char *name);
[[noreturn]] void misuse(const char *function, const char *rule);
#define REQUIRE(condition, rule) ((condition) ? void() : misuse(__func__, rule))

extern std::mutex everything;
extern CUresult fault; // of a kernel, which spoils the context for good
bool has_context();
bool is_capturing();

#define ENTER std::lock_guard held(everything)
#define ENTER_CONTEXT \
    ENTER;            \
    REQUIRE(has_context(), "this thread has no context")
// For the calls that allocate or wait.
#define ENTER_UNCAPTURED \
    ENTER_CONTEXT;       \
    REQUIRE(!is_capturing(), "this thread is capturing")

// The handles of a type that have been made and not destroyed.
template <class T> std::set<T *> handles;

template <class T> T *make(T value = {}) {
    count(LIVE_OBJECTS)++;
    return *handles<T>.insert(new T(std::move(value))).first;
}

template <class T> T &get(void *handle) {
    if (!handles<T>.count(static_cast<T *>(handle))) misuse(__PRETTY_FUNCTION__, "no such handle");
    return *static_cast<T *>(handle);
}

template <class T> void destroy(void *handle) {
    T *value = &get<T>(handle);
    handles<T>.erase(value);
    delete value;
    count(LIVE_OBJECTS)--;
}

// A Block is device memory, or pinned memory of the host's.
struct Block {
    uintptr_t start, size;
    bool live = true;
    int pending = 0; // tasks that use it, and have not run
};

bool is_device_address(uintptr_t);
Block *device_block(uintptr_t start, size_t size); // which must hold the whole range

struct Task {
    std::vector<Block *> uses;
    std::function<void()> run;
};

// Adds a task to a stream, or to its capture.
CUresult enqueue(CUstream, Task);
// The same, for a kernel.
CUresult launch(CUstream, Task);
