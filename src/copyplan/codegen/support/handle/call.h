// What surrounds every call of an entry point.
#ifndef COPYPLAN_CALL_H
#define COPYPLAN_CALL_H
#include "handle/capture.h"
#include "handle/handle.h"

namespace cp {
inline namespace CP_SUPPORT {

template <class Body>
int32_t run_in_order(Context& cx, Body body) {
  // An earlier call may have used the handle's memory on another stream.
  if (cx.last_use_pending) CP_CUDA(cudaStreamWaitEvent(cx.stream, cx.last_use, 0));
  CP_TRY(body(cx));
  CP_TRY(cx.late_failure);
  if (cx.alarms.state && report_alarms(cx, false)) {
    // The device may meet bad indices of this call too, which must not be laid to a later one.
    CP_TRY(cx.wait());
    report_alarms(cx, true);
    return kOutOfBounds;
  }
  if (!cx.uses_own_memory) return kOk;
  if (!cx.last_use) CP_CUDA(cudaEventCreateWithFlags(&cx.last_use, cudaEventDisableTiming));
  CP_CUDA(cudaEventRecord(cx.last_use, cx.stream));
  cx.last_use_pending = true;
  return kOk;
}

template <class Check, class Body>
int32_t check_and_run(Context& cx, cudaStream_t stream, const int64_t* words, const DeviceArray* on_device, Check check, Body body) {
  OnDevice device(cx);
  CP_TRY(device.enter());
  overflowed() = false;
  CP_TRY(check());
  if (overflowed()) return fail_overflow("");
  CP_TRY(is_capturing(stream, cx.capturing));
  CP_TRY(device.check(words, on_device, stream));
  device.keep();
  cx.stream = stream;
  cx.callers_work = true;
  cx.sides_meet = false;
  cx.uses_own_memory = false;
  cx.late_failure = kOk;
  if (cx.capturing) return record(cx, stream, body);
  const int32_t status = run_in_order(cx, body);
  if (status == kOk) return kOk;
  // After a failure nothing records what is still queued, so nothing may be.
  const RelaxedCapture relaxed;
  if (cx.abandon_lanes) cx.abandon_lanes(cx);
  succeeded(cudaStreamSynchronize(stream));
  return status;
}

// `words` are the arguments, and `on_device` says which of them are in device memory.
CP_API int32_t call(void* handle, void* stream, const int64_t* words, const DeviceArray* on_device, Callback<> check, Callback<Context&> body) {
  CP_TRY(start_using(handle));
  Context& cx = *static_cast<Context*>(handle);
  pthread_mutex_lock(&cx.lock);
  FoundPinned& pinned = found_pinned();
  pinned.in_call = true;
  const int32_t status = check_and_run(cx, static_cast<cudaStream_t>(stream), words, on_device, check, body);
  pinned.in_call = false;
  pinned.found = 0;
  pthread_mutex_unlock(&cx.lock);
  return status;
}

}  // namespace
}  // namespace cp
#endif
