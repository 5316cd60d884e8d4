// The simulator's inside. One lock guards all state, and a kernel runs while its waiter holds it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "copyplan_sim_kernel.h"

// Return the error of a CUDA call, if it has one.
#define SIM_TRY(...) \
    if (const cudaError_t sim_error = (__VA_ARGS__)) return sim_error

namespace sim {

// calls.cpp: counting, injected failures and violations.

extern std::mutex state_lock;

// The frame of one API call: it holds the lock, counts the call and decides whether it fails.
class ApiCall {
public:
    explicit ApiCall(const char* name);
    bool injected() const { return injected_; }
    // Return `error`, or the one chosen for an injected failure, and remember it for cudaGetLastError.
    cudaError_t fail(cudaError_t error = cudaErrorUnknown) const;
    // Record a violation, and fail.
    cudaError_t reject(cudaError_t error, const std::string& why) const;
    cudaError_t no_such(const char* what) const;
    // The result of a call that takes effect even where a failure is injected.
    cudaError_t done() const;
    // The same for a wait, which also reports outstanding violations.
    cudaError_t waited() const;

private:
    std::lock_guard<std::mutex> guard_;
    const char* name_;
    bool injected_;
};

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
void count(const std::string& name, long by = 1);
void violation(const std::string& message);

// devices.cpp

constexpr int device_count = 2;
extern thread_local int current_device;

// memory.cpp: which memory is on which side.

constexpr int poison = 0xCD;

enum class Kind { pageable, pinned, device };

struct Region {
    uintptr_t begin, end;
    Kind kind;
    std::string name;
    void* block;  // What to free; null for a caller's array.
    int device;
    bool live = true;

    bool holds(uintptr_t address, size_t bytes) const {
        return begin <= address && address <= end && bytes <= end - address;
    }
};

enum class User { host, kernel, memcpy };

// Either why `user` may not touch the bytes, or their region, which is null for unknown host memory.
struct Lookup {
    std::shared_ptr<Region> region;
    std::string problem;
};
// A kernel runs on `device`.
Lookup locate(uintptr_t address, size_t bytes, User user, int device = 0);
// The newest allocation or declared array that has this byte, or null.
const Region* region_at(uintptr_t address);
void check_host_access(uintptr_t address, size_t bytes, size_t alignment, bool write);
size_t live_allocations();
// Give back what was freed while graphs existed, if none does now.
void empty_quarantine();

// pinning.cpp: ranges of pageable memory that were registered.

// The pinned allocation, declared array or registration that has this byte, or null.
const Region* pinned_at(uintptr_t address);
// The registration that has any of these bytes, or null.
std::shared_ptr<Region> registration_meeting(uintptr_t address, size_t bytes);
// The part of `region` around these bytes that registrations cover without a gap, or null.
std::shared_ptr<Region> registered_part(const Region& region, uintptr_t address, size_t bytes);

// boxes.cpp

// One end of a memcpy: `depth` slices of `height` rows of `width` bytes.
struct Box {
    uintptr_t base;
    size_t width, height, depth, pitch, slice_pitch;

    size_t rows() const { return height * depth; }
    uintptr_t row(size_t index) const { return base + index / height * slice_pitch + index % height * pitch; }
    uintptr_t end() const { return row(rows() - 1) + width; }
    bool touches(uintptr_t address, size_t bytes) const;
};

Box flat(const void* base, size_t bytes);
Lookup locate(const Box& box, User user, int device = 0);
// Whether the span of the box meets a registration without lying in it.
bool partly_registered(const Box& box);
// Why `pitch` is not legal for rows of `width` bytes, or nothing.
std::string pitch_problem(size_t pitch, size_t width);

// Work that is held back until something waits for it. streams.h has the inside of this part.

struct Work {
    virtual ~Work() = default;
    // A graph runs its work once in each replay.
    virtual void run() = 0;
    virtual std::string name() const = 0;
    // Whether the host may not access these bytes before the work has run.
    virtual bool conflicts(uintptr_t, size_t, bool) const { return false; }
    // Why a graph cannot run the work now, or nothing.
    virtual std::string replay_problem() const { return ""; }
};

// Queue the work, or record it if the stream is capturing.
cudaError_t enqueue(const ApiCall& call, cudaStream_t stream, std::shared_ptr<Work> work);
bool conflicts_with_queued_work(uintptr_t address, size_t bytes, bool write);
// The device of a stream, or -1 if there is no such stream.
int device_of(cudaStream_t stream);
void finish_all_streams();
cudaError_t finish_stream(const ApiCall& call, cudaStream_t stream);
size_t live_streams();
size_t live_events();

// Fails a call that CUDA counts as unsafe, if a capture and this thread's capture mode forbid such calls.
cudaError_t refuse_if_unsafe(const ApiCall& call);
// Whether a capture or a graph exists, which may hold addresses.
bool graphs_exist();

// hazards.cpp: the running work reports its accesses while `accesses_wanted` is set.

extern bool accesses_wanted;
void note_access(uintptr_t address, size_t bytes, bool write);
void note_access(const Box& box, bool write);

// launch.cpp and blocks.cpp: kernels.

struct SharedArray {
    uintptr_t begin, end;
    uint64_t poisoned_for_block = 0;
    // How often each thread of the block has passed the declaration, and that count at each byte's last access.
    std::vector<uint32_t> declarations, generations;
    std::vector<char> in_flight;  // The bytes that asynchronous loads will write. Empty before the first.
};

constexpr size_t default_shared = 48 << 10, largest_shared = 227 << 10;

struct Kernel {
    std::string name;
    void (*call)(void* const* arguments);
    std::vector<size_t> argument_bytes;
    std::shared_ptr<std::vector<SharedArray>> shared;
    size_t parameter_bytes = 0;  // With the padding between the arguments.
    unsigned most_threads = 1024;
    size_t most_dynamic_shared = default_shared;
    int libraries = 0;  // The loaded ones that have it.
};

void run_kernel(const Kernel& kernel, int device, dim3 grid, dim3 block, size_t dynamic_shared, void* const* arguments);
size_t live_libraries();

// races.cpp: accesses of one block's threads between two barriers.

void forget_accesses();
// The other thread of a race with this access, or -1. Several readers count as `many_threads`.
int racing_thread(uintptr_t address, size_t bytes, bool write, unsigned thread);
constexpr int many_threads = 0xFFFE;

}  // namespace sim
