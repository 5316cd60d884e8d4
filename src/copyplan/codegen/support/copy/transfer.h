// Any copy in the fewest flat, 2-D and 3-D memcpy calls. It needs no scratch.
#ifndef COPYPLAN_TRANSFER_H
#define COPYPLAN_TRANSFER_H
#include "copy/pitches.h"

namespace cp {
namespace {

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

}  // namespace
}  // namespace cp
#endif
