// Choosing and launching the copy kernels that turn no tiles.
#ifndef COPYPLAN_LAUNCH_H
#define COPYPLAN_LAUNCH_H
#include "common/walk.h"
#include "copy/routines.h"

namespace cp {
inline namespace CP_SUPPORT {

template <class T>
void set_divisor(Divisor<T>& divisor, uint64_t value) {
  const int shift = value > 1 ? 64 - __builtin_clzll(value - 1) : 0, top = 8 * sizeof(T) - 1 + shift;
  const uint64_t scaled = top < 64 ? (uint64_t(1) << top) / value : uint64_t((__uint128_t(1) << top) / value);
  divisor = {T(value), T(scaled + 1), T(shift)};
}

template <class Index, class Offset>
void set_axis(WalkAxis<Index, Offset>& walk, const Axis& axis, int unit) {
  set_divisor(walk.extent, axis.extent);
  walk.src_stride = Offset(axis.stride[kSrc] / unit);
  walk.dst_stride = Offset(axis.stride[kDst] / unit);
}

// A kernel that the handle has, and the axes that its argument must list.
struct Choice {
  int slot = -1, rank = 0;
  explicit operator bool() const { return slot >= 0; }
};

// The kernel of the least rank for `axes`, if the copy's offsets in words can be counted in 32 bits.
inline Choice narrow_kernel(const Context& cx, const Copy& copy, Family family, int word, int axes) {
  constexpr int64_t kLimit = (int64_t(1) << 31) - (1 << 16);  // A last block's indices run past the count.
  const Span src = copy.span(kSrc), dst = copy.span(kDst);
  if (max(src.high - src.low, dst.high - dst.low) >= kLimit * max(word, 1)) return {};
  for (const int rank : kKernelRanks) {
    const int slot = copy_kernel(family, word, rank);
    if (rank >= axes && cx.kernels[slot]) return {slot, rank == kAnyRank ? max(axes, 1) : rank};
  }
  return {};
}

// The axis that splits a run into words. A run of one word has none.
inline Axis words_of_run(const Copy& copy, int word) { return {copy.run / word, {word, word}}; }
inline int word_axes(const Copy& copy, int word) { return copy.rank + (copy.run != word); }

// Lists `first`, unless it is 1 long, and the copy's axes, with strides in units. Pads to `rank` with unit axes.
template <class AnyWalk>
void fill_walk(AnyWalk& walk, int rank, const Copy& copy, const Axis& first, int unit) {
  walk.src = copy.base[kSrc];
  walk.dst = copy.base[kDst];
  walk.count = first.extent * copy.rows();
  walk.rank = 0;
  if (first.extent != 1) set_axis(walk.axes[walk.rank++], first, unit);
  for (int at = 0; at < copy.rank; ++at) set_axis(walk.axes[walk.rank++], copy.axes[at], unit);
  while (walk.rank < rank) set_axis(walk.axes[walk.rank++], {1, {0, 0}}, unit);
}

inline int32_t launch_walk(Context& cx, Choice kernel, const Copy& copy, const Axis& first, int unit, int items_per_thread) {
  Walk<kAnyRank> walk;
  fill_walk(walk, kernel.rank, copy, first, unit);
  walk.row_bytes = uint32_t(copy.run);
  void* arguments[] = {&walk};
  return cx.launch(kernel.slot, divide_up(walk.count, kBlockThreads * items_per_thread), kBlockThreads, arguments);
}

inline int32_t launch_wide(Context& cx, const Copy& copy) {
  WideWalk walk;
  walk.word = copy.aligned_word();
  fill_walk(walk, 1, copy, words_of_run(copy, walk.word), 1);
  void* arguments[] = {&walk};
  return cx.launch_over(copy_kernel(Family::kWide, 0, 0), walk.count, 4 * kBlockThreads, kBlockThreads, arguments);
}

// Launches the best of the handle's kernels that suits the copy's alignment and size.
inline int32_t launch_plain(Context& cx, const Copy& copy) {
  const int widest = copy.aligned_word();
  if (widest <= 4 && copy.run >= kLongRow) {
    // A row that starts anywhere touches at most this many aligned 16-byte slots.
    const Axis slots = {(copy.run + 30) / 16, {0, 0}};
    if (const Choice rows = narrow_kernel(cx, copy, Family::kRows, 0, copy.rank + 1)) return launch_walk(cx, rows, copy, slots, 1, 1);
  }
  for (int word = widest; word > 0; word /= 2) {
    const bool gathers = word <= 2 && int64_t(copy.base[kDst]) % 4 == 0 && copy.is_dense(kDst);
    if (const Choice gather = gathers ? narrow_kernel(cx, copy, Family::kGather, word, word_axes(copy, word)) : Choice{}) {
      return launch_walk(cx, gather, copy, words_of_run(copy, word), word, words_per_thread(4) * (4 / word));
    }
    if (const Choice words = narrow_kernel(cx, copy, Family::kWords, word, word_axes(copy, word))) {
      return launch_walk(cx, words, copy, words_of_run(copy, word), word, words_per_thread(word));
    }
  }
  return launch_wide(cx, copy);
}

}  // namespace
}  // namespace cp
#endif
