// The side and bounds of every allocation and of every array that a caller has declared.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "simulator.h"

namespace sim {
namespace {

constexpr size_t largest_allocation = size_t(64) << 30;
constexpr size_t largest_poisoned = size_t(4) << 20;
constexpr size_t margin = 256;

// Declared arrays may alias each other, so this is no interval map.
std::vector<std::shared_ptr<Region>> regions;
size_t declared_arrays = 0;
// Freed while a graph may hold their addresses, which are not given out again so that a replay is noticed.
std::vector<std::shared_ptr<Region>> quarantine;

const char* kind_name(Kind kind) {
    return kind == Kind::device ? "device" : kind == Kind::pinned ? "pinned" : "pageable";
}

std::string describe(const Region& region) { return format("%s %s", kind_name(region.kind), region.name.c_str()); }

bool may_use(User user, Kind kind) {
    return user == User::memcpy || kind != (user == User::host ? Kind::device : Kind::pageable);
}

uintptr_t distance(const Region& region, uintptr_t address) {
    return address < region.begin ? region.begin - address : address < region.end ? 0 : address - region.end + 1;
}

bool on_this_stack(uintptr_t address) {
    thread_local uintptr_t begin = 0;
    thread_local size_t bytes = 0;
    pthread_attr_t attributes;
    if (bytes == 0 && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        void* low;
        pthread_attr_getstack(&attributes, &low, &bytes);
        pthread_attr_destroy(&attributes);
        begin = uintptr_t(low);
    }
    return address - begin < bytes;
}

void remove(const Region* region) {
    const auto found = std::find_if(regions.begin(), regions.end(), [&](auto& r) { return r.get() == region; });
    (*found)->live = false;
    regions.erase(found);
}

void* allocate(size_t bytes, Kind kind) {
    void* block;
    if (bytes > largest_allocation || posix_memalign(&block, margin, bytes + 3 * margin) != 0) return nullptr;
    // Pageable memory gets no more alignment than malloc promises.
    char* begin = static_cast<char*>(block) + margin + (kind == Kind::pageable ? 16 : 0);
    memset(begin, poison, std::min(bytes, largest_poisoned));
    const uintptr_t address = uintptr_t(begin);
    regions.push_back(std::make_shared<Region>(Region{address, address + bytes, kind, "allocation", block, current_device}));
    return begin;
}

bool release(void* pointer, Kind kind) {
    if (!pointer) return true;
    for (const auto& region : regions) {
        if (region->block && region->begin == uintptr_t(pointer) && region->kind == kind) {
            quarantine.push_back(region);
            remove(region.get());
            empty_quarantine();
            return true;
        }
    }
    return false;
}

cudaError_t cuda_allocate(const char* name, void** pointer, size_t bytes, Kind kind) {
    ApiCall call(name);
    SIM_TRY(refuse_if_unsafe(call));
    if (call.injected()) return call.fail(cudaErrorMemoryAllocation);
    *pointer = bytes ? allocate(bytes, kind) : nullptr;
    return *pointer || !bytes ? cudaSuccess : call.fail(cudaErrorMemoryAllocation);
}

cudaError_t cuda_release(const char* name, void* pointer, Kind kind) {
    ApiCall call(name);
    SIM_TRY(refuse_if_unsafe(call));
    if (pointer) finish_all_streams();  // As the driver does.
    if (release(pointer, kind)) return call.done();
    return call.reject(cudaErrorInvalidValue, format("the pointer is no live %s allocation", kind_name(kind)));
}

}  // namespace

const Region* region_at(uintptr_t address) {
    for (auto at = regions.rbegin(); at != regions.rend(); ++at) {
        if ((*at)->holds(address, 1)) return at->get();
    }
    return nullptr;
}

Lookup locate(uintptr_t address, size_t bytes, User user, int device) {
    const Region *wrong_side = nullptr, *nearest = nullptr;
    for (auto at = regions.rbegin(); at != regions.rend(); ++at) {
        const Region& region = **at;
        if (region.holds(address, bytes)) {
            if (user == User::kernel && region.kind == Kind::device && region.device != device) {
                return {nullptr, format("%zu bytes on device %d from device %d, in %s", bytes, region.device, device,
                                        describe(region).c_str())};
            }
            if (may_use(user, region.kind)) return {*at, ""};
            if (auto part = user == User::kernel ? registered_part(region, address, bytes) : nullptr) return {part, ""};
            wrong_side = &region;
        }
        if (!nearest || distance(region, address) < distance(*nearest, address)) nearest = &region;
    }
    if (wrong_side) {
        return {nullptr, format("%zu bytes on the wrong side, in %s", bytes, describe(*wrong_side).c_str())};
    }
    for (const auto& freed : quarantine) {
        if (freed->holds(address, bytes)) return {nullptr, format("%zu bytes of memory that was freed", bytes)};
    }
    const auto registered = registration_meeting(address, bytes);
    if (declared_arrays == 0 && registered && registered->holds(address, bytes)) return {registered, ""};
    // A C caller declares nothing, so there unknown memory is taken for its own.
    const bool near = nearest && nearest->block && distance(*nearest, address) < margin;
    if (user != User::kernel && address && !near && (declared_arrays == 0 || on_this_stack(address))) return {};
    if (!nearest) return {nullptr, format("%zu bytes out of bounds of every buffer", bytes)};
    return {nullptr, format("%zu bytes out of bounds, at offset %lld of %s, which has %zu bytes", bytes,
                            (long long)(address - nearest->begin), describe(*nearest).c_str(),
                            size_t(nearest->end - nearest->begin))};
}

void check_host_access(uintptr_t address, size_t bytes, size_t alignment, bool write) {
    std::lock_guard<std::mutex> guard(state_lock);
    const char* verb = write ? "writes" : "reads";
    const Lookup found = locate(address, bytes, User::host);
    if (!found.problem.empty()) {
        violation(format("host code %s %s", verb, found.problem.c_str()));
    } else if (address % alignment) {
        violation(format("host code %s %zu bytes misaligned for %zu", verb, bytes, alignment));
    } else if (conflicts_with_queued_work(address, bytes, write)) {
        violation(format("host code %s %s without waiting for a queued memcpy that uses it", verb,
                         found.region ? describe(*found.region).c_str() : "memory"));
    }
}

void empty_quarantine() {
    if (graphs_exist()) return;
    for (const auto& freed : quarantine) free(freed->block);
    quarantine.clear();
}

size_t live_allocations() { return regions.size() - declared_arrays; }

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
    return cuda_allocate("cudaMalloc", pointer, bytes, Kind::device);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
    return cuda_allocate("cudaHostAlloc", pointer, bytes, Kind::pinned);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
    return cuda_allocate("cudaMallocHost", pointer, bytes, Kind::pinned);
}

cudaError_t cudaFree(void* pointer) { return cuda_release("cudaFree", pointer, Kind::device); }

cudaError_t cudaFreeHost(void* pointer) { return cuda_release("cudaFreeHost", pointer, Kind::pinned); }

void* cp_sim_host_alloc(size_t bytes) {
    ApiCall call("malloc");
    return call.injected() ? nullptr : allocate(bytes, Kind::pageable);
}

void cp_sim_host_free(void* pointer) {
    std::lock_guard<std::mutex> guard(state_lock);
    if (!release(pointer, Kind::pageable)) violation("free: the pointer is no live pageable allocation");
}

// Say that a caller's array spans these bytes. `kind` numbers a Kind. Returns what cp_sim_forget takes.
const void* cp_sim_declare(uintptr_t begin, size_t bytes, int kind, const char* name, int device) {
    std::lock_guard<std::mutex> guard(state_lock);
    // Where parts of an array are registered, only they are pinned.
    if (Kind(kind) == Kind::pinned && registration_meeting(begin, bytes)) kind = int(Kind::pageable);
    regions.push_back(std::make_shared<Region>(Region{begin, begin + bytes, Kind(kind), name, nullptr, device}));
    ++declared_arrays;
    return regions.back().get();
}

void cp_sim_forget(const void* declaration) {
    std::lock_guard<std::mutex> guard(state_lock);
    remove(static_cast<const Region*>(declaration));
    --declared_arrays;
}

}  // extern "C"
