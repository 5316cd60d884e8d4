// An index array.
#ifndef COPYPLAN_ENTRIES_H
#define COPYPLAN_ENTRIES_H
#include "handle/checked.h"

namespace cp {
inline namespace CP_SUPPORT {

// `count` indices of `width` bytes, `step` bytes apart, for an axis of `extent`.
struct Entries {
  const char* first;
  int64_t width, count, step, extent;

  int64_t operator[](int64_t at) const {
    CP_HOST_ACCESS(first + at * step, width, false);
    int32_t narrow;
    int64_t wide;
    return width == 4 ? (memcpy(&narrow, first + at * step, 4), narrow) : (memcpy(&wide, first + at * step, 8), wide);
  }
  Span covered() const { return span(first, 0, width, {{count, step}}); }

  bool all_fit() const {
    const auto largest = [&](auto index) {
      uint64_t found[4] = {};
      const auto take = [&](int64_t at, uint64_t& most) {
        CP_HOST_ACCESS(first + at * step, sizeof index, false);
        memcpy(&index, first + at * step, sizeof index);
        most = max(most, uint64_t(int64_t(index)));
      };
      int64_t at = 0;
      for (; at + 4 <= count; at += 4) take(at, found[0]), take(at + 1, found[1]), take(at + 2, found[2]), take(at + 3, found[3]);
      for (; at < count; ++at) take(at, found[0]);
      return max(max(found[0], found[1]), max(found[2], found[3]));
    };
    return (width == 4 ? largest(int32_t()) : largest(int64_t())) < uint64_t(extent);
  }
};

}  // namespace
}  // namespace cp
#endif
