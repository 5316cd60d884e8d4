// Any copy in the fewest flat, 2-D and 3-D memcpy calls. It needs no scratch.
#ifndef COPYPLAN_TRANSFER_H
#define COPYPLAN_TRANSFER_H
#include "copy/pitches.h"
#include "copy/routines.h"

namespace cp {
inline namespace CP_SUPPORT {

inline int32_t transfer_once(Context& cx, const Copy& copy, CallAxes call, char* src, char* dst, cudaMemcpyKind kind) {
  if (call.height < 0) {
    CP_CUDA(cudaMemcpyAsync(dst, src, copy.run, kind, cx.stream));
    return kOk;
  }
  const Axis& rows = copy.axes[call.height];
  if (call.depth < 0) {
    CP_CUDA(cudaMemcpy2DAsync(dst, rows.stride[kDst], src, rows.stride[kSrc], copy.run, rows.extent, kind, cx.stream));
    return kOk;
  }
  const Axis& slices = copy.axes[call.depth];
  const auto describe = [&](cudaPitchedPtr& pitched, char* address, End end) {
    pitched.ptr = address;
    pitched.pitch = rows.stride[end];
    pitched.xsize = copy.run;
    pitched.ysize = slices.stride[end] / rows.stride[end];
  };
  cudaMemcpy3DParms box = {};
  describe(box.srcPtr, src, kSrc);
  describe(box.dstPtr, dst, kDst);
  box.extent.width = copy.run;
  box.extent.height = rows.extent;
  box.extent.depth = slices.extent;
  box.kind = kind;
  CP_CUDA(cudaMemcpy3DAsync(&box, cx.stream));
  return kOk;
}

inline int32_t transfer(Context& cx, const Copy& copy, cudaMemcpyKind kind) {
  const CallAxes call = widest_call(copy);
  for (int64_t number = 0, calls = copy.rows() / call.rows; number < calls; ++number) {
    char *src = copy.base[kSrc], *dst = copy.base[kDst];
    int64_t rest = number;
    for (int at = 0; rest > 0; ++at) {
      if (at == call.height || at == call.depth) continue;
      const Axis& axis = copy.axes[at];
      src += rest % axis.extent * axis.stride[kSrc];
      dst += rest % axis.extent * axis.stride[kDst];
      rest /= axis.extent;
    }
    CP_TRY(transfer_once(cx, copy, call, src, dst, kind));
  }
  return kOk;
}

CP_API int32_t run_memcpy(Context& cx, Route route, const Copy& copy) {
  const bool from_host = on_host(route, kSrc), to_host = on_host(route, kDst);
  // CUDA may carry out a copy between two host ends at once.
  for (const End end : {kSrc, kDst}) {
    if (route == kWithinHost) CP_TRY(cx.before_host(copy.span(end), access_to(end)));
  }
  for (const End end : {kSrc, kDst}) {
    if (on_host(route, end)) CP_TRY(cx.queued(copy.span(end), access_to(end)));
  }
  const cudaMemcpyKind from_device = to_host ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
  return transfer(cx, copy, !from_host ? from_device : to_host ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice);
}

// Does a reshape in the segments within which both ends stay on their innermost axis.
inline int32_t transfer_segments(Context& cx, Route route, const Reshape& reshape) {
  const Copy* const ends = reshape.ends;
  for (int64_t position = 0, total = ends[kSrc].rows(); position < total;) {
    char* start[2];
    Axis segment = {total - position, {0, 0}};
    for (const End end : {kSrc, kDst}) {
      start[end] = ends[end].base[end];
      int64_t rest = position;
      for (int at = 0; at < ends[end].rank; ++at) {
        const Axis& axis = ends[end].axes[at];
        if (at == 0) segment.extent = min(segment.extent, axis.extent - rest % axis.extent), segment.stride[end] = axis.stride[end];
        start[end] += rest % axis.extent * axis.stride[end];
        rest /= axis.extent;
      }
    }
    CP_TRY(run_memcpy(cx, route, Copy(start[kSrc], start[kDst], ends[kSrc].run, {segment})));
    position += segment.extent;
  }
  return kOk;
}

}  // namespace
}  // namespace cp
#endif
