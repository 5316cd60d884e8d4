// Questions to CUDA whose answer may be "no". They go to the driver, since the runtime would record
// such an answer as the thread's last error, in the place of one that the application has yet to read.
#ifndef COPYPLAN_DRIVER_H
#define COPYPLAN_DRIVER_H
#include "handle/checked.h"

namespace cp {
inline namespace CP_SUPPORT {

// Calls the driver's function `name`, which `found` remembers. The driver numbers its errors as the runtime does.
template <class... Arguments>
cudaError_t call_driver(void*& found, const char* name, Arguments... arguments) {
  void* function = __atomic_load_n(&found, __ATOMIC_RELAXED);
  if (!function) {
    if (!succeeded(cudaGetDriverEntryPointByVersion(name, &function, 12000, 0, nullptr)) || !function) return cudaErrorSymbolNotFound;
    __atomic_store_n(&found, function, __ATOMIC_RELAXED);
  }
  return cudaError_t(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...));
}

// While it lives, this thread may allocate, free and wait without invalidating anyone's stream capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline int32_t wait_for_event(cudaEvent_t event) {
  const RelaxedCapture relaxed;
  CP_CUDA(cudaEventSynchronize(event));
  return kOk;
}

CP_API int32_t poll(cudaEvent_t event, bool& reached) {
  static void* found;
  const RelaxedCapture relaxed;
  const cudaError_t state = call_driver(found, "cuEventQuery", event);
  reached = state == cudaSuccess;
  return state == cudaErrorNotReady ? kOk : cuda_status(state, "cudaEventQuery");
}

// The rest of the one pinned allocation or registration that holds a host address.
struct Pinned {
  int64_t size;  // 0 if the address is not pinned.
  char* on_device;
  cudaError_t error;  // If CUDA could not tell.
};

// The pinned ranges that this thread's current call has found. Many arrays often lie in one, and asking
// CUDA takes far longer than looking here. Between calls anything may be unpinned, so nothing is kept.
struct FoundPinned {
  struct Range {
    uint64_t start, size;
    char* on_device;

    Pinned from(uint64_t address) const { return {int64_t(start + size - address), on_device + (address - start), cudaSuccess}; }
  };
  static constexpr unsigned kKept = 8;
  Range ranges[kKept];
  unsigned found;
  bool in_call;
};

CP_API FoundPinned& found_pinned() {
  static thread_local FoundPinned known;
  return known;
}

CP_API Pinned pinned_from(int64_t address) {
  FoundPinned& known = found_pinned();
  for (unsigned at = 0; at < min(known.found, known.kKept); ++at) {
    if (address - known.ranges[at].start < known.ranges[at].size) return known.ranges[at].from(address);
  }
  static void* found;
  int attributes[] = {2, 11, 12};  // CU_POINTER_ATTRIBUTE_MEMORY_TYPE, _RANGE_START_ADDR and _RANGE_SIZE.
  uint64_t type = 0, start = 0, size = 0;
  void *values[] = {&type, &start, &size}, *on_device = nullptr;
  cudaError_t error = call_driver(found, "cuPointerGetAttributes", 3u, +attributes, +values, (unsigned long long)address);
  if (error == cudaSuccess && type) succeeded(error = cudaHostGetDevicePointer(&on_device, reinterpret_cast<void*>(address), 0));
  if (error != cudaSuccess || !type) return {0, nullptr, error == cudaErrorInvalidValue ? cudaSuccess : error};
  // Where kernels reach registered memory at other addresses, the range may be given in either kind.
  for (const uint64_t at : {uint64_t(address), uint64_t(on_device)}) {
    if (at - start >= size) continue;
    const FoundPinned::Range range = {address - (at - start), size, static_cast<char*>(on_device) - (at - start)};
    if (known.in_call) known.ranges[known.found++ % known.kKept] = range;
    return range.from(address);
  }
  return {4096 - address % 4096, static_cast<char*>(on_device), cudaSuccess};  // Memory is pinned by the page.
}

// The address at which kernels reach `array`, or null unless all of `span` is pinned, in however many pieces.
CP_API char* device_address(const void* array, Span span) {
  if (span.empty()) return nullptr;
  const Pinned first = pinned_from(span.low);
  if (!first.size) return nullptr;
  for (int64_t covered = first.size; covered < span.high - span.low;) {
    const Pinned next = pinned_from(span.low + covered);
    if (next.on_device != first.on_device + covered) return nullptr;
    covered += next.size;
  }
  return first.on_device + (int64_t(array) - span.low);
}

}  // namespace
}  // namespace cp
#endif
