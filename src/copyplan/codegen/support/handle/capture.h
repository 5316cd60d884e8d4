// A call on a stream that is being captured into a CUDA graph.
//
// Whether it can be recorded depends on its sizes and addresses. So its steps first run into a capture of the
// handle's own, which is thrown away: a refusal then comes before the caller's stream is touched.
#ifndef COPYPLAN_CAPTURE_H
#define COPYPLAN_CAPTURE_H
#include "handle/context.h"

namespace cp {
inline namespace CP_SUPPORT {

// Refuses a stream whose use would fail, or would break a capture.
inline int32_t is_capturing(cudaStream_t stream, bool& capturing) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t error = cudaStreamIsCapturing(stream, &status);
  capturing = status == cudaStreamCaptureStatusActive;
  if (succeeded(error)) {
    return status == cudaStreamCaptureStatusInvalidated ? fail(kNotCapturable, "", "the stream's capture is already invalidated") : kOk;
  }
  if (error == cudaErrorStreamCaptureImplicit) {
    return fail(kNotCapturable, "", "the default stream cannot be used while a blocking stream is capturing");
  }
  return lacks_cuda(error) ? kOk : cuda_status(error, "cudaStreamIsCapturing");
}

// A function object of any type, which must outlive this.
template <class... Parameters>
struct Callback {
  template <class Function>
  Callback(const Function& function)
      : state(&function), run([](const void* state, Parameters... given) { return (*static_cast<const Function*>(state))(given...); }) {}
  int32_t operator()(Parameters... given) const { return run(state, given...); }

  const void* state;
  int32_t (*run)(const void*, Parameters...);
};

inline int32_t run_on(Context& cx, cudaStream_t stream, Callback<Context&> steps) {
  cx.stream = stream;
  const int32_t status = steps(cx);
  if (cx.abandon_lanes) cx.abandon_lanes(cx);
  return status ? status : cx.late_failure;
}

inline int32_t rehearse(Context& cx, Callback<Context&> steps) {
  cudaStream_t& own = cx.captures.rehearsal;
  if (!own) CP_CUDA(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  CP_CUDA(cudaStreamBeginCapture(own, cudaStreamCaptureModeRelaxed));
  cx.rehearsing = true;
  const int32_t status = run_on(cx, own, steps);
  cx.rehearsing = false;
  cudaGraph_t graph = nullptr;
  const cudaError_t error = cudaStreamEndCapture(own, &graph);
  if (succeeded(error)) succeeded(cudaGraphDestroy(graph));
  if (error == cudaErrorStreamCaptureInvalidated && status != kNotCapturable) {
    return fail(kNotCapturable, "", "the program makes a CUDA call that a stream capture cannot record");
  }
  return status ? status : cuda_status(error, "cudaStreamEndCapture");
}

// Nothing says when a capture has ended, so the entry of one is taken over only after many others.
inline int32_t last_use_in(Context& cx, unsigned long long capture, Captures::LastUse*& found) {
  constexpr int64_t kMostCaptures = 256;
  List<Captures::LastUse>& known = cx.captures.last_uses;
  for (found = known.begin(); found < known.end(); ++found) {
    if (found->capture == capture) return kOk;
  }
  cudaEvent_t event = nullptr;
  if (known.size == kMostCaptures) {
    event = known[0].event;
    memmove(known.items, known.items + 1, --known.size * sizeof *found);
  }
  if (!event) CP_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  if (!known.add({capture, event, false, nullptr, {}})) return succeeded(cudaEventDestroy(event)), fail(kOutOfMemory, "", "cannot allocate a list of captures");
  found = &known.last();
  return kOk;
}

// Calls on different streams of one capture take turns with the handle's memory, as they do outside it.
inline int32_t record_in_turn(Context& cx, cudaStream_t stream, Callback<Context&> steps) {
  cudaStreamCaptureStatus status;
  unsigned long long capture = 0;
  CP_CUDA(cudaStreamGetCaptureInfo(stream, &status, &capture));
  Captures::LastUse* last = nullptr;
  CP_TRY(last_use_in(cx, capture, last));
  const bool follows = last->stream == stream && pthread_equal(last->thread, pthread_self());
  if (last->recorded && !follows) CP_CUDA(cudaStreamWaitEvent(stream, last->event, 0));
  const int32_t ran = run_on(cx, stream, steps);
  CP_CUDA(cudaEventRecord(last->event, stream));
  *last = {capture, last->event, true, stream, pthread_self()};
  return ran;
}

// The graph gets no event of the handle's: its owner orders the replays with the handle's other calls.
__attribute__((cold, noinline)) inline int32_t record(Context& cx, cudaStream_t stream, Callback<Context&> steps) {
  const RelaxedCapture relaxed;
  CP_TRY(rehearse(cx, steps));
  __atomic_store_n(&cx.captures.any, true, __ATOMIC_RELAXED);
  return cx.uses_own_memory ? record_in_turn(cx, stream, steps) : run_on(cx, stream, steps);
}

}  // namespace
}  // namespace cp
#endif
