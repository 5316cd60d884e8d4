// Cutting a copy into tiles, and launching the kernel that turns them.
#ifndef COPYPLAN_TILES_H
#define COPYPLAN_TILES_H
#include "copy/launch.h"
#include "copy/scatter.h"

namespace cp {
namespace {

// A tile is a box over all axes of a copy, the words of its run included. Most sides may be 1.
template <int Size, int Rank>
class Tiling {
 public:
  explicit Tiling(const Copy& copy) : copy_(copy) {
    int rank = 0;
    if (copy.run != Size) axes_[rank++] = {copy.run / Size, {Size, Size}};
    for (int at = 0; at < copy.rank; ++at) axes_[rank++] = copy.axes[at];
    while (rank < Rank) axes_[rank++] = {1, {0, 0}};
    for (End end : {kSrc, kDst}) sort_axes(axes_, Rank, end, order_[end]);
    for (uint32_t& side : side_) side = 1;
    grow();
    for (End end : {kSrc, kDst}) deal(end);
    if (lay_out(true) > tile_bytes(Size)) lay_out(false);
  }

  void describe(Tiles<Size, Rank>& tiles) const {
    uint32_t unit[Rank];
    tiles.outside = kIdleThread | kIdleTurn;
    // A tile has at most 2^12 words, so its fields and their carry bits need at most 28 bits.
    for (uint32_t axis = 0, next = 1; axis < Rank; ++axis) {
      unit[axis] = side_[axis] > 1 ? next : 0;
      if (side_[axis] == 1) continue;
      const uint32_t field = 2u << (31 - __builtin_clz(max(reach(kSrc, axis), reach(kDst, axis)) - 1));
      tiles.start += (field - side_[axis]) * next;
      tiles.outside |= field * next;
      next *= 2 * field;
    }
    describe_pass(tiles.read, kSrc, unit);
    describe_pass(tiles.write, kDst, unit);
    describe_walk(tiles, unit);
  }

 private:
  static constexpr uint32_t kTurns = tile_turns(Size);

  // The first axis of `end` that the tile does not cover, or -1; and the words up to there.
  int open_axis(End end, uint32_t& length) const {
    length = 1;
    for (int axis : order_[end]) {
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
    for (uint32_t each : side_) words *= each;
    if (words <= kBlockThreads || (words <= kBlockThreads * kTurns && deal(kSrc) <= kTurns && deal(kDst) <= kTurns)) return true;
    side_[axis] = before;
    return false;
  }

  // Deals the fastest axes of `end` to the threads and the rest to turns, whose number it returns.
  uint32_t deal(End end) {
    uint32_t room = kBlockThreads, turns = 1;
    for (int axis : order_[end]) {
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
    constexpr uint32_t kBank = Size < 4 ? 4 : Size;
    bool within_warp[Rank];
    uint32_t words = 1, bytes = Size;
    for (int axis : order_[kDst]) {
      within_warp[axis] = side_[axis] > 1 && words < 32;
      words *= side_[axis];
    }
    for (int axis : order_[kSrc]) {
      if (padded && within_warp[axis] && bytes >= 4 * kBank) bytes = ((bytes + kBank - 1) / kBank | 1) * kBank;
      shared_[axis] = bytes;
      bytes *= side_[axis];
    }
    return int(bytes);
  }

  void describe_pass(TilePass<Size, Rank>& pass, End end, const uint32_t* unit) const {
    uint32_t turns = 1;
    for (int at = 0; at < Rank; ++at) {
      const int axis = order_[end][at];
      const uint32_t threads = threads_[end][axis], earlier = turns;
      const TilePlace step = pass.step[at] = {uint32_t(axes_[axis].stride[end] / Size), shared_[axis], unit[axis]};
      pass.threads[at] = divisor<uint32_t>(threads);
      for (uint32_t index = threads; index < side_[axis]; index += threads) {
        for (uint32_t n = 0; n < earlier; ++n) {
          const TilePlace& from = pass.turn[n];
          pass.turn[turns++] = {from.global + index * step.global, from.shared + index * step.shared, from.digits + index * step.digits};
        }
      }
    }
    while (turns < kTurns) pass.turn[turns++].digits = kIdleTurn;
  }

  // Tiles that continue each other in memory come first, since they may share cache lines.
  void describe_walk(Tiles<Size, Rank>& tiles, const uint32_t* unit) const {
    Copy corners(copy_.base[kSrc], copy_.base[kDst], Size);
    bool listed[Rank] = {};
    const auto add = [&](int axis) {
      if (axis < 0 || listed[axis] || side_[axis] == axes_[axis].extent) return;
      listed[axis] = true;
      const Axis& whole = axes_[axis];
      const int64_t side = side_[axis], count = divide_up(whole.extent, side);
      tiles.cut[corners.rank] = uint32_t(count * side - whole.extent) * unit[axis];
      corners.add({count, {side * whole.stride[kSrc], side * whole.stride[kDst]}});
    };
    uint32_t length;
    for (End end : {kDst, kSrc}) add(open_axis(end, length));
    for (int axis : order_[kDst]) add(axis);
    fill_walk<Rank>(tiles.walk, corners, Size, {});
  }

  const Copy& copy_;
  Axis axes_[Rank];
  int order_[2][Rank];
  uint32_t side_[Rank], threads_[2][Rank], shared_[Rank];
};

template <int Size, int Rank>
bool fits_tiles(const Copy& copy) {
  return fits_words<Size, Rank>(copy);
}

template <int Size, int Rank>
int32_t launch_tiles(Context& cx, int kernel, const Copy& copy) {
  Tiles<Size, Rank> tiles = {};
  Tiling<Size, Rank>(copy).describe(tiles);
  void* arguments[] = {&tiles};
  return cx.launch(kernel, tiles.walk.count, kBlockThreads, arguments);
}

}  // namespace
}  // namespace cp
#endif
