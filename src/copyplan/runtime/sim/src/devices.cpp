// The devices, and which of them is each thread's current one.
#include "simulator.h"

namespace sim {

thread_local int current_device = 0;

namespace {

bool is_device(int device) { return 0 <= device && device < device_count; }

// Those of an H100, or -1.
int attribute_value(cudaDeviceAttr attribute) {
    switch (attribute) {
        case cudaDevAttrMaxThreadsPerBlock: return 1024;
        case cudaDevAttrMaxSharedMemoryPerBlock: return default_shared;
        case cudaDevAttrWarpSize: return 32;
        case cudaDevAttrMaxPitch: return 0x7FFFFFFF;
        case cudaDevAttrMultiProcessorCount: return 132;
        case cudaDevAttrComputeCapabilityMajor: return 9;
        case cudaDevAttrComputeCapabilityMinor: return 0;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: return largest_shared;
    }
    return -1;
}

}  // namespace
}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
    ApiCall call("cudaGetDeviceCount");
    if (call.injected()) return call.fail();
    *count = device_count;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
    ApiCall call("cudaGetDevice");
    if (call.injected()) return call.fail();
    *device = current_device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    ApiCall call("cudaSetDevice");
    if (call.injected()) return call.fail();
    if (!is_device(device)) return call.fail(cudaErrorInvalidDevice);
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    ApiCall call("cudaDeviceGetAttribute");
    if (call.injected()) return call.fail();
    if (!is_device(device)) return call.fail(cudaErrorInvalidDevice);
    if (attribute_value(attribute) < 0) return call.reject(cudaErrorInvalidValue, "the attribute is unknown");
    *value = attribute_value(attribute);
    return cudaSuccess;
}

// The current device, without counting as a call.
int cp_sim_current_device() { return current_device; }

void cp_sim_set_device(int device) { current_device = device; }

}  // extern "C"
