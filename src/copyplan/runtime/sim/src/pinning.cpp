// Registered ranges of host memory, and the calls that ask what a pointer is.
#include <algorithm>
#include <map>

#include "simulator.h"

namespace sim {
namespace {

// By their ends. They do not overlap.
std::map<uintptr_t, std::shared_ptr<Region>> registrations;

}  // namespace

const Region* pinned_at(uintptr_t address) {
    const Region* region = region_at(address);
    return region && region->kind == Kind::pinned ? region : registration_meeting(address, 1).get();
}

std::shared_ptr<Region> registration_meeting(uintptr_t address, size_t bytes) {
    const auto found = registrations.upper_bound(address);
    return found != registrations.end() && found->second->begin < address + bytes ? found->second : nullptr;
}

std::shared_ptr<Region> registered_part(const Region& region, uintptr_t address, size_t bytes) {
    const auto first = registration_meeting(address, 1);
    if (!first) return nullptr;
    uintptr_t end = first->end;
    while (const auto next = registration_meeting(end, 1)) end = next->end;
    if (end < address + bytes) return nullptr;
    return std::make_shared<Region>(Region{std::max(region.begin, first->begin), std::min(region.end, end),
                                           Kind::pinned, region.name, nullptr, first->device});
}

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned) {
    ApiCall call("cudaHostRegister");
    SIM_TRY(refuse_if_unsafe(call));
    if (call.injected()) return call.fail(cudaErrorMemoryAllocation);
    const uintptr_t begin = uintptr_t(pointer);
    const Region* region = region_at(begin);
    if (!begin || !bytes || (region && region->kind != Kind::pageable)) return call.fail(cudaErrorInvalidValue);
    if (registration_meeting(begin, bytes)) return call.fail(cudaErrorHostMemoryAlreadyRegistered);
    registrations[begin + bytes] = std::make_shared<Region>(
        Region{begin, begin + bytes, Kind::pinned, "registered range", nullptr, current_device});
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
    ApiCall call("cudaHostUnregister");
    SIM_TRY(refuse_if_unsafe(call));
    const auto found = registration_meeting(uintptr_t(pointer), 1);
    if (!found || found->begin != uintptr_t(pointer)) return call.fail(cudaErrorHostMemoryNotRegistered);
    finish_all_streams();
    found->live = false;
    registrations.erase(found->end);
    return call.done();
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned flags) {
    ApiCall call("cudaHostGetDevicePointer");
    if (call.injected()) return call.fail();
    if (flags) return call.reject(cudaErrorInvalidValue, "the flags must be 0");
    // Asking about memory that is not pinned is how code finds out, so it is no violation.
    if (!pinned_at(uintptr_t(host))) return call.fail(cudaErrorInvalidValue);
    *device = host;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
    ApiCall call("cudaPointerGetAttributes");
    if (call.injected()) return call.fail();
    void* const address = const_cast<void*>(pointer);
    const Region* region = region_at(uintptr_t(pointer));
    if (region && region->kind == Kind::device) {
        *attributes = {cudaMemoryTypeDevice, region->device, address, nullptr};
    } else if (const Region* pinned = pinned_at(uintptr_t(pointer))) {
        *attributes = {cudaMemoryTypeHost, pinned->device, address, address};
    } else {
        *attributes = {cudaMemoryTypeUnregistered, -2, nullptr, address};
    }
    return cudaSuccess;
}

}  // extern "C"
