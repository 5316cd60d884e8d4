// Joins copyplan's entry points to a DaCe program: the handle's life, waits, and failures.
#ifndef COPYPLAN_DACE_SESSION_H
#define COPYPLAN_DACE_SESSION_H
#ifdef WITH_HIP
#error "copyplan's PlanCopies gave this SDFG CUDA calls, so DaCe's HIP back end cannot build it"
#endif
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>

#include <atomic>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

namespace copyplan_dace {
namespace {

// With max_concurrent_streams=-1 DaCe passes the default stream, and never waits for it.
enum class Wait { kNever, kOnDefaultStream, kAlways };

// One handle, shared by the streams, threads and live instances of a program.
template <class Handle>
class Session {
 public:
  using Options = std::vector<std::pair<int32_t, int64_t>>;

  Session(int32_t (*create)(Handle**, const void*), int32_t (*configure)(Handle*, int32_t, int64_t),
          void (*destroy)(Handle*), const char* (*message)(), Options options)
      : create_(create), configure_(configure), destroy_(destroy), message_(message), options_(std::move(options)) {}

  // If this fails, every copy tries again and reports why.
  void open() {
    ++users_;
    start();
  }

  void close() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (--users_ == 0) destroy_(handle_.exchange(nullptr));
  }

  // Calls an entry point, and turns its status into an error that DaCe records and raises after the call.
  // GT4Py's cartesian back end runs no init code, so the handle may still have to be made.
  template <class Call>
  cudaError_t run(Call call, cudaStream_t stream, Wait wait) {
    int32_t status = handle_ ? COPYPLAN_OK : start();
    if (status == COPYPLAN_OK) status = call(handle_.load());
    if (status != COPYPLAN_OK) return failure(status);
    const bool waits = wait == Wait::kAlways || (wait == Wait::kOnDefaultStream && !stream);
    return waits ? cudaStreamSynchronize(stream) : cudaSuccess;
  }

 private:
  int32_t start() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (handle_) return COPYPLAN_OK;
    Handle* made = nullptr;
    int32_t status = create_(&made, nullptr);
    for (const auto& option : options_) {
      if (status == COPYPLAN_OK) status = configure_(made, option.first, option.second);
    }
    if (status == COPYPLAN_OK) handle_ = made;
    else destroy_(made);
    return status;
  }

  cudaError_t failure(int32_t status) const {
    // Without its init code, DaCe has no place to record an error.
    if (users_ == 0) throw std::runtime_error(message_());
    fprintf(stderr, "copyplan: %s\n", message_());
    if (status == COPYPLAN_OUT_OF_MEMORY) return cudaErrorMemoryAllocation;
    return status == COPYPLAN_CUDA_ERROR ? cudaErrorUnknown : cudaErrorInvalidValue;
  }

  int32_t (*create_)(Handle**, const void*);
  int32_t (*configure_)(Handle*, int32_t, int64_t);
  void (*destroy_)(Handle*);
  const char* (*message_)();
  const Options options_;
  std::mutex mutex_;
  std::atomic<Handle*> handle_{nullptr};
  std::atomic<int> users_{0};
};

}  // namespace
}  // namespace copyplan_dace
#endif
