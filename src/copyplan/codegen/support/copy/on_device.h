// A copy within device memory, by one kernel that turns no tiles.
#ifndef COPYPLAN_ON_DEVICE_H
#define COPYPLAN_ON_DEVICE_H
#include "copy/launch.h"

namespace cp {
inline namespace CP_SUPPORT {

// Whether long rows lose small gaps between narrow runs, as an image does a channel. Any four bytes of such a row must
// come from within eight.
inline bool compacts(const Copy& copy) {
  constexpr int64_t kLeastRow = 3 * kCompactBytes;  // In shorter ones, the two ends cost what the rest gains.
  if (copy.rank == 0 || copy.run >= kLongRow || copy.aligned_word() > 2) return false;
  const Axis& runs = copy.axes[0];
  const int64_t gap = runs.stride[kSrc] - copy.run;
  return runs.stride[kDst] == copy.run && runs.extent * copy.run >= kLeastRow && gap > 0 && gap * divide_up(3, copy.run) <= 4;
}

inline int32_t launch_compact(Context& cx, Choice kernel, const Copy& copy) {
  const Axis& runs = copy.axes[0];
  const int64_t row_bytes = runs.extent * copy.run, threads = divide_up(row_bytes + 3, kCompactBytes) * 32;
  Walk<kAnyRank> walk;
  fill_walk(walk, kernel.rank, copy, {threads, {0, 0}}, 1);
  set_divisor(walk.axes[1].extent, copy.run);
  walk.count = uint32_t(threads * (copy.rows() / runs.extent));
  walk.row_bytes = uint32_t(row_bytes);
  void* arguments[] = {&walk};
  return cx.launch(kernel.slot, divide_up(walk.count, kBlockThreads), kBlockThreads, arguments);
}

CP_API int32_t run_kernel(Context& cx, Route, const Copy& copy) {
  const Choice compact = compacts(copy) ? narrow_kernel(cx, copy, Family::kCompact, 0, copy.rank + 1) : Choice{};
  return compact ? launch_compact(cx, compact, copy) : launch_plain(cx, copy);
}

}  // namespace
}  // namespace cp
#endif
