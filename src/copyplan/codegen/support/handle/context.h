// What a handle owns: kernels, transients and scratch, and what it knows of queued work.
#ifndef COPYPLAN_CONTEXT_H
#define COPYPLAN_CONTEXT_H
#include "handle/kernels.h"
#include "handle/memcpy.h"

#include <pthread.h>
#include <stdlib.h>

#ifndef CP_HOST_ALLOC
#define CP_HOST_ALLOC(bytes) malloc(bytes)
#define CP_HOST_FREE(address) free(address)
#endif

namespace cp {
inline namespace CP_SUPPORT {

enum class Memory { kPageable, kPinned, kDevice };
enum Access { kRead, kWrite };
enum Option { kThreads, kPinnedScratch, kDeviceScratch, kOptionCount };

struct Buffer {
  char* data;
  int64_t size;
  Memory memory;

  void release() {
    if (data && memory == Memory::kDevice) succeeded(cudaFree(data));
    if (data && memory == Memory::kPinned) succeeded(cudaFreeHost(data));
    if (data && memory == Memory::kPageable) CP_HOST_FREE(data);
    data = nullptr;
    size = 0;
  }

  // No queued work may use the old memory.
  int32_t reallocate(Memory kind, int64_t bytes) {
    release();
    void* fresh = nullptr;
    if (kind == Memory::kDevice) CP_CUDA(cudaMalloc(&fresh, bytes));
    if (kind == Memory::kPinned) CP_CUDA(cudaHostAlloc(&fresh, bytes, cudaHostAllocDefault));
    if (kind == Memory::kPageable && !(fresh = CP_HOST_ALLOC(bytes))) {
      return fail(kOutOfMemory, "", "cannot allocate %lld bytes of host memory", shown(bytes));
    }
    *this = {static_cast<char*>(fresh), bytes, kind};
    return kOk;
  }
};

// State that only some programs need, made on first use.
struct Attachment {
  void* state;
  void (*destroy)(void*);

  template <class T>
  T* get() {
    if (!state && (state = calloc(1, sizeof(T)))) {
      destroy = [](void* made) { static_cast<T*>(made)->close(); free(made); };
    }
    return static_cast<T*>(state);
  }

  void release() {
    if (state) destroy(state);
    state = nullptr;
  }
};

// Starts as all zeros.
struct Context {
  pthread_mutex_t lock;
  int generation;               // Of the process that first used it.
  int devices, device_plus_one;  // How many there are, and its own. 0 until that is known.
  cudaLibrary_t library;
  const void** kernels;   // By slot; null where the program lacks one.
  const double* profile;  // The cost model's coefficients, if it chooses at call time.
  Buffer* transients;
  int transient_count;
  int64_t options[kOptionCount];
  Attachment pool, scratch;

  cudaStream_t stream;
  cudaEvent_t last_use;  // Follows the last queued work on the handle's own memory.
  bool last_use_pending;
  bool uses_own_memory;      // This call may have queued such work.
  int32_t late_failure;  // Of a step that fell back and went on; the call returns it.

  // Host memory that queued work may still use. The caller's own work may use any argument.
  struct Use {
    Span span;
    Access access;
  };
  static constexpr int kUses = 16;
  Use uses[kUses];
  int use_count;
  bool callers_work;

  void queued(Span span, Access access) {
    for (int at = 0; at < use_count; ++at) {
      if (uses[at].access >= access && uses[at].span.low <= span.low && span.high <= uses[at].span.high) return;
    }
    if (span.empty()) return;
    if (use_count == kUses) {
      const Use& last = uses[--use_count];
      span = {min(span.low, last.span.low), max(span.high, last.span.high)};
      if (last.access == kWrite) access = kWrite;
    }
    uses[use_count++] = {span, access};
  }

  // Notes that everything queued so far has finished.
  void drained() {
    use_count = 0;
    callers_work = last_use_pending = false;
  }

  int32_t wait() {
    CP_CUDA(cudaStreamSynchronize(stream));
    drained();
    return kOk;
  }

  bool is_transient(Span span) const {
    for (const Buffer* own = transients; own < transients + transient_count; ++own) {
      if (int64_t(own->data) <= span.low && span.high <= int64_t(own->data) + own->size) return true;
    }
    return false;
  }

  // Waits if the host's access to `span` conflicts with queued work.
  int32_t before_host(Span span, Access access) {
    bool conflict = callers_work && !span.empty() && !is_transient(span);
    for (int at = 0; at < use_count && !conflict; ++at) {
      conflict = (access == kWrite || uses[at].access == kWrite) && meet(span, uses[at].span);
    }
    return conflict ? wait() : kOk;
  }

  // `span` is relative to the array's pointer.
  int32_t transient(int slot, Memory memory, Span span, char** array) {
    Buffer& buffer = transients[slot];
    const int64_t bytes = max(span.high - span.low, 1);
    if (buffer.size < bytes) {
      if (last_use_pending) CP_TRY(wait());
      CP_TRY(buffer.reallocate(memory, bytes));
    }
    *array = buffer.data - span.low;
    uses_own_memory = true;
    return kOk;
  }

  int32_t launch(int kernel, int64_t blocks, int threads, void** arguments) {
    if (blocks < 1) return kOk;
    CP_CUDA(cudaLaunchKernel(kernels[kernel], dim3(unsigned(blocks)), dim3(threads), arguments, 0, stream));
    return kOk;
  }

  // For a kernel that loops over the grid until `items` are done.
  int32_t launch_over(int kernel, int64_t items, int items_per_block, int threads, void** arguments) {
    return launch(kernel, items < 1 ? 0 : min((items - 1) / items_per_block + 1, 1 << 20), threads, arguments);
  }

  void release_scratch() {
    if (last_use_pending) succeeded(cudaEventSynchronize(last_use));
    scratch.release();
    pool.release();
  }
};

// The address at which a map's kernel reaches `array`. The checks found it pinned, unless no iteration touches it.
inline int32_t map_array(const void* array, Span span, char** mapped) {
  const Pinned first = span.empty() ? Pinned{} : pinned_from(span.low);
  *mapped = first.size ? first.on_device + (int64_t(array) - span.low) : nullptr;
  return cuda_status(first.error, "cudaHostGetDevicePointer");
}

inline void move_bytes(char* dst, const char* src, int64_t size) {
  CP_HOST_ACCESS(src, size, false);
  CP_HOST_ACCESS(dst, size, true);
  memcpy(dst, src, size);
}

// An element that a kernel takes by value. If the index is outside the array, the kernel never uses it.
template <class Element>
Element by_value(const char* element, Span array) {
  Element value = {};
  if (array.low <= int64_t(element) && int64_t(element + sizeof value) <= array.high) {
    CP_HOST_ACCESS(element, sizeof value, false);
    memcpy(&value, element, sizeof value);
  }
  return value;
}

}  // namespace
}  // namespace cp
#endif
