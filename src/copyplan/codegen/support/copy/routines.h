// The routines that do a described copy. Each waits for, or notes, the host memory that it touches.
#ifndef COPYPLAN_ROUTINES_H
#define COPYPLAN_ROUTINES_H
#include "copy/copy.h"

namespace cp {
inline namespace CP_SUPPORT {

enum Route { kPinnedUpload, kPinnedDownload, kPageableUpload, kPageableDownload, kDevice, kWithinHost };
// The last is no way to copy: it names the cost model's formula for what a batch adds.
enum class Method { kMemcpy, kKernel, kTiles, kZeroCopy, kStaged, kBatch };

inline bool is_pinned(Route route) { return route == kPinnedUpload || route == kPinnedDownload; }
inline bool on_host(Route route, End end) {
  return route == kWithinHost || (route != kDevice && (route == kPinnedUpload || route == kPageableUpload) == (end == kSrc));
}
// Of a route across the bus.
inline End host_end(Route route) { return on_host(route, kSrc) ? kSrc : kDst; }
inline Access access_to(End end) { return end == kSrc ? kRead : kWrite; }

// A copy whose ends share no axes. Each `Copy` gives one end, and their runs pair in order.
struct Reshape {
  Copy ends[2];

  Reshape(const char* src, char* dst, int64_t run, Dims src_dims, Dims dst_dims) : ends{Copy(src, dst, run), Copy(src, dst, run)} {
    for (const Dim& dim : src_dims) ends[kSrc].add({dim.extent.value, {dim.stride.value, 0}});
    for (const Dim& dim : dst_dims) ends[kDst].add({dim.extent.value, {0, dim.stride.value}});
  }
};

CP_API int32_t run_memcpy(Context& cx, Route route, const Copy& copy);
CP_API int32_t run_kernel(Context& cx, Route route, const Copy& copy);
CP_API int32_t run_tiles(Context& cx, Route route, const Copy& copy);
CP_API int32_t run_zero_copy(Context& cx, Route route, const Copy& copy);
CP_API int32_t run_staged(Context& cx, Route route, const Copy& copy);
CP_API int32_t run_staged(Context& cx, Route route, const Reshape& reshape);
// These run whichever of the above the handle's profile predicts to be fastest.
CP_API int32_t run_fastest(Context& cx, Route route, const Copy& copy);
CP_API int32_t run_fastest_without_zero_copy(Context& cx, Route route, const Copy& copy);

}  // namespace
}  // namespace cp
#endif
