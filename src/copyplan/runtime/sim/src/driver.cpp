// The driver's functions that code can look up. They leave the runtime's last error alone.
#include <cstring>

#include "simulator.h"

extern "C" void cp_sim_set_last_error(cudaError_t error);

namespace sim {
namespace {

int event_query(cudaEvent_t event) {
    const cudaError_t pending = cudaPeekAtLastError(), state = cudaEventQuery(event);
    cp_sim_set_last_error(pending);
    return state;
}

int pointer_attributes(unsigned number, int* attributes, void** values, unsigned long long address) {
    enum { memory_type = 2, range_start = 11, range_size = 12 };
    std::lock_guard<std::mutex> guard(state_lock);
    count("call cuPointerGetAttributes");
    const Region* region = region_at(address);
    if (!region || region->kind != Kind::device) region = pinned_at(address);
    for (unsigned at = 0; at < number; ++at) {
        if (attributes[at] == memory_type) {
            *static_cast<unsigned*>(values[at]) = !region ? 0 : region->kind == Kind::device ? 2 : 1;
        } else if (attributes[at] != range_start && attributes[at] != range_size) {
            violation("cuPointerGetAttributes: the attribute is unknown");
            return cudaErrorInvalidValue;
        } else if (region) {
            *static_cast<uint64_t*>(values[at]) = attributes[at] == range_start ? region->begin : region->end - region->begin;
        }
    }
    return cudaSuccess;
}

}  // namespace
}  // namespace sim

extern "C" cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                                        cudaDriverEntryPointQueryResult*) {
    *function = nullptr;
    if (strcmp(name, "cuEventQuery") == 0) *function = reinterpret_cast<void*>(sim::event_query);
    if (strcmp(name, "cuPointerGetAttributes") == 0) *function = reinterpret_cast<void*>(sim::pointer_attributes);
    return cudaSuccess;
}
