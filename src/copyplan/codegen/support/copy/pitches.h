// Which axes of a copy one memcpy call can cover.
#ifndef COPYPLAN_PITCHES_H
#define COPYPLAN_PITCHES_H
#include "copy/copy.h"

namespace cp {
inline namespace CP_SUPPORT {

constexpr int64_t kLargestPitch = 2147483647;

// Axis numbers, or -1, and the runs that a call then moves.
struct CallAxes {
  int height, depth;
  int64_t rows;
};

inline CallAxes widest_call(const Copy& copy) {
  CallAxes flat = {-1, -1, 1}, deep = flat;
  for (int inner = 0; inner < copy.rank; ++inner) {
    const Axis& rows = copy.axes[inner];
    const auto pitched = [&](End end) { return copy.run <= rows.stride[end] && rows.stride[end] <= kLargestPitch; };
    if (!pitched(kSrc) || !pitched(kDst)) continue;
    if (rows.extent > flat.rows) flat = {inner, -1, rows.extent};
    for (int outer = 0; outer < copy.rank; ++outer) {
      const Axis& slices = copy.axes[outer];
      // A 3-D call gives the distance between slices as a number of rows.
      const auto stacked = [&](End end) {
        return slices.stride[end] % rows.stride[end] == 0 && slices.stride[end] / rows.stride[end] >= rows.extent;
      };
      if (outer != inner && stacked(kSrc) && stacked(kDst) && rows.extent * slices.extent > deep.rows) {
        deep = {inner, outer, rows.extent * slices.extent};
      }
    }
  }
  return deep.rows > flat.rows ? deep : flat;
}

}  // namespace
}  // namespace cp
#endif
