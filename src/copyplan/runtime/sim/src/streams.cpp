// Streams and events. Work runs as late as CUDA allows: only when something waits for it.
#include <algorithm>
#include <deque>
#include <map>

#include "simulator.h"

namespace sim {
namespace {

// Host accesses are compared with this many of each stream's latest items, which bounds their cost.
constexpr size_t items_compared = 32;

struct Stream {
    int device = current_device;
    bool blocking = true;
    std::deque<std::unique_ptr<Work>> queue;
    uint64_t finished = 0;

    uint64_t position() const { return finished + queue.size(); }

    void run_until(uint64_t target) {
        while (finished < target) {
            queue.front()->run();
            queue.pop_front();
            ++finished;
        }
    }

    void finish() { run_until(position()); }
};

// A point in a stream. An event that was never recorded has no stream.
struct Event {
    std::shared_ptr<Stream> stream;
    uint64_t position = 0;
    int device = current_device;
    bool polled = false;

    bool reached() const { return !stream || stream->finished >= position; }

    void reach() const {
        if (stream) stream->run_until(position);
    }
};

struct EventWait : Work {
    Event event;

    explicit EventWait(Event awaited) : event(std::move(awaited)) {}
    void run() override { event.reach(); }
};

// Handles are numbers that are never used twice, so a stale one is always noticed.
uintptr_t next_handle = 0x100;
std::map<cudaStream_t, std::shared_ptr<Stream>> streams;
std::map<cudaEvent_t, Event> events;

std::shared_ptr<Stream> find_stream(cudaStream_t handle) {
    // 1 and 2 are CUDA's other names for default streams.
    if (uintptr_t(handle) <= 2) {
        auto& stream = streams[cudaStream_t(uintptr_t(current_device))];
        return stream ? stream : stream = std::make_shared<Stream>();
    }
    const auto found = streams.find(handle);
    return found == streams.end() ? nullptr : found->second;
}

cudaError_t no_such(const ApiCall& call, const char* what) {
    return call.reject(cudaErrorInvalidResourceHandle, format("the %s does not exist", what));
}

}  // namespace

cudaError_t enqueue(const ApiCall& call, cudaStream_t handle, std::unique_ptr<Work> work) {
    const auto stream = find_stream(handle);
    if (!stream) return no_such(call, "stream");
    if (!call.injected()) stream->queue.push_back(std::move(work));
    return call.done();
}

bool conflicts_with_queued_work(uintptr_t address, size_t bytes, bool write) {
    for (const auto& [handle, stream] : streams) {
        const auto& queue = stream->queue;
        for (auto at = queue.end() - std::min(queue.size(), items_compared); at != queue.end(); ++at) {
            if ((*at)->conflicts(address, bytes, write)) return true;
        }
    }
    return false;
}

int device_of(cudaStream_t handle) {
    const auto stream = find_stream(handle);
    return stream ? stream->device : -1;
}

void finish_all_streams() {
    for (const auto& [handle, stream] : streams) stream->finish();
}

void finish_blocking_streams() {
    for (const auto& [handle, stream] : streams) {
        if (stream->blocking && stream->device == current_device) stream->finish();
    }
}

size_t live_events() { return events.size(); }

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
    ApiCall call("cudaStreamCreate");
    if (call.injected()) return call.fail();
    *handle = cudaStream_t(next_handle++);
    (streams[*handle] = std::make_shared<Stream>())->blocking = !(flags & cudaStreamNonBlocking);
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) { return cudaStreamCreateWithFlags(handle, cudaStreamDefault); }

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    ApiCall call("cudaStreamDestroy");
    if (uintptr_t(handle) <= 2 || !streams.count(handle)) return no_such(call, "stream");
    streams[handle]->finish();
    streams.erase(handle);
    return call.done();
}

cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* device) {
    ApiCall call("cudaStreamGetDevice");
    if (device_of(handle) < 0) return no_such(call, "stream");
    if (!call.injected()) *device = device_of(handle);
    return call.done();
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    ApiCall call("cudaStreamSynchronize");
    const auto stream = find_stream(handle);
    if (!stream) return no_such(call, "stream");
    stream->finish();
    return call.waited();
}

cudaError_t cudaDeviceSynchronize() {
    ApiCall call("cudaDeviceSynchronize");
    for (const auto& [handle, stream] : streams) {
        if (stream->device == current_device) stream->finish();
    }
    return call.waited();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    ApiCall call("cudaStreamWaitEvent");
    if (!events.count(event)) return no_such(call, "event");
    return enqueue(call, stream, std::make_unique<EventWait>(events[event]));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
    ApiCall call("cudaEventCreateWithFlags");
    if (call.injected()) return call.fail();
    *event = cudaEvent_t(next_handle++);
    events[*event] = {};
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    ApiCall call("cudaEventRecord");
    const auto stream = find_stream(handle);
    if (!stream || !events.count(event)) return no_such(call, stream ? "event" : "stream");
    if (events[event].device != stream->device) {
        return call.reject(cudaErrorInvalidResourceHandle, "the event and the stream are of different devices");
    }
    if (!call.injected()) events[event] = {stream, stream->position(), stream->device};
    return call.done();
}

// The first poll finds the work still to do, and the second does it.
cudaError_t cudaEventQuery(cudaEvent_t handle) {
    ApiCall call("cudaEventQuery");
    if (!events.count(handle)) return no_such(call, "event");
    Event& event = events[handle];
    if (!event.reached() && !event.polled && !call.injected()) {
        event.polled = true;
        return cudaErrorNotReady;
    }
    event.reach();
    return call.waited();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ApiCall call("cudaEventSynchronize");
    if (!events.count(event)) return no_such(call, "event");
    events[event].reach();
    return call.waited();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    ApiCall call("cudaEventDestroy");
    return events.erase(event) ? call.done() : no_such(call, "event");
}

void cp_sim_finish() {
    std::lock_guard<std::mutex> guard(state_lock);
    finish_all_streams();
}

size_t cp_sim_queued_work() {
    std::lock_guard<std::mutex> guard(state_lock);
    size_t total = 0;
    for (const auto& [handle, stream] : streams) total += stream->queue.size();
    return total;
}

}  // extern "C"
