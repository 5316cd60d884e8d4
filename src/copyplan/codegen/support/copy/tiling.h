// Cutting a copy into tiles.
#ifndef COPYPLAN_TILING_H
#define COPYPLAN_TILING_H
#include "copy/launch.h"
#include "copy/scatter.h"

namespace cp {
inline namespace CP_SUPPORT {

// How a kernel covers a tile. By end: the words that a thread moves at once, and how often it does.
struct TileKernel {
  int word, parts[2], turns[2], shared_bytes;
};

// The axes of a copy, the words of its run included, split so that each end's packs lie within its first few.
struct TileAxes {
  int rank = 0;
  Axis axes[kAnyRank + 3];
  uint64_t whole[2] = {};  // By end, a bit for each of those few.
  bool packs_fit = true;

  // The copy has at most `kAnyRank` axes, and both ends fill the kernel's packs.
  TileAxes(const Copy& copy, const TileKernel& kernel) {
    if (copy.run != kernel.word) axes[rank++] = words_of_run(copy, kernel.word);
    for (int from = 0; from < copy.rank; ++from) axes[rank++] = copy.axes[from];
    for (End end : {kSrc, kDst}) {
      if (kernel.parts[end] > 1) split(end, kernel.parts[end]);
    }
  }

 private:
  void split(End end, int64_t missing) {
    int order[kAnyRank + 3], at = 0;
    sort_axes(axes, rank, end, order);
    for (; missing > 1; ++at) {
      Axis& axis = axes[order[at]];
      const int64_t extent = axis.extent;
      // Each axis costs time, so among many a short one is better spanned whole.
      if (extent % missing == 0 && extent > (rank < 6 ? missing : 16)) {
        whole[other(end)] |= (whole[other(end)] >> order[at] & 1) << rank;
        axes[rank++] = {extent / missing, {missing * axis.stride[kSrc], missing * axis.stride[kDst]}};
        axis.extent = missing;
      }
      whole[end] |= uint64_t(1) << order[at];
      missing /= min(missing, extent & -extent);
    }
    if (end == kDst) packs_fit = at <= kPackAxes;
  }
};

// A tile is a box over all axes of a copy. Most sides may be 1.
class Tiling {
 public:
  Tiling(const Copy& copy, const TileKernel& kernel, const TileAxes& axes, int rank)
      : copy_(copy), kernel_(kernel), given_(axes), word_(kernel.word), rank_(rank) {
    for (int at = 0; at < rank; ++at) {
      axes_[at] = at < axes.rank ? axes.axes[at] : Axis{1, {0, 0}};
      side_[at] = in_packs(kSrc, at) || in_packs(kDst, at) ? uint32_t(axes_[at].extent) : 1;
    }
    for (End end : {kSrc, kDst}) sort_axes(axes_, rank, end, order_[end]);
  }

  // Makes the tile as large as a block can cover. False if not even the packs of both ends fit into one.
  bool plan() {
    if (!given_.packs_fit || !can_cover()) return false;
    grow();
    for (End end : {kSrc, kDst}) deal(end);
    if (lay_out(true) > kernel_.shared_bytes) lay_out(false);
    return true;
  }

  // Returns the number of tiles.
  int64_t describe(Tiles<kAnyRank>& tiles) const {
    uint32_t unit[kAnyRank];
    tiles.src = copy_.base[kSrc];
    tiles.dst = copy_.base[kDst];
    tiles.rank = rank_;
    tiles.start = 0;
    tiles.outside = kIdleThread | kIdleTurn;
    // A tile has at most 2^12 words, or 2^14 along eight axes, so its fields and their carry bits need under 30 bits.
    for (uint32_t axis = 0, next = 1; axis < uint32_t(rank_); ++axis) {
      unit[axis] = side_[axis] > 1 && !(in_packs(kSrc, axis) && in_packs(kDst, axis)) ? next : 0;
      if (!unit[axis]) continue;
      const uint32_t field = 2u << (31 - __builtin_clz(max(reach(kSrc, axis), reach(kDst, axis)) - 1));
      tiles.start += (field - side_[axis]) * next;
      tiles.outside |= field * next;
      next *= 2 * field;
    }
    describe_pass(tiles, kReadPass, kSrc, unit);
    describe_pass(tiles, kWritePass, kDst, unit);
    return describe_walk(tiles, unit);
  }

 private:
  bool in_packs(End end, int axis) const { return given_.whole[end] >> axis & 1; }

  static constexpr int kTooFewToTopUp = 4;  // With so few turns, a part of one more costs what it gains.

  // The first axis of `end` that the tile does not cover, or -1; and the words up to there.
  int open_axis(End end, uint32_t& length) const {
    length = 1;
    for (int axis : order(end)) {
      length *= side_[axis];
      if (side_[axis] < axes_[axis].extent) return axis;
    }
    return -1;
  }

  // Lengthens the tile on whichever end it is shorter, for as long as a block can cover it.
  void grow() {
    for (bool grows[2] = {true, true}; grows[kSrc] || grows[kDst];) {
      uint32_t length[2];
      const int open[2] = {open_axis(kSrc, length[kSrc]), open_axis(kDst, length[kDst])};
      const End end = !grows[kDst] || (grows[kSrc] && length[kSrc] < length[kDst]) ? kSrc : kDst;
      const int axis = open[end];
      if (axis < 0) return;
      // A whole axis leaves no sliver of a tile at its end.
      const int64_t extent = axes_[axis].extent, doubled = 2 * side_[axis];
      grows[end] = (2 * extent <= 3 * doubled && widen(axis, uint32_t(extent))) || (doubled < extent && widen(axis, uint32_t(doubled)));
      if (!grows[end] && kernel_.turns[kSrc] > kTooFewToTopUp) top_up(axis, length[end] / side_[axis] * word_);
    }
  }

  // Widens by less than doubling would, in whole sectors. A step along the axis adds `bytes` to the tile's length.
  void top_up(int axis, uint32_t bytes) {
    const uint32_t before = side_[axis];
    for (uint32_t eighths = 7; eighths > 0; --eighths) {
      const uint32_t side = before + before * eighths / 8;
      if (side > before && side < axes_[axis].extent && side * bytes % kSector == 0 && widen(axis, side)) return;
    }
  }

  bool widen(int axis, uint32_t side) {
    const uint32_t before = side_[axis];
    side_[axis] = side;
    if (can_cover()) return true;
    side_[axis] = before;
    return false;
  }

  bool can_cover() {
    int64_t words = 1;
    for (int at = 0; at < rank_; ++at) words *= side_[at];
    if (words > kBlockThreads * kernel_.parts[kSrc] * kernel_.turns[kSrc]) return false;
    return words <= kBlockThreads || (deal(kSrc) <= kernel_.turns[kSrc] && deal(kDst) <= kernel_.turns[kDst]);
  }

  // Deals the fastest axes of `end` to the threads and the rest to turns, whose number it returns. A thread
  // counts once for each word of its pack.
  int deal(End end) {
    uint32_t room = kBlockThreads * kernel_.parts[end], turns = 1;
    for (int axis : order(end)) {
      const uint32_t length = side_[axis], threads = threads_[end][axis] = min(length, room);
      room /= threads;
      turns *= (length + threads - 1) / threads;
    }
    return int(turns);
  }

  // The indices along an axis that threads and turns get to, which may be more than its side.
  uint32_t reach(End end, int axis) const { return (side_[axis] + threads_[end][axis] - 1) / threads_[end][axis] * threads_[end][axis]; }

  // Places the tile in shared memory in the source's order, and returns its bytes. Padding makes
  // the strides that a writing warp takes odd numbers of banks.
  int lay_out(bool padded) {
    const uint32_t bank = max(word_, 4);
    bool within_warp[kAnyRank];
    uint32_t words = 1, bytes = word_;
    for (int axis : order(kDst)) {
      within_warp[axis] = side_[axis] > 1 && words < 32u * kernel_.parts[kDst] && !in_packs(kSrc, axis);
      words *= side_[axis];
    }
    for (int axis : order(kSrc)) {
      if (padded && within_warp[axis] && bytes >= 4 * bank) bytes = ((bytes + bank - 1) / bank | 1) * bank;
      shared_[axis] = bytes;
      bytes *= side_[axis];
    }
    return int(bytes);
  }

  void describe_pass(Tiles<kAnyRank>& tiles, TilePass pass, End end, const uint32_t* unit) const {
    TilePlace* const turn = tiles.turn[pass];
    uint32_t turns = 1;
    turn[0] = {};
    for (int at = 0; at < rank_; ++at) {
      const int axis = order_[end][at];
      const uint32_t threads = threads_[end][axis], earlier = turns;
      const TilePlace step = tiles.axes[at].step[pass] = {uint32_t(axes_[axis].stride[end] / word_), shared_[axis], unit[axis]};
      set_divisor(tiles.axes[at].threads[pass], threads);
      for (uint32_t index = threads; index < side_[axis]; index += threads) {
        for (uint32_t n = 0; n < earlier; ++n) {
          const TilePlace& from = turn[n];
          turn[turns++] = {from.global + index * step.global, from.shared + index * step.shared, from.digits + index * step.digits};
        }
      }
    }
    while (turns < kMostTurns) turn[turns++] = {0, 0, kIdleTurn};
  }

  // Tiles that continue each other in memory come first, since they may share cache lines. Returns their number.
  int64_t describe_walk(Tiles<kAnyRank>& tiles, const uint32_t* unit) const {
    bool listed[kAnyRank] = {};
    int rank = 0;
    int64_t total = 1;
    const auto add = [&](int axis) {
      if (axis < 0 || listed[axis]) return;
      listed[axis] = true;
      const Axis& whole = axes_[axis];
      const int64_t side = side_[axis], count = divide_up(whole.extent, side);
      tiles.axes[rank].cut = uint32_t(count * side - whole.extent) * unit[axis];
      set_axis(tiles.axes[rank++].walk, {count, {side * whole.stride[kSrc], side * whole.stride[kDst]}}, word_);
      total *= count;
    };
    uint32_t length;
    for (End end : {kDst, kSrc}) add(open_axis(end, length));
    for (int axis : order(kDst)) add(axis);
    return total;
  }

  struct Order {
    const int *first, *last;
    const int* begin() const { return first; }
    const int* end() const { return last; }
  };

  // The axes from the fastest of `end` to its slowest.
  Order order(End end) const { return {order_[end], order_[end] + rank_}; }

  const Copy& copy_;
  const TileKernel kernel_;
  const TileAxes& given_;
  const int word_, rank_;
  Axis axes_[kAnyRank];
  int order_[2][kAnyRank];
  uint32_t side_[kAnyRank], threads_[2][kAnyRank], shared_[kAnyRank];
};

}  // namespace
}  // namespace cp
#endif
