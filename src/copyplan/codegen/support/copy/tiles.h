// Cutting a copy into tiles, and launching the kernel that turns them.
#ifndef COPYPLAN_TILES_H
#define COPYPLAN_TILES_H
#include "copy/launch.h"
#include "copy/scatter.h"

namespace cp {
inline namespace CP_SUPPORT {

// A tile is a box over all axes of a copy, the words of its run included. Most sides may be 1.
class Tiling {
 public:
  Tiling(const Copy& copy, int word, int rank) : copy_(copy), word_(word), rank_(rank), turns_(tile_turns(word)) {
    int at = 0;
    if (copy.run != word) axes_[at++] = words_of_run(copy, word);
    for (int from = 0; from < copy.rank; ++from) axes_[at++] = copy.axes[from];
    while (at < rank) axes_[at++] = {1, {0, 0}};
    for (End end : {kSrc, kDst}) sort_axes(axes_, rank, end, order_[end]);
    for (uint32_t& side : side_) side = 1;
    grow();
    for (End end : {kSrc, kDst}) deal(end);
    if (lay_out(true) > tile_bytes(word)) lay_out(false);
  }

  // Returns the number of tiles.
  int64_t describe(Tiles<kAnyRank>& tiles) const {
    uint32_t unit[kAnyRank];
    tiles.src = copy_.base[kSrc];
    tiles.dst = copy_.base[kDst];
    tiles.rank = rank_;
    tiles.start = 0;
    tiles.outside = kIdleThread | kIdleTurn;
    // A tile has at most 2^12 words, so its fields and their carry bits need at most 28 bits.
    for (uint32_t axis = 0, next = 1; axis < uint32_t(rank_); ++axis) {
      unit[axis] = side_[axis] > 1 ? next : 0;
      if (side_[axis] == 1) continue;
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
    }
  }

  bool widen(int axis, uint32_t side) {
    const uint32_t before = side_[axis];
    side_[axis] = side;
    uint32_t words = 1;
    for (int at = 0; at < rank_; ++at) words *= side_[at];
    if (words <= kBlockThreads || (words <= kBlockThreads * turns_ && deal(kSrc) <= turns_ && deal(kDst) <= turns_)) return true;
    side_[axis] = before;
    return false;
  }

  // Deals the fastest axes of `end` to the threads and the rest to turns, whose number it returns.
  uint32_t deal(End end) {
    uint32_t room = kBlockThreads, turns = 1;
    for (int axis : order(end)) {
      const uint32_t side = side_[axis], threads = threads_[end][axis] = min(side, room);
      room /= threads;
      turns *= (side + threads - 1) / threads;
    }
    return turns;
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
      within_warp[axis] = side_[axis] > 1 && words < 32;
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
  const int word_, rank_;
  const uint32_t turns_;
  Axis axes_[kAnyRank];
  int order_[2][kAnyRank];
  uint32_t side_[kAnyRank], threads_[2][kAnyRank], shared_[kAnyRank];
};

CP_API int32_t run_tiles(Context& cx, Route, const Copy& copy) {
  for (int word = copy.aligned_word(); word > 0; word /= 2) {
    if (const Choice kernel = narrow_kernel(cx, copy, Family::kTiles, word, word_axes(copy, word))) {
      Tiles<kAnyRank> tiles;
      const int64_t count = Tiling(copy, word, kernel.rank).describe(tiles);
      void* arguments[] = {&tiles};
      return cx.launch(kernel.slot, count, kBlockThreads, arguments);
    }
  }
  return launch_plain(cx, copy);
}

// Turns tiles where that pays.
inline int32_t launch_best(Context& cx, const Copy& copy) { return worth_tiling(copy) ? run_tiles(cx, kDevice, copy) : launch_plain(cx, copy); }

}  // namespace
}  // namespace cp
#endif
