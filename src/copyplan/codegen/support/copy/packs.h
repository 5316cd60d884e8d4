// Whether a copy of narrow words can be read and written in packs of several, as cost/shape.py defines it.
#ifndef COPYPLAN_PACKS_H
#define COPYPLAN_PACKS_H
#include "copy/scatter.h"

namespace cp {
inline namespace CP_SUPPORT {

// Whether `end` falls into whole aligned packs of `width` bytes, and a pack
// starts with a run again after only a few.
inline bool fills_packs(const Copy& copy, End end, int64_t width) {
  constexpr int64_t kLongestPeriod = 16;
  if (int64_t(copy.base[end]) % width) return false;
  int order[kMostAxes], at = 0;
  sort_axes(copy.axes, copy.rank, end, order);
  int64_t chunk = copy.run;
  for (; chunk % width; chunk *= copy.axes[order[at++]].extent) {
    if (at == copy.rank || copy.axes[order[at]].stride[end] != chunk) return false;
    if (chunk > kLongestPeriod * (chunk & -chunk)) return false;
  }
  for (; at < copy.rank; ++at) {
    const int64_t stride = magnitude(copy.axes[order[at]].stride[end]);
    if (stride % width || (stride && stride < chunk)) return false;
  }
  return true;
}

// Whether it permutes axes, and `run_tiles` has a kernel of packs for it.
inline bool turns_in_packs(const Copy& copy) {
  constexpr int kMostPackedAxes = 4;
  const int word = copy.word();
  if (word > 4 || copy.rank + (copy.run != word) > kMostPackedAxes || !permutes(copy)) return false;
  const int width = word == 4 ? kWidestWord : 4;
  return fills_packs(copy, kSrc, width) && fills_packs(copy, kDst, width);
}

}  // namespace
}  // namespace cp
#endif
