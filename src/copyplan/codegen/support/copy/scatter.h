// What a kernel without tiles wastes on a copy that permutes axes, as cost/shape.py defines it.
#ifndef COPYPLAN_SCATTER_H
#define COPYPLAN_SCATTER_H
#include "copy/copy.h"

namespace cp {
inline namespace CP_SUPPORT {

constexpr int64_t kSector = 32;

// Lists axes from the fastest of `end` to its slowest. Those along which it stands still come last.
inline void sort_axes(const Axis* axes, int rank, End end, int* order) {
  const auto key = [&](int at) { return uint64_t(magnitude(axes[at].stride[end])) - 1; };
  for (int at = 0; at < rank; ++at) {
    int place = at;
    for (; place > 0 && key(order[place - 1]) > key(at); --place) order[place] = order[place - 1];
    order[place] = at;
  }
}

// Whether the runs are short, and the source runs fastest along another axis than the destination.
inline bool permutes(const Copy& copy) {
  if (copy.rank < 2 || copy.run >= kSector) return false;
  int by_src[kMostAxes], by_dst[kMostAxes];
  sort_axes(copy.axes, copy.rank, kSrc, by_src);
  sort_axes(copy.axes, copy.rank, kDst, by_dst);
  return by_src[0] != by_dst[0];
}

// The bytes of the source's sectors, if each `block_rows` runs in the destination's order are fetched by themselves.
inline int64_t fetched_bytes(const Copy& copy, const int* by_src, const int* by_dst, int64_t block_rows) {
  int64_t side[kMostAxes], rows = 1, span = copy.run, pieces = 1;
  for (int at = 0; at < copy.rank; ++at) {
    rows *= side[by_dst[at]] = min(copy.axes[by_dst[at]].extent, block_rows / rows);
  }
  for (int at = 0; at < copy.rank; ++at) {
    const int64_t stride = magnitude(copy.axes[by_src[at]].stride[kSrc]), count = side[by_src[at]];
    stride <= max(span, kSector) ? span += (count - 1) * stride : pieces *= count;
  }
  return copy.rows() / rows * pieces * max(span, kSector);
}

// The bytes that are fetched more than once, because their neighbours belong to other blocks.
inline int64_t scattered_bytes(const Copy& copy) {
  constexpr int64_t kBlockRows = 256;
  if (!permutes(copy)) return 0;
  int by_src[kMostAxes], by_dst[kMostAxes];
  sort_axes(copy.axes, copy.rank, kSrc, by_src);
  sort_axes(copy.axes, copy.rank, kDst, by_dst);
  return max(fetched_bytes(copy, by_src, by_dst, kBlockRows) - fetched_bytes(copy, by_src, by_dst, copy.rows()), 0);
}

inline bool worth_tiling(const Copy& copy, int64_t scattered) { return 2 * scattered >= copy.run * copy.rows(); }
inline bool worth_tiling(const Copy& copy) { return worth_tiling(copy, scattered_bytes(copy)); }

}  // namespace
}  // namespace cp
#endif
