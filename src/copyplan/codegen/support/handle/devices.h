// Keeping a handle to its device, whichever is current in the thread that calls.
#ifndef COPYPLAN_DEVICES_H
#define COPYPLAN_DEVICES_H
#include "handle/context.h"

namespace cp {
inline namespace CP_SUPPORT {

// An argument in device memory. A list of them ends with one that has no name.
struct DeviceArray {
  int word;
  const char *name, *pointer;
};

// While it lives, the handle's device is the current one. With one device in all, it asks CUDA nothing.
class OnDevice {
 public:
  explicit OnDevice(Context& cx) : cx_(cx) {}
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    if (device_ != callers_) succeeded(cudaSetDevice(callers_));
  }

  // A handle that has no device yet takes the current one, and with `keep` stays on it.
  int32_t enter() {
    if (!(devices_ = __atomic_load_n(&cx_.devices, __ATOMIC_RELAXED))) {
      const cudaError_t error = cudaGetDeviceCount(&devices_);
      if (!succeeded(error) && !lacks_cuda(error)) return cuda_status(error, "cudaGetDeviceCount");
      if (error != cudaSuccess) devices_ = 1;
      __atomic_store_n(&cx_.devices, devices_, __ATOMIC_RELAXED);
    }
    if (devices_ < 2) return kOk;
    int current = 0;
    CP_CUDA(cudaGetDevice(&current));
    device_ = callers_ = current;
    const int own = __atomic_load_n(&cx_.device_plus_one, __ATOMIC_RELAXED) - 1;
    if (own < 0 || own == current) return kOk;
    CP_CUDA(cudaSetDevice(own));
    device_ = own;
    return kOk;
  }

  // Refuses the memory and the streams of another device.
  int32_t check(const int64_t* words, const DeviceArray* array, cudaStream_t stream) const {
    if (devices_ < 2) return kOk;
    for (; array->name; ++array) {
      cudaPointerAttributes found = {};
      if (words[array->word]) CP_CUDA(cudaPointerGetAttributes(&found, reinterpret_cast<void*>(words[array->word])));
      if (found.type == cudaMemoryTypeDevice && found.device != device_) {
        return fail(kWrongSideAccess, array->pointer, "array `%s` is on GPU %d, but the program runs on GPU %d", array->name, found.device, device_);
      }
    }
    // A thread that works on another device is likely to bring a stream of that one.
    // CUDA does not tell the device of a capturing stream, and the question would invalidate the capture.
    int of_stream = device_;
    if (stream && device_ != callers_ && !cx_.capturing) CP_CUDA(cudaStreamGetDevice(stream, &of_stream));
    if (of_stream != device_) return fail(kWrongSideAccess, "", "the stream is on GPU %d, but the program runs on GPU %d", of_stream, device_);
    return kOk;
  }

  void keep() { __atomic_store_n(&cx_.device_plus_one, device_ + 1, __ATOMIC_RELAXED); }

 private:
  Context& cx_;
  int devices_ = 0, device_ = 0, callers_ = 0;
};

}  // namespace
}  // namespace cp
#endif
