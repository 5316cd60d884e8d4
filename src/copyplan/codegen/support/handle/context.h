// What a handle owns: kernels, transients and scratch, and what it knows of queued work.
#ifndef COPYPLAN_CONTEXT_H
#define COPYPLAN_CONTEXT_H
#include "handle/buffer.h"
#include "handle/kernels.h"
#include "handle/list.h"
#include "handle/memcpy.h"

#include <pthread.h>
#include <stdlib.h>

namespace cp {
inline namespace CP_SUPPORT {

enum Access { kRead, kWrite };
enum Option { kThreads, kPinnedScratch, kDeviceScratch, kOptionCount };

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

// What the handle holds for the graphs that have recorded its calls.
struct Captures {
  struct Constant {
    Buffer host, device;
  };
  // The end of a capture's last call that used the handle's memory.
  struct LastUse {
    unsigned long long capture;
    cudaEvent_t event;
    bool recorded;
    cudaStream_t stream;
    pthread_t thread;  // One `stream` may name a stream of each thread.
  };
  bool any;
  List<LastUse> last_uses;  // Of the latest captures, the oldest first.
  List<Buffer> kept;
  List<Constant> constants;
  cudaStream_t rehearsal, aside;

  void release() {
    for (Buffer& buffer : kept) buffer.release();
    for (Constant& constant : constants) constant.host.release(), constant.device.release();
    for (const LastUse& last : last_uses) succeeded(cudaEventDestroy(last.event));
    last_uses.release();
    kept.release();
    constants.release();
    for (cudaStream_t own : {rehearsal, aside}) {
      if (own) succeeded(cudaStreamDestroy(own));
    }
  }
};

inline int32_t refuse_capture(const char* why) { return fail(kNotCapturable, "", "the stream is capturing, and %s", why); }

// Starts as all zeros.
struct Context {
  pthread_mutex_t lock;
  int generation;               // Of the process that last used it.
  int devices, device_plus_one;  // How many there are, and its own. 0 until that is known.
  cudaLibrary_t* libraries;  // Ends with null.
  const void** kernels;   // By slot; null where the program lacks one.
  const double* profile;  // The cost model's coefficients, if it chooses at call time.
  Attachment schedules;   // Of batch/independent.h.
  Attachment kept_words;  // Of copy/table.h.
  Buffer* transients;
  int transient_count;
  int64_t options[kOptionCount];
  Attachment checked_calls;
  Attachment pool, lanes, batches, variants, alarms;
  Captures captures;

  // The current lane. Where work overlaps, both change from one step to the next.
  cudaStream_t stream;
  Attachment scratch;
  void (*abandon_lanes)(Context&);  // Set from a fork to its join, which it stands in for after a failure.

  // Work is recorded, to run at any later time and any number of times. The steps of such a call run twice: see capture.h.
  bool capturing, rehearsing;
  bool records_pageable;  // A program's plain memcpy calls go into a graph as CUDA takes them.
  bool serves_process;    // Nobody can order a replay with all its other calls, so recorded work uses no scratch.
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
  bool sides_meet;  // So may this call's, through a device array: both sides can have a view of managed memory.

  bool may_use_scratch() const { return !capturing || !serves_process; }

  // Call it before queueing the work.
  int32_t queued(Span span, Access access) {
    if (!capturing) return note(span, access), kOk;
    return records_pageable ? kOk : require_pinned(span);
  }

  int32_t require_pinned(Span span) {
    if (span.empty() || device_address(reinterpret_cast<void*>(span.low), span)) return kOk;
    return late_failure = refuse_capture("a copy has an end in pageable host memory");
  }

  void note(Span span, Access access) {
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

  // Notes that everything queued on the stream so far has finished.
  void drained() {
    if (abandon_lanes) return;
    use_count = 0;
    callers_work = last_use_pending = false;
  }

  // Waits for the current lane, and so for all earlier work that the current step depends on.
  int32_t wait() {
    if (capturing) return refuse_capture("the host would have to wait for it");
    const RelaxedCapture relaxed;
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

  int32_t host_work() const { return capturing ? refuse_capture("the program works on the host, which a replay would not repeat") : kOk; }

  // Waits if the host's access to `span` conflicts with queued work.
  int32_t before_host(Span span, Access access) {
    if (span.empty()) return kOk;
    CP_TRY(host_work());
    // The caller's work may be a replay, which uses transients too.
    bool conflict = (callers_work || sides_meet) && (captures.any || !is_transient(span));
    for (int at = 0; at < use_count && !conflict; ++at) {
      conflict = (access == kWrite || uses[at].access == kWrite) && meet(span, uses[at].span);
    }
    return conflict ? wait() : kOk;
  }

  // Call it for each buffer that a step's work uses. If that is recorded, the memory lasts as long as the handle.
  int32_t use(Buffer& buffer) {
    uses_own_memory = true;
    if (!capturing || rehearsing || buffer.kept || !buffer.data) return kOk;
    if (!captures.kept.add(buffer)) return fail(kOutOfMemory, "", "cannot allocate a list of buffers");
    buffer.kept = true;
    return kOk;
  }

  // Gives `buffer` new memory, once the work that may use the old is done.
  int32_t reallocate(Buffer& buffer, Memory memory, int64_t bytes) {
    if (buffer.data && !buffer.kept) {
      // Nothing of a recorded call has run, and any other has made its stream follow `last_use`.
      const int32_t status = !capturing ? wait() : last_use_pending ? wait_for_event(last_use) : kOk;
      if (status) return late_failure = status;
    }
    return buffer.reallocate(memory, bytes);
  }

  // For recorded work: device memory that holds a copy of `bytes` from now on, and never changes.
  int32_t constant(const void* bytes, int64_t size, char** on_device) {
    for (const Captures::Constant& known : captures.constants) {
      if (known.host.size == size && !memcmp(known.host.data, bytes, size)) return *on_device = known.device.data, kOk;
    }
    Captures::Constant made = {};
    const int32_t status = [&]() -> int32_t {
      CP_TRY(made.host.reallocate(Memory::kPageable, size));
      CP_TRY(made.device.reallocate(Memory::kDevice, size));
      memcpy(made.host.data, bytes, size);
      CP_TRY(copy_now(made.device, made.host));
      return captures.constants.add(made) ? kOk : fail(kOutOfMemory, "", "cannot allocate a list of buffers");
    }();
    if (status) made.device.release(), made.host.release();
    *on_device = made.device.data;
    return status;
  }

  // `span` is relative to the array's pointer.
  int32_t transient(int slot, Memory memory, Span span, char** array) {
    // A call that is rehearsed may yet be refused, and must then have changed nothing.
    CP_TRY(grow_transient(slot, memory, span, rehearsing));
    *array = transients[slot].data - span.low;
    return use(transients[slot]);
  }

  int32_t grow_transient(int slot, Memory memory, Span span, bool keep_values) {
    Buffer &buffer = transients[slot], larger = {};
    const int64_t bytes = max(span.high - span.low, 1);
    if (buffer.size >= bytes) return kOk;
    if (last_use_pending) CP_TRY(wait_for_event(last_use));
    if (!keep_values || !buffer.data) return buffer.reallocate(memory, bytes);
    CP_TRY(larger.reallocate(memory, bytes));
    const int32_t status = copy_now(larger, buffer);
    (status ? larger : buffer).release();
    if (!status) buffer = larger;
    return status;
  }

  // Copies all of `src`, apart from the call's stream and from any capture.
  int32_t copy_now(const Buffer& dst, const Buffer& src) {
    if (dst.memory != Memory::kDevice) return memcpy(dst.data, src.data, src.size), kOk;
    const RelaxedCapture relaxed;
    if (!captures.aside) CP_CUDA(cudaStreamCreateWithFlags(&captures.aside, cudaStreamNonBlocking));
    const cudaMemcpyKind kind = src.memory == Memory::kDevice ? cudaMemcpyDeviceToDevice : cudaMemcpyHostToDevice;
    CP_CUDA(cudaMemcpyAsync(dst.data, src.data, src.size, kind, captures.aside));
    CP_CUDA(cudaStreamSynchronize(captures.aside));
    return kOk;
  }

  int32_t launch(int kernel, int64_t blocks, int threads, void** arguments, int shared_bytes = 0) {
    if (blocks < 1) return kOk;
    CP_CUDA(cudaLaunchKernel(kernels[kernel], dim3(unsigned(blocks)), dim3(threads), arguments, shared_bytes, stream));
    return kOk;
  }

  // For a kernel that loops over the grid until `items` are done.
  int32_t launch_over(int kernel, int64_t items, int items_per_block, int threads, void** arguments, int shared_bytes = 0) {
    return launch(kernel, items < 1 ? 0 : min((items - 1) / items_per_block + 1, 1 << 20), threads, arguments, shared_bytes);
  }

  void release_scratch() {
    if (last_use_pending) wait_for_event(last_use);
    lanes.release();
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
