// A copy described at run time. With the symbols' values known, more axes may merge.
#ifndef COPYPLAN_COPY_H
#define COPYPLAN_COPY_H
#include "handle/context.h"

namespace cp {
inline namespace CP_SUPPORT {

// Every axis that is kept is at least 2 long, and the elements can be counted in 63 bits.
constexpr int kMostAxes = 64;
constexpr int kWidestWord = 16;
constexpr int64_t kCacheLine = 64;
constexpr int64_t kLongRow = 192;  // Shorter rows have too many ends for the kernel that realigns them.

enum End { kSrc, kDst };

inline End other(End end) { return end == kSrc ? kDst : kSrc; }

inline int64_t magnitude(int64_t n) { return n < 0 ? -n : n; }
inline int64_t divide_up(int64_t n, int64_t by) { return (n + by - 1) / by; }

// The last of `count` ascending keys that is at most `value`, or else the first.
template <class Key>
int64_t last_at_most(int64_t count, int64_t value, Key key) {
  int64_t found = 0;
  for (; count > 1; count -= count / 2) {
    if (key(found + count / 2) <= value) found += count / 2;
  }
  return found;
}

struct Axis {
  int64_t extent;
  int64_t stride[2];  // By end, in bytes.
};

// `run` contiguous bytes at every index of `axes`, which are innermost first.
struct Copy {
  char* base[2];
  int64_t run;
  int rank = 0;
  Axis axes[kMostAxes];

  Copy(const char* src, char* dst, int64_t run, std::initializer_list<Axis> list = {})
      : base{const_cast<char*>(src), dst}, run(run) {
    for (const Axis& axis : list) add(axis);
    order_by(kDst);
  }

  Copy(const Copy& from) : base{from.base[kSrc], from.base[kDst]}, run(from.run) {
    for (int at = 0; at < from.rank; ++at) add(from.axes[at]);
  }

  void add(const Axis& axis) {
    if (axis.extent != 1) axes[rank++] = axis;
  }

  // Makes `end` run forwards through memory, and merges what is then dense on both ends.
  void order_by(End end) {
    for (int at = 0; at < rank; ++at) {
      Axis axis = axes[at];
      if (axis.stride[end] < 0) {
        for (int side : {kSrc, kDst}) {
          base[side] += (axis.extent - 1) * axis.stride[side];
          axis.stride[side] = -axis.stride[side];
        }
      }
      int place = at;
      for (; place > 0 && axes[place - 1].stride[end] > axis.stride[end]; --place) axes[place] = axes[place - 1];
      axes[place] = axis;
    }
    int kept = 0;
    for (int at = 0; at < rank; ++at) {
      const Axis& axis = axes[at];
      const auto follows = [&](int side) {
        return axis.stride[side] == (kept ? axes[kept - 1].extent * axes[kept - 1].stride[side] : run);
      };
      if (follows(kSrc) && follows(kDst)) {
        (kept ? axes[kept - 1].extent : run) *= axis.extent;
      } else {
        axes[kept++] = axis;
      }
    }
    rank = kept;
  }

  int64_t rows() const {
    int64_t count = 1;
    for (int at = 0; at < rank; ++at) count *= axes[at].extent;
    return count;
  }

  Span span(End end) const {
    Span covered = {int64_t(base[end]), int64_t(base[end]) + run};
    for (int at = 0; at < rank; ++at) {
      const int64_t reach = (axes[at].extent - 1) * axes[at].stride[end];
      (reach < 0 ? covered.low : covered.high) += reach;
    }
    return covered;
  }

  bool is_dense(End end) const {
    int64_t dense = run;
    for (int at = 0; at < rank; dense *= axes[at++].extent) {
      if (axes[at].stride[end] != dense) return false;
    }
    return true;
  }

  // The widest word that divides the run, every stride and `more`.
  int word(int64_t more = 0) const {
    int64_t bits = more | run | kWidestWord;
    for (int at = 0; at < rank; ++at) bits |= axes[at].stride[kSrc] | axes[at].stride[kDst];
    return int(bits & -bits);
  }

  int aligned_word() const { return word(int64_t(base[kSrc]) | int64_t(base[kDst])); }

  // If `end` is pinned, uses its device address, and walks it in order so that requests on the bus coalesce.
  bool map(End end) {
    char* const address = device_address(base[end], span(end));
    if (!address) return false;
    base[end] = address;
    order_by(end);
    return true;
  }
};

}  // namespace
}  // namespace cp
#endif
