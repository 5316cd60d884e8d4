// The life of a handle, and what surrounds every call.
#ifndef COPYPLAN_HANDLE_H
#define COPYPLAN_HANDLE_H
#include "handle/context.h"

namespace cp {
namespace {

constexpr int64_t kDefaultScratch = 64 << 20;

inline void destroy(void* handle) {
  Context* const cx = static_cast<Context*>(handle);
  if (!cx) return;
  cx->release_scratch();
  for (int slot = 0; slot < cx->transient_count; ++slot) cx->transients[slot].release();
  if (cx->last_use) succeeded(cudaEventDestroy(cx->last_use));
  if (cx->library) succeeded(cudaLibraryUnload(cx->library));
  pthread_mutex_destroy(&cx->lock);
  free(cx);
}

inline int32_t load_kernels(Context& cx, const void* image, const char* const* names, const void* (*linked)(int)) {
  if (!names[0]) return kOk;
  if (!image && !linked) return fail(kInvalidArgument, "", "the image is null, and no kernels are linked in");
  if (image) CP_CUDA(cudaLibraryLoadData(&cx.library, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
  for (int at = 0; names[at]; ++at) {
    cudaKernel_t kernel = nullptr;
    if (image) CP_CUDA(cudaLibraryGetKernel(&kernel, cx.library, names[at]));
    cx.kernels[at] = image ? kernel : linked(at);
  }
  return kOk;
}

// `names` ends with null.
template <class Handle>
int32_t create(Handle** handle, const void* image, const char* const* names, const void* (*linked)(int), int transients) {
  if (!handle) return fail(kInvalidArgument, "", "the place for the handle is null");
  *handle = nullptr;
  int kernels = 0;
  while (names[kernels]) ++kernels;
  Context* const cx = static_cast<Context*>(calloc(1, sizeof(Context) + transients * sizeof(Buffer) + kernels * sizeof(void*)));
  if (!cx) return fail(kOutOfMemory, "", "cannot allocate a handle");
  pthread_mutex_init(&cx->lock, nullptr);
  cx->transients = reinterpret_cast<Buffer*>(cx + 1);
  cx->transient_count = transients;
  cx->kernels = reinterpret_cast<const void**>(cx->transients + transients);
  cx->options[kPinnedScratch] = cx->options[kDeviceScratch] = kDefaultScratch;
  if (const int32_t status = load_kernels(*cx, image, names, linked)) {
    destroy(cx);
    return status;
  }
  *handle = reinterpret_cast<Handle*>(cx);
  return kOk;
}

inline int32_t configure(void* handle, int32_t option, int64_t value) {
  if (!handle) return fail(kInvalidArgument, "", "the handle is null");
  if (option < 0 || option >= kOptionCount) return fail(kInvalidArgument, "", "there is no option %d", int(option));
  if (value < 0) return fail(kInvalidArgument, "", "option %d cannot be negative", int(option));
  Context& cx = *static_cast<Context*>(handle);
  pthread_mutex_lock(&cx.lock);
  cx.release_scratch();
  cx.options[option] = value;
  pthread_mutex_unlock(&cx.lock);
  return kOk;
}

inline int32_t wait_for(void* handle, void* stream) {
  if (!handle) return fail(kInvalidArgument, "", "the handle is null");
  CP_CUDA(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
  return kOk;
}

template <class Body>
int32_t run_in_order(Context& cx, Body body) {
  // An earlier call may have used the handle's memory on another stream.
  if (cx.last_use_pending) CP_CUDA(cudaStreamWaitEvent(cx.stream, cx.last_use, 0));
  CP_TRY(body(cx));
  CP_TRY(cx.late_failure);
  if (!cx.uses_own_memory) return kOk;
  if (!cx.last_use) CP_CUDA(cudaEventCreateWithFlags(&cx.last_use, cudaEventDisableTiming));
  CP_CUDA(cudaEventRecord(cx.last_use, cx.stream));
  cx.last_use_pending = true;
  return kOk;
}

// An argument in device memory. A list of them ends with one that has no name.
struct DeviceArray {
  int word;
  const char *name, *pointer;
};

template <class Check, class Body>
int32_t call(void* handle, void* stream, const int64_t*, const DeviceArray*, Check check, Body body) {
  if (!handle) return fail(kInvalidArgument, "", "the handle is null");
  overflowed() = false;
  CP_TRY(check());
  if (overflowed()) return fail_overflow("");
  Context& cx = *static_cast<Context*>(handle);
  pthread_mutex_lock(&cx.lock);
  cx.stream = static_cast<cudaStream_t>(stream);
  cx.callers_work = true;
  cx.uses_own_memory = false;
  cx.late_failure = kOk;
  const int32_t status = run_in_order(cx, body);
  // After a failure nothing records what is still queued, so nothing may be.
  if (status != kOk) succeeded(cudaStreamSynchronize(cx.stream));
  pthread_mutex_unlock(&cx.lock);
  return status;
}

}  // namespace
}  // namespace cp
#endif
