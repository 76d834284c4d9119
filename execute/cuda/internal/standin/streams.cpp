// Streams, events and graphs. Work runs on the thread that first waits for it.
#include <chrono>
#include <deque>
#include <memory>
#include <utility>

#include "standin.h"

namespace {

struct Queue {
    std::deque<Task> tasks;
    uint64_t done = 0;

    void run_until(uint64_t end) {
        for (; done < end; done++) {
            Task task = std::move(tasks.front());
            tasks.pop_front();
            task.run();
            for (Block *b : task.uses) b->pending--;
        }
    }
    uint64_t end() const { return done + tasks.size(); }
};

struct Stream {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>(); // events may outlive the stream
};

using Clock = std::chrono::steady_clock;

struct Event {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    uint64_t end = 0;
    bool asked = false;
    bool timed = false;
    std::shared_ptr<Clock::time_point> reached; // by the latest recording, if the event is timed
};

struct Graph {
    std::vector<Task> tasks;
};

struct Instance : Graph {};

// The stand-in has only thread-local captures, one to a thread.
thread_local struct {
    CUstream stream;
    Graph graph;
    bool invalidated;
} capture;
std::set<CUstream> captured; // by any thread

Queue &uncaptured(CUstream stream) {
    REQUIRE(!captured.count(stream), "the stream is being captured");
    return *get<Stream>(stream).queue;
}

} // namespace

bool is_capturing() { return capture.stream; }

// A task with nothing to run is one that cannot be captured.
CUresult enqueue(CUstream stream, Task task) {
    if (fault) return fault;
    if (is_capturing() && stream == capture.stream) {
        if (capture.invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        if ((capture.invalidated = !task.run)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        capture.graph.tasks.push_back(std::move(task));
        return CUDA_SUCCESS;
    }
    for (Block *b : task.uses) {
        REQUIRE(b->live, "a graph uses memory that has been freed");
        b->pending++;
    }
    uncaptured(stream).tasks.push_back(std::move(task));
    return CUDA_SUCCESS;
}

CUresult launch(CUstream stream, Task task) {
    count(EAGER_LAUNCHES) += !is_capturing();
    return enqueue(stream, std::move(task));
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, "the stream would take turns with the default one");
    *stream = reinterpret_cast<CUstream>(make<Stream>());
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    ENTER_CONTEXT;
    REQUIRE(uncaptured(stream).tasks.empty(), "the stream still has work");
    destroy<Stream>(stream);
    return fault;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER_UNCAPTURED;
    count(STREAM_WAITS)++;
    Queue &q = uncaptured(stream);
    q.run_until(q.end());
    return fault;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(flags == 0 && !captured.count(stream), "there are flags, or a capture would depend on work outside it");
    return enqueue(stream, {{}, [e = get<Event>(event)] { e.queue->run_until(e.end); }});
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), "no such flags");
    *event = reinterpret_cast<CUevent>(make<Event>());
    get<Event>(*event).timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER_CONTEXT;
    destroy<Event>(event);
    return fault;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER_CONTEXT;
    if (fault) return fault;
    Event &e = get<Event>(event);
    if (e.timed) {
        e.reached = std::make_shared<Clock::time_point>();
        uncaptured(stream).tasks.push_back({{}, [reached = e.reached] { *reached = Clock::now(); }});
    }
    e.queue = get<Stream>(stream).queue;
    e.end = uncaptured(stream).end();
    e.asked = false;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER_UNCAPTURED;
    Event &first = get<Event>(start), &second = get<Event>(end);
    REQUIRE(first.reached && second.reached, "an event keeps no time, or has not been recorded");
    if (first.queue->done < first.end || second.queue->done < second.end) return CUDA_ERROR_NOT_READY;
    *milliseconds = std::chrono::duration<float, std::milli>(*second.reached - *first.reached).count();
    return fault;
}

// Work is not done when it is first asked about, and is the second time.
CUresult cuEventQuery(CUevent event) {
    ENTER_UNCAPTURED;
    Event &e = get<Event>(event);
    if (e.queue->done < e.end && !std::exchange(e.asked, true)) return CUDA_ERROR_NOT_READY;
    e.queue->run_until(e.end);
    return fault;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER_UNCAPTURED;
    count(EVENT_WAITS)++;
    Event &e = get<Event>(event);
    e.queue->run_until(e.end);
    return fault;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER_UNCAPTURED;
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "a global capture would bar other threads, and a relaxed one hide mistakes");
    uncaptured(stream);
    if (fault) return fault;
    captured.insert(capture.stream = stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER_CONTEXT;
    REQUIRE(stream && stream == capture.stream, "this thread did not begin the capture");
    captured.erase(stream);
    auto ended = std::exchange(capture, {});
    *graph = ended.invalidated ? nullptr : reinterpret_cast<CUgraph>(make(std::move(ended.graph)));
    return ended.invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long flags) {
    ENTER_UNCAPTURED;
    REQUIRE(flags == 0, "there are flags");
    if (faulty("no-graphs")) return CUDA_ERROR_OUT_OF_MEMORY;
    *instance = reinterpret_cast<CUgraphExec>(make(Instance{get<Graph>(graph)}));
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
    ENTER_UNCAPTURED;
    for (const Task &task : get<Instance>(instance).tasks) enqueue(stream, task);
    return fault;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER_CONTEXT;
    destroy<Graph>(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
    ENTER_CONTEXT;
    destroy<Instance>(instance);
    return fault;
}
