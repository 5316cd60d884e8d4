// What streams, events, captures and graphs share.
#pragma once

#include <deque>
#include <map>

#include "simulator.h"

namespace sim {

// queues.cpp: the order of queued work.

// A vector clock: for each stream, by its id, how many of its items come before some point.
// Streams whose items have all run may be left out.
using Clock = std::map<uintptr_t, uint64_t>;

void merge(Clock& into, const Clock& other);
uint64_t count_in(const Clock& clock, uintptr_t stream);

struct Item {
    std::shared_ptr<Work> work;
    Clock after;      // Of the other streams.
    uint64_t serial;  // Counts the items of all streams, as they are queued.
    pthread_t thread;
};

struct Capture;

struct Stream {
    uintptr_t id;
    int device;
    bool blocking;
    bool legacy = false;
    bool callers = false;    // A default stream or a test's, as opposed to one that a program made.
    bool destroyed = false;  // It goes when its work has run.
    bool polled = false;
    std::deque<Item> queue;
    uint64_t finished = 0;
    Clock after;  // What its next item waits for.
    std::shared_ptr<Capture> capture;
    Clock captured_after;  // The same within the capture, which counts its nodes by stream.

    uint64_t position() const { return finished + queue.size(); }
    // The point after everything that the stream has been given.
    Clock tail() const;
    void wait_for(const Clock& point);
    void push(std::shared_ptr<Work> work);
};

// Ids and handles are numbers that are never used twice, so a stale one is always noticed.
uintptr_t new_handle();
extern std::map<uintptr_t, Stream> streams;
extern uint64_t items_queued;

Stream& add_stream(int device, bool blocking);
bool reached(const Clock& point);
// Run the work before `point`, and no other.
void reach(const Clock& point);
// Answer a query. The first finds the work still to do, and the second does it.
cudaError_t poll(const ApiCall& call, const Clock& point, bool& polled);

// hazards.cpp

// Run the first item of `stream`, and report unordered work that touches the same bytes.
void run_checked(const Stream& stream);

// streams.cpp

// The stream that a call is about to use, after its implicit waits. Null comes with the error.
Stream* use_stream(const ApiCall& call, cudaStream_t handle, cudaError_t& error);
Stream* find_stream(cudaStream_t handle);

// events.cpp

struct Event {
    int device;
    bool recorded = false, polled = false;
    Clock point;
    std::shared_ptr<Capture> capture;  // If it was last recorded in one, whose nodes `point` then counts.
};

extern std::map<cudaEvent_t, Event> events;

// capture.cpp and graphs.cpp

// Work, an external event's record or wait, or nothing but a stream's entry into the capture.
struct Node {
    std::shared_ptr<Work> work;
    cudaEvent_t record = nullptr, wait = nullptr;
    uintptr_t stream = 0;
    Clock after = {};
};

struct Capture {
    cudaStreamCaptureMode mode;
    pthread_t thread;
    uintptr_t origin, id = new_handle();
    bool invalidated = false, ended = false;
    std::vector<Node> nodes;
    Clock counts;
};

void add_node(Stream& stream, Node node);
// Invalidate the capture, and reject the call that is to blame.
cudaError_t break_capture(const ApiCall& call, Capture& capture, cudaError_t error, const std::string& why);
// A capture that keeps the legacy stream of `device` from being used, or null.
Capture* blocking_capture(int device);
bool captures_exist();
cudaGraph_t add_graph(std::vector<Node> nodes, int device);

}  // namespace sim
