// For each copy kernel but the one of tiles.h: whether a copy fits it, and its launch.
#ifndef COPYPLAN_LAUNCH_H
#define COPYPLAN_LAUNCH_H
#include "copy/copy.h"
#include "common/walk.h"

namespace cp {
namespace {

template <class T>
Divisor<T> divisor(uint64_t value) {
  const int shift = value > 1 ? 64 - __builtin_clzll(value - 1) : 0, top = 8 * sizeof(T) - 1 + shift;
  const uint64_t scaled = top < 64 ? (uint64_t(1) << top) / value : uint64_t((__uint128_t(1) << top) / value);
  return {T(value), T(scaled + 1), T(shift)};
}

// Whether the words of a copy, and both ends' offsets in words, can be counted in 32 bits.
inline bool narrow(const Copy& copy, int word) {
  constexpr int64_t kLimit = (int64_t(1) << 31) - (1 << 16);  // A last block's indices run past the count.
  const Span src = copy.span(kSrc), dst = copy.span(kDst);
  return max(src.high - src.low, dst.high - dst.low) < kLimit * word;
}

// Lists `leading` and then the copy's axes, with strides in units, and pads with unit axes.
template <int Rank, class AnyWalk>
void fill_walk(AnyWalk& walk, const Copy& copy, int unit, std::initializer_list<Axis> leading) {
  int rank = 0;
  const auto add = [&](const Axis& axis) {
    walk.extent[rank] = divisor<decltype(walk.count)>(axis.extent);
    walk.src_stride[rank] = axis.stride[kSrc] / unit;
    walk.dst_stride[rank++] = axis.stride[kDst] / unit;
    walk.count *= axis.extent;
  };
  walk.src = copy.base[kSrc];
  walk.dst = copy.base[kDst];
  walk.count = 1;
  for (const Axis& axis : leading) add(axis);
  for (int at = 0; at < copy.rank; ++at) add(copy.axes[at]);
  while (rank < Rank) add({1, {0, 0}});
}

template <int Rank, class AnyWalk>
void fill_words(AnyWalk& walk, const Copy& copy, int word, int unit) {
  if (copy.run == word) return fill_walk<Rank>(walk, copy, unit, {});
  fill_walk<Rank>(walk, copy, unit, {{copy.run / word, {word, word}}});
}

template <int Size, int Rank>
bool fits_words(const Copy& copy) {
  return copy.aligned_word() >= Size && copy.rank + (copy.run != Size) <= Rank && narrow(copy, Size);
}

template <int Size, int Rank>
int32_t launch_words(Context& cx, int kernel, const Copy& copy, int words_per_block = kBlockThreads * words_per_thread(Size)) {
  Walk<Rank> walk = {};
  fill_words<Rank>(walk, copy, Size, Size);
  void* arguments[] = {&walk};
  return cx.launch(kernel, divide_up(walk.count, words_per_block), kBlockThreads, arguments);
}

template <int Size, int Rank>
bool fits_gather(const Copy& copy) {
  int64_t dense = copy.run;
  for (int at = 0; at < copy.rank; dense *= copy.axes[at++].extent) {
    if (copy.axes[at].stride[kDst] != dense) return false;
  }
  return int64_t(copy.base[kDst]) % 4 == 0 && fits_words<Size, Rank>(copy);
}

template <int Size, int Rank>
int32_t launch_gather(Context& cx, int kernel, const Copy& copy) {
  return launch_words<Size, Rank>(cx, kernel, copy, kBlockThreads * words_per_thread(4) * (4 / Size));
}

template <int Rank>
bool fits_rows(const Copy& copy) {
  return copy.run >= kLongRow && copy.rank < Rank && narrow(copy, 1);
}

template <int Rank>
int32_t launch_rows(Context& cx, int kernel, const Copy& copy) {
  Walk<Rank> walk = {};
  // A row that starts anywhere touches at most this many aligned 16-byte slots.
  fill_walk<Rank>(walk, copy, 1, {{(copy.run + 30) / 16, {0, 0}}});
  walk.row_bytes = uint32_t(copy.run);
  void* arguments[] = {&walk};
  return cx.launch(kernel, divide_up(walk.count, kBlockThreads), kBlockThreads, arguments);
}

template <int Rank>
int32_t launch_wide(Context& cx, int kernel, const Copy& copy) {
  WideWalk<Rank> walk = {};
  walk.word = copy.aligned_word();
  fill_words<Rank>(walk, copy, int(walk.word), 1);
  void* arguments[] = {&walk};
  return cx.launch_over(kernel, walk.count, 4 * kBlockThreads, kBlockThreads, arguments);
}

}  // namespace
}  // namespace cp
#endif
