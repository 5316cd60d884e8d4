// The order of queued work. It runs as late as CUDA allows: only when a wait is entitled to it.
#include <algorithm>

#include "streams.h"

namespace sim {

std::map<uintptr_t, Stream> streams;
uint64_t items_queued = 0;

namespace {

// Host accesses are compared with this many of each stream's latest items, which bounds their cost.
constexpr size_t items_compared = 32;

// With 0, the item queued last goes first among those that may run. Otherwise this draws one.
uint64_t order_state = 0;

bool has_run(uintptr_t id, uint64_t items) {
    const auto found = streams.find(id);
    return found == streams.end() || found->second.finished >= items;
}

Stream* choose(const std::vector<Stream*>& ready) {
    if (order_state) {
        order_state = order_state * 6364136223846793005u + 1442695040888963407u;
        return ready[(order_state >> 33) % ready.size()];
    }
    return *std::max_element(ready.begin(), ready.end(), [](const Stream* a, const Stream* b) {
        return a->queue.front().serial < b->queue.front().serial;
    });
}

}  // namespace

uintptr_t new_handle() {
    static uintptr_t next = 0x100;
    return next++;
}

void merge(Clock& into, const Clock& other) {
    for (const auto& [id, items] : other) into[id] = std::max(into[id], items);
}

uint64_t count_in(const Clock& clock, uintptr_t stream) {
    const auto found = clock.find(stream);
    return found == clock.end() ? 0 : found->second;
}

Clock Stream::tail() const {
    Clock point = after;
    point[id] = position();
    return point;
}

void Stream::wait_for(const Clock& point) {
    merge(after, point);
    for (auto at = after.begin(); at != after.end();) {
        at = at->first == id || has_run(at->first, at->second) ? after.erase(at) : std::next(at);
    }
}

void Stream::push(std::shared_ptr<Work> work) {
    queue.push_back({std::move(work), after, ++items_queued, pthread_self()});
    polled = false;
}

Stream& add_stream(int device, bool blocking) {
    const uintptr_t id = new_handle();
    Stream& stream = streams[id];
    stream.id = id;
    stream.device = device;
    stream.blocking = blocking;
    return stream;
}

bool reached(const Clock& point) {
    return std::all_of(point.begin(), point.end(), [](auto& entry) { return has_run(entry.first, entry.second); });
}

void reach(const Clock& point) {
    // A clock includes all that its items wait for, so one of them is ready until all have run.
    for (std::vector<Stream*> ready;; ready.clear()) {
        for (const auto& [id, items] : point) {
            if (!has_run(id, items) && reached(streams[id].queue.front().after)) ready.push_back(&streams[id]);
        }
        if (ready.empty()) return;
        Stream& stream = *choose(ready);
        run_checked(stream);
        stream.queue.pop_front();
        ++stream.finished;
        if (stream.destroyed && stream.queue.empty()) streams.erase(uintptr_t(stream.id));
    }
}

cudaError_t poll(const ApiCall& call, const Clock& point, bool& polled) {
    if (!reached(point) && !polled && !call.injected()) {
        polled = true;
        return cudaErrorNotReady;
    }
    reach(point);
    return call.waited();
}

void finish_all_streams() {
    Clock everything;
    for (const auto& [id, stream] : streams) everything[id] = stream.position();
    reach(everything);
}

bool conflicts_with_queued_work(uintptr_t address, size_t bytes, bool write) {
    for (const auto& [id, stream] : streams) {
        const auto& queue = stream.queue;
        for (auto at = queue.end() - std::min(queue.size(), items_compared); at != queue.end(); ++at) {
            if (at->work->conflicts(address, bytes, write)) return true;
        }
    }
    return false;
}

}  // namespace sim

using namespace sim;

extern "C" {

void cp_sim_finish() {
    std::lock_guard<std::mutex> guard(state_lock);
    finish_all_streams();
}

size_t cp_sim_queued_work() {
    std::lock_guard<std::mutex> guard(state_lock);
    size_t total = 0;
    for (const auto& [id, stream] : streams) total += stream.queue.size();
    return total;
}

void cp_sim_seed_order(uint64_t seed) {
    std::lock_guard<std::mutex> guard(state_lock);
    order_state = seed;
}

uint64_t cp_sim_items_queued() {
    std::lock_guard<std::mutex> guard(state_lock);
    return items_queued;
}

// Report work that this thread queued after the first `since` items, and that no stream of the caller's follows.
void cp_sim_check_joined(uint64_t since) {
    std::lock_guard<std::mutex> guard(state_lock);
    Clock joined;
    for (const auto& [id, stream] : streams) {
        if (stream.callers && !(stream.queue.empty() && stream.after.empty())) merge(joined, stream.tail());
    }
    for (const auto& [id, stream] : streams) {
        if (stream.queue.empty() || count_in(joined, id) >= stream.position()) continue;
        const Item& last = stream.queue.back();
        if (last.serial > since && pthread_equal(last.thread, pthread_self())) {
            violation(format("a call left %s on a stream that it did not join to the caller's", last.work->name().c_str()));
        }
    }
}

}  // extern "C"
