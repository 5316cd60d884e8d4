// The life of a handle.
#ifndef COPYPLAN_HANDLE_H
#define COPYPLAN_HANDLE_H
#include "handle/alarms.h"
#include "handle/capture.h"
#include "handle/devices.h"

namespace cp {
inline namespace CP_SUPPORT {

constexpr int64_t kDefaultScratch = 64 << 20;

// One more in the child of each fork. Asking for the process's id would cost every call a system call.
inline int generation = 1;

inline pthread_mutex_t adopting = PTHREAD_MUTEX_INITIALIZER;

inline bool inherited(const Context& cx) {
  const int last = __atomic_load_n(&cx.generation, __ATOMIC_ACQUIRE);
  return last && last != generation;
}

// A forked child has none of its parent's other threads. If one of them held the lock, the handle is half changed.
inline bool adopt(Context& cx) {
  pthread_mutex_lock(&adopting);
  if (inherited(cx) && pthread_mutex_trylock(&cx.lock) == 0) {
    cx.pool = {};
    cx.devices = 0;
    __atomic_store_n(&cx.generation, generation, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&cx.lock);
  }
  pthread_mutex_unlock(&adopting);
  return !inherited(cx);
}

CP_API int32_t start_using(void* handle) {
  if (!handle) return fail(kInvalidArgument, "", "the handle is null");
  Context& cx = *static_cast<Context*>(handle);
  if (inherited(cx) && !adopt(cx)) return fail(kInvalidArgument, "", "this process was forked during another thread's call of the handle");
  __atomic_store_n(&cx.generation, generation, __ATOMIC_RELEASE);
  return kOk;
}

CP_API void destroy(void* handle) {
  Context* const cx = static_cast<Context*>(handle);
  if (!cx || inherited(*cx)) return;
  const RelaxedCapture relaxed;
  cx->release_scratch();
  cx->batches.release();
  cx->variants.release();
  cx->captures.release();
  cx->alarms.release();
  cx->checked_calls.release();
  for (int slot = 0; slot < cx->transient_count; ++slot) cx->transients[slot].release();
  if (cx->last_use) succeeded(cudaEventDestroy(cx->last_use));
  for (cudaLibrary_t* library = cx->libraries; *library; ++library) succeeded(cudaLibraryUnload(*library));
  pthread_mutex_destroy(&cx->lock);
  cx->schedules.release();
  cx->kept_words.release();
  free(cx);
}

inline int32_t load_kernels(Context& cx, const void* image, KernelList list) {
  if (!list.names[0].name) return kOk;
  if (!image && !list.linked) return fail(kInvalidArgument, "", "the image is null, and no kernels are linked in");
  const RelaxedCapture relaxed;
  const Bundle bundle = {static_cast<const char*>(image)};
  const bool bundled = image && strncmp(bundle.start, kBundle, sizeof kBundle) == 0;
  cudaLibrary_t* next = cx.libraries;
  const void* loaded = nullptr;
  for (int at = 0; list.names[at].name; ++at) {
    if (const void* const wanted = bundled ? bundle.image(at) : image; wanted != loaded) {
      cudaLibrary_t library = nullptr;
      CP_CUDA(cudaLibraryLoadData(&library, loaded = wanted, nullptr, nullptr, 0, nullptr, nullptr, 0));
      *next++ = library;
    }
    cudaKernel_t kernel = nullptr;
    if (image) CP_CUDA(cudaLibraryGetKernel(&kernel, next[-1], bundled ? bundle.symbol(at) : list.names[at].name));
    cx.kernels[list.names[at].slot] = image ? kernel : list.linked(at);
  }
  return kOk;
}

CP_API int32_t create(void** handle, const void* image, KernelList list, int kernels, int transients, const double* profile) {
  if (!handle) return fail(kInvalidArgument, "", "the place for the handle is null");
  *handle = nullptr;
  static pthread_once_t counting_forks = PTHREAD_ONCE_INIT;
  pthread_once(&counting_forks, [] { pthread_atfork(nullptr, nullptr, [] { ++generation, pthread_mutex_init(&adopting, nullptr); }); });
  const size_t lists = transients * sizeof(Buffer) + kernels * sizeof(void*) + (kernels + 1) * sizeof(cudaLibrary_t);
  Context* const cx = static_cast<Context*>(calloc(1, sizeof(Context) + lists));
  if (!cx) return fail(kOutOfMemory, "", "cannot allocate a handle");
  pthread_mutex_init(&cx->lock, nullptr);
  cx->transients = reinterpret_cast<Buffer*>(cx + 1);
  cx->transient_count = transients;
  cx->profile = profile;
  cx->kernels = reinterpret_cast<const void**>(cx->transients + transients);
  cx->libraries = reinterpret_cast<cudaLibrary_t*>(const_cast<void**>(cx->kernels + kernels));
  cx->options[kPinnedScratch] = cx->options[kDeviceScratch] = kDefaultScratch;
  if (const int32_t status = load_kernels(*cx, image, list)) {
    destroy(cx);
    return status;
  }
  *handle = cx;
  return kOk;
}

CP_API int32_t configure(void* handle, int32_t option, int64_t value) {
  CP_TRY(start_using(handle));
  if (option < 0 || option >= kOptionCount) return fail(kInvalidArgument, "", "there is no option %d", int(option));
  if (value < 0) return fail(kInvalidArgument, "", "option %d cannot be negative", int(option));
  Context& cx = *static_cast<Context*>(handle);
  pthread_mutex_lock(&cx.lock);
  cx.release_scratch();
  cx.options[option] = value;
  pthread_mutex_unlock(&cx.lock);
  return kOk;
}

struct Transient {
  Memory memory;
  Span span;
};

inline int32_t allocate(Context& cx, std::initializer_list<Transient> transients) {
  if (overflowed()) return fail_overflow("");
  OnDevice device(cx);
  CP_TRY(device.enter());
  device.keep();
  int slot = 0;
  for (const Transient& wanted : transients) CP_TRY(cx.grow_transient(slot++, wanted.memory, wanted.span, true));
  return kOk;
}

CP_API int32_t reserve(void* handle, std::initializer_list<Transient> transients) {
  CP_TRY(start_using(handle));
  Context& cx = *static_cast<Context*>(handle);
  pthread_mutex_lock(&cx.lock);
  const int32_t status = allocate(cx, transients);
  pthread_mutex_unlock(&cx.lock);
  return status;
}

inline bool was_captured(void* handle) { return handle && __atomic_load_n(&static_cast<Context*>(handle)->captures.any, __ATOMIC_RELAXED); }

CP_API int32_t wait_for(void* handle, void* stream) {
  CP_TRY(start_using(handle));
  OnDevice device(*static_cast<Context*>(handle));
  CP_TRY(device.enter());
  bool capturing = false;
  // Only a stream that records is refused: on any other, work may be left unfinished.
  if (is_capturing(static_cast<cudaStream_t>(stream), capturing)) return kCudaError;
  if (capturing) return refuse_capture("so it cannot be waited for");
  const RelaxedCapture relaxed;
  CP_CUDA(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
  Context& cx = *static_cast<Context*>(handle);
  if (!__atomic_load_n(&cx.alarms.state, __ATOMIC_RELAXED)) return kOk;
  pthread_mutex_lock(&cx.lock);
  const int32_t status = report_alarms(cx, true);
  pthread_mutex_unlock(&cx.lock);
  return status;
}

}  // namespace
}  // namespace cp
#endif
