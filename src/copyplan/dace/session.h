// Joins copyplan's entry points to a DaCe program: the handle's life, waits, and failures.
#ifndef COPYPLAN_DACE_SESSION_H
#define COPYPLAN_DACE_SESSION_H
#ifdef WITH_HIP
#error "copyplan's PlanCopies gave this SDFG CUDA calls, so DaCe's HIP back end cannot build it"
#endif
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>

#include <mutex>

namespace copyplan_dace {
namespace {

// With max_concurrent_streams=-1 DaCe passes the default stream, and never waits for it.
enum class Wait { kNever, kOnDefaultStream, kAlways };

// One handle, shared by the streams, threads and live instances of a program.
template <class Handle>
class Session {
 public:
  Session(int32_t (*create)(Handle**, const void*), void (*destroy)(Handle*), const char* (*message)())
      : create_(create), destroy_(destroy), message_(message) {}

  // If this fails the handle stays null, and every copy fails in turn.
  void open() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (users_++ == 0) checked(create_(&handle_, nullptr));
  }

  void close() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (--users_ > 0) return;
    destroy_(handle_);
    handle_ = nullptr;
  }

  Handle* handle() const { return handle_; }

  // Turns an entry point's status into an error that DaCe records and raises after the call.
  cudaError_t finish(int32_t status, cudaStream_t stream, Wait wait) const {
    if (status != COPYPLAN_OK) return checked(status);
    const bool waits = wait == Wait::kAlways || (wait == Wait::kOnDefaultStream && !stream);
    return waits ? cudaStreamSynchronize(stream) : cudaSuccess;
  }

 private:
  cudaError_t checked(int32_t status) const {
    if (status == COPYPLAN_OK) return cudaSuccess;
    fprintf(stderr, "copyplan: %s\n", message_());
    if (status == COPYPLAN_OUT_OF_MEMORY) return cudaErrorMemoryAllocation;
    return status == COPYPLAN_CUDA_ERROR ? cudaErrorUnknown : cudaErrorInvalidValue;
  }

  int32_t (*create_)(Handle**, const void*);
  void (*destroy_)(Handle*);
  const char* (*message_)();
  std::mutex mutex_;
  Handle* handle_ = nullptr;
  int users_ = 0;
};

}  // namespace
}  // namespace copyplan_dace
#endif
