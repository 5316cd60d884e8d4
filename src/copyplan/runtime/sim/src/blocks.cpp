// Runs a kernel, one block at a time, and checks every access of its threads.
//
// A fiber runs thread after thread until one of them reaches a barrier. It then stays with that
// thread, and the next fiber carries on. So a kernel without barriers needs one fiber in all.
// Fibers switch by longjmp, as swapcontext costs a system call; build without _FORTIFY_SOURCE.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>

#include "simulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim {
namespace {

constexpr size_t stack_bytes = size_t(1) << 20;  // A CUDA thread may have 512 KiB of locals.
constexpr size_t guard_bytes = size_t(64) << 10;
// All blocks run the same code, so races are looked for only in this many at each end of the grid.
constexpr uint64_t blocks_watched = 8;

// An asynchronous load happens only when its thread waits for it.
struct Load {
    void* shared;
    const void* global;
    size_t bytes;
};

struct Fiber {
    uintptr_t stack;
    jmp_buf home, barrier;
    unsigned thread;
    int barrier_line;
    std::vector<Load> loads;
};

struct Running {
    const Kernel* kernel;
    int device;
    void* const* arguments;
    unsigned threads, next_thread, finished_threads;
    bool watched, faulted;
    Fiber* fiber;
    std::vector<Fiber*> waiting;
    // The regions of the latest read and write.
    std::shared_ptr<Region> recent[2];
    SharedArray* recent_shared;
    SharedArray dynamic_shared;
};

thread_local bool on_device = false;
Running running;
uint64_t blocks_run = 0;
jmp_buf scheduler;
std::vector<Fiber*> fibers;
alignas(16) char dynamic_storage[largest_shared + guard_bytes];

dim3 coordinates(uint64_t index, dim3 size) {
    if (index < size.x) return {unsigned(index), 0, 0};
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

void fault(const std::string& what) {
    violation(format("kernel %s, block %u: %s", running.kernel->name.c_str(), blockIdx.x, what.c_str()));
    running.faulted = true;
}

__attribute__((noinline)) void run_threads() {
    Fiber* fiber = running.fiber;
    while (running.next_thread < running.threads) {
        fiber->thread = running.next_thread++;
        threadIdx = coordinates(fiber->thread, blockDim);
        fiber->loads.clear();
        running.kernel->call(running.arguments);
        if (!fiber->loads.empty()) return fault(format("thread %u returns without waiting for its loads", fiber->thread));
        ++running.finished_threads;
    }
}

void fiber_main() {
    if (_setjmp(fibers.back()->home)) run_threads();
    _longjmp(scheduler, 1);
}

__attribute__((noinline)) void enter(jmp_buf target) {
    if (!_setjmp(scheduler)) _longjmp(target, 1);
}

__attribute__((noinline)) bool add_fiber() {
    void* memory = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return false;
    mprotect(memory, guard_bytes, PROT_NONE);
    fibers.push_back(new Fiber{uintptr_t(memory) + guard_bytes, {}, {}, 0, 0});
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = reinterpret_cast<void*>(fibers.back()->stack);
    context.uc_stack.ss_size = stack_bytes;
    context.uc_link = nullptr;
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
    return true;
}

void pass_barrier() {
    std::vector<Fiber*> released;
    released.swap(running.waiting);
    if (running.finished_threads) return fault("divergent barrier: some threads have returned");
    for (const Fiber* fiber : released) {
        if (fiber->barrier_line != released[0]->barrier_line) {
            return fault(format("divergent barrier: threads wait at lines %d and %d", released[0]->barrier_line,
                                fiber->barrier_line));
        }
    }
    forget_accesses();
    for (size_t index = 0; index < released.size() && !running.faulted; ++index) {
        running.fiber = released[index];
        threadIdx = coordinates(running.fiber->thread, blockDim);
        enter(running.fiber->barrier);
    }
}

void run_block() {
    ++blocks_run;
    forget_accesses();
    running.next_thread = running.finished_threads = 0;
    for (size_t used = 0; running.next_thread < running.threads && !running.faulted; ++used) {
        if (used == fibers.size() && !add_fiber()) return fault("no memory for a thread's stack");
        running.fiber = fibers[used];
        enter(running.fiber->home);
    }
    while (!running.waiting.empty() && !running.faulted) pass_barrier();
}

SharedArray* shared_array_at(uintptr_t address, size_t bytes) {
    const auto holds = [&](const SharedArray& array) { return array.begin <= address && address + bytes <= array.end; };
    if (!running.recent_shared || !holds(*running.recent_shared)) {
        running.recent_shared = holds(running.dynamic_shared) ? &running.dynamic_shared : nullptr;
        for (SharedArray& array : *running.kernel->shared) {
            if (holds(array)) running.recent_shared = &array;
        }
    }
    SharedArray* array = running.recent_shared;
    if (array && array->poisoned_for_block != blocks_run) {
        array->poisoned_for_block = blocks_run;
        memset(reinterpret_cast<void*>(array->begin), poison, array->end - array->begin);
        array->declarations.assign(running.threads, 0);
        array->generations.clear();
        array->in_flight.clear();
    }
    return array;
}

// A declaration in a loop makes a new array in each trip. Other threads may still be in the trip
// before, so each byte is poisoned only when the new trip first touches it.
bool in_shared_array(uintptr_t address, size_t bytes) {
    SharedArray* array = shared_array_at(address, bytes);
    if (!array) return false;
    const uint32_t generation = array->declarations[running.fiber->thread];
    if (generation < 2) return true;
    array->generations.resize(array->end - array->begin);
    for (uintptr_t byte = address; byte < address + bytes; ++byte) {
        uint32_t& last = array->generations[byte - array->begin];
        if (last < generation) *reinterpret_cast<char*>(byte) = char(poison);
        last = generation;
    }
    return true;
}

void access_fault(bool write, const std::string& what) {
    fault(format("thread %u %s %s", running.fiber->thread, write ? "writes" : "reads", what.c_str()));
}

// For bytes that were just found in a shared array.
char* flight_marks(uintptr_t address) {
    return running.recent_shared->in_flight.data() + (address - running.recent_shared->begin);
}

void check_device_access(uintptr_t address, size_t bytes, size_t alignment, bool write) {
    if (address & (alignment - 1)) return access_fault(write, format("%zu bytes misaligned for %zu", bytes, alignment));
    if (address - running.fiber->stack < stack_bytes) return;
    auto& recent = running.recent[write];
    const bool known = recent && recent->holds(address, bytes), in_shared = !known && in_shared_array(address, bytes);
    if (!known && !in_shared) {
        const auto& shared = *running.kernel->shared;
        if ((shared.front().begin <= address && address < shared.back().end + sizeof CP_SIM_SHARED_GUARD) ||
            address - uintptr_t(dynamic_storage) < sizeof dynamic_storage) {
            return access_fault(write, format("%zu bytes out of bounds of a shared array", bytes));
        }
        const Lookup found = locate(address, bytes, User::kernel, running.device);
        if (!found.region) return access_fault(write, found.problem);
        recent = found.region;
    }
    if (in_shared && !running.recent_shared->in_flight.empty() && memchr(flight_marks(address), 1, bytes)) {
        return access_fault(write, format("%zu bytes of an asynchronous load before its wait", bytes));
    }
    if (accesses_wanted && !in_shared) note_access(address, bytes, write);
    const int other = running.watched ? racing_thread(address, bytes, write, running.fiber->thread) : -1;
    if (other >= 0) {
        const std::string who = other == many_threads ? "other threads" : format("thread %d", other);
        access_fault(write, format("%zu bytes in a race with %s: no barrier lies between", bytes, who.c_str()));
    }
}

}  // namespace

void run_kernel(const Kernel& kernel, int device, dim3 grid, dim3 block, size_t dynamic_shared, void* const* arguments) {
    running = {};
    running.dynamic_shared = {uintptr_t(dynamic_storage), uintptr_t(dynamic_storage) + dynamic_shared};
    running.kernel = &kernel;
    running.device = device;
    running.arguments = arguments;
    running.threads = block.x * block.y * block.z;
    gridDim = grid;
    blockDim = block;
    on_device = true;
    // Last block first: CUDA promises no order, and this is the one that code least expects.
    const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
    for (uint64_t index = blocks; index-- > 0 && !running.faulted;) {
        blockIdx = coordinates(index, grid);
        running.watched = index < blocks_watched || blocks - index <= blocks_watched;
        run_block();
    }
    on_device = false;
}

}  // namespace sim

using namespace sim;

extern "C" {

void cp_sim_barrier(int line) {
    Fiber* fiber = running.fiber;
    fiber->barrier_line = line;
    running.waiting.push_back(fiber);
    if (!_setjmp(fiber->barrier)) _longjmp(scheduler, 1);
}

void cp_sim_fresh(void* storage, size_t bytes) {
    if (SharedArray* array = on_device ? shared_array_at(uintptr_t(storage), bytes) : nullptr) {
        ++array->declarations[running.fiber->thread];
    } else {
        memset(storage, poison, bytes);
    }
}

void cp_sim_access(const void* address, size_t bytes, size_t alignment, bool write) {
    if (bytes == 0) return;
    if (!on_device) return check_host_access(uintptr_t(address), bytes, alignment, write);
    check_device_access(uintptr_t(address), bytes, alignment, write);
    if (running.faulted) _longjmp(scheduler, 1);
}

void cp_sim_start_load(void* shared, const void* global, size_t bytes) {
    const uintptr_t to = uintptr_t(shared), from = uintptr_t(global);
    cp_sim_access(global, bytes, bytes, false);
    cp_sim_access(shared, bytes, bytes, true);
    if (from - running.fiber->stack < stack_bytes || shared_array_at(from, bytes) || !shared_array_at(to, bytes)) {
        fault("an asynchronous load must go from global to shared memory");
        _longjmp(scheduler, 1);
    }
    running.recent_shared->in_flight.resize(running.recent_shared->end - running.recent_shared->begin);
    memset(flight_marks(to), 1, bytes);
    running.fiber->loads.push_back({shared, global, bytes});
}

void cp_sim_await_loads() {
    for (const Load& load : running.fiber->loads) {
        shared_array_at(uintptr_t(load.shared), load.bytes);
        memset(flight_marks(uintptr_t(load.shared)), 0, load.bytes);
        cp_sim_access(load.global, load.bytes, load.bytes, false);
        cp_sim_access(load.shared, load.bytes, load.bytes, true);
        memcpy(load.shared, load.global, load.bytes);
    }
    running.fiber->loads.clear();
}

char* cp_sim_dynamic_shared() { return dynamic_storage; }

}  // extern "C"
