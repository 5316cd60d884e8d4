// CUDA's memcpy calls, for host memory that may be registered in pieces.
//
// CUDA refuses a call whose host end is partly registered or spans two registrations, before it
// moves anything. Such a call is halved until each part lies in one kind of memory.
#ifndef COPYPLAN_MEMCPY_H
#define COPYPLAN_MEMCPY_H
#include "handle/driver.h"

namespace cp {
inline namespace CP_SUPPORT {

// The operands of a flat, 2-D or 3-D call. Width, height and depth are axes 0, 1 and 2.
struct Memcpy {
  struct Operand {
    const char* base;
    size_t stride[3];
  } dst, src;
  size_t extent[3];
  cudaMemcpyKind kind;
  cudaStream_t stream;

  // `whole` makes the call as it was written.
  template <class Whole>
  cudaError_t queue(Whole whole) const {
    if (kind != cudaMemcpyHostToDevice && kind != cudaMemcpyDeviceToHost) return whole();
    // A refusal would replace an error that the application has yet to read, so then it pays to look first.
    if (cudaPeekAtLastError() != cudaSuccess && looks_mixed()) return in_halves();
    const cudaError_t error = whole();
    return error == cudaErrorInvalidValue && may_be_mixed() ? (cudaGetLastError(), in_halves()) : error;
  }

 private:
  Span host_span() const {
    const Operand& host = kind == cudaMemcpyHostToDevice ? src : dst;
    Span span = {int64_t(host.base), int64_t(host.base) + 1};
    for (int axis = 0; axis < 3; ++axis) span.high += (extent[axis] - 1) * host.stride[axis];
    return extent[0] && extent[1] && extent[2] ? span : Span{0, 0};
  }

  // Sees every registration but one that lies within a page.
  __attribute__((cold, noinline)) bool looks_mixed() const {
    constexpr int64_t kPage = 4096;
    const Span span = host_span();
    if (span.empty()) return false;
    if (const int64_t size = pinned_from(span.low).size) return size < span.high - span.low;
    for (int64_t page = (span.low / kPage + 1) * kPage; page < span.high; page += kPage) {
      if (pinned_from(page).size) return true;
    }
    return pinned_from(span.high - 1).size > 0;
  }

  __attribute__((cold, noinline)) bool may_be_mixed() const {
    const Span span = host_span();
    return span.high - span.low > max(pinned_from(span.low).size, 1);
  }

  cudaError_t issue() const {
    char* const to = const_cast<char*>(dst.base);
    if (extent[1] * extent[2] == 1) return ::cudaMemcpyAsync(to, src.base, extent[0], kind, stream);
    if (extent[2] == 1) return ::cudaMemcpy2DAsync(to, dst.stride[1], src.base, src.stride[1], extent[0], extent[1], kind, stream);
    cudaMemcpy3DParms box = {};
    box.dstPtr = {to, dst.stride[1], extent[0], dst.stride[2] / dst.stride[1]};
    box.srcPtr = {const_cast<char*>(src.base), src.stride[1], extent[0], src.stride[2] / src.stride[1]};
    box.extent = {extent[0], extent[1], extent[2]};
    box.kind = kind;
    return ::cudaMemcpy3DAsync(&box, stream);
  }

  __attribute__((cold, noinline)) cudaError_t in_halves() const {
    const int axis = extent[2] > 1 ? 2 : extent[1] > 1;
    Memcpy first = *this, second = *this;
    second.extent[axis] -= first.extent[axis] /= 2;
    second.dst.base += first.extent[axis] * dst.stride[axis];
    second.src.base += first.extent[axis] * src.stride[axis];
    for (const Memcpy* half : {&first, &second}) {
      if (const cudaError_t error = half->queue([half] { return half->issue(); })) return error;
    }
    return cudaSuccess;
  }
};

CP_API cudaError_t memcpy_flat(void* dst, const void* src, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  const Memcpy call = {{static_cast<char*>(dst), {1}}, {static_cast<const char*>(src), {1}}, {size, 1, 1}, kind, stream};
  return call.queue([&] { return ::cudaMemcpyAsync(dst, src, size, kind, stream); });
}

CP_API cudaError_t memcpy_2d(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, size_t width, size_t height,
                             cudaMemcpyKind kind, cudaStream_t stream) {
  const Memcpy call = {{static_cast<char*>(dst), {1, dst_pitch}}, {static_cast<const char*>(src), {1, src_pitch}}, {width, height, 1}, kind, stream};
  return call.queue([&] { return ::cudaMemcpy2DAsync(dst, dst_pitch, src, src_pitch, width, height, kind, stream); });
}

// For linear memory, with both positions zero.
CP_API cudaError_t memcpy_3d(const cudaMemcpy3DParms* box, cudaStream_t stream) {
  const auto operand = [](const cudaPitchedPtr& end) {
    return Memcpy::Operand{static_cast<char*>(end.ptr), {1, end.pitch, end.pitch * end.ysize}};
  };
  const Memcpy call = {operand(box->dstPtr), operand(box->srcPtr), {box->extent.width, box->extent.height, box->extent.depth}, box->kind, stream};
  return call.queue([&] { return ::cudaMemcpy3DAsync(box, stream); });
}

// Within `cp` these hide CUDA's functions, so that every copy reads as the call that it makes. As
// functions they would be ambiguous with CUDA's, which are found through their arguments' types.
[[maybe_unused]] constexpr auto cudaMemcpyAsync = [](auto... arguments) { return memcpy_flat(arguments...); };
[[maybe_unused]] constexpr auto cudaMemcpy2DAsync = [](auto... arguments) { return memcpy_2d(arguments...); };
[[maybe_unused]] constexpr auto cudaMemcpy3DAsync = [](auto... arguments) { return memcpy_3d(arguments...); };

}  // namespace
}  // namespace cp
#endif
