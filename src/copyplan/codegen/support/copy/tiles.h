// Choosing and launching the copy kernels that go through shared memory.
#ifndef COPYPLAN_TILES_H
#define COPYPLAN_TILES_H
#include "copy/packs.h"
#include "copy/planes.h"
#include "copy/tiling.h"

namespace cp {
inline namespace CP_SUPPORT {

// The launch of one kernel of tiles, if the handle has it and it suits the copy.
class TileLaunch {
 public:
  bool prepare(const Context& cx, const Copy& copy, Family family, int word) {
    if (word_axes(copy, word) > kAnyRank) return false;
    TileKernel kernel = {word, {1, 1}, {tile_turns(word), tile_turns(word)}, tiles_bytes(word)};
    if (family != Family::kTiles) {
      const int in = family == Family::kPacks ? kPackIn : 4, out = family == Family::kPacks ? pack_out(word) : 4;
      if (!fills_packs(copy, kSrc, in) || !fills_packs(copy, kDst, out)) return false;
      kernel = {word, {in / word, out / word}, {kPackedBytes / in, kPackedBytes / out}, packs_bytes(word)};
    }
    const TileAxes axes(copy, kernel);
    if (!(choice_ = narrow_kernel(cx, copy, family, word, axes.rank))) return false;
    Tiling tiling(copy, kernel, axes, choice_.rank);
    if (!tiling.plan()) return false;
    count_ = tiling.describe(tiles_);
    return true;
  }

  int32_t run(Context& cx) {
    void* arguments[] = {&tiles_};
    return cx.launch(choice_.slot, count_, kBlockThreads, arguments);
  }

 private:
  Choice choice_;
  int64_t count_;
  Tiles<kAnyRank> tiles_;
};

CP_API int32_t run_tiles(Context& cx, Route route, const Copy& copy) {
  TileLaunch launch;
  for (int word = copy.aligned_word(); word > 0; word /= 2) {
    if (word <= 4 && launch.prepare(cx, copy, Family::kPacks, word)) return launch.run(cx);
    if (word <= 2 && launch.prepare(cx, copy, Family::kQuads, word)) return launch.run(cx);
    // The tiles of planes overlap, which costs little only where a cache holds the source.
    const int across = word <= 4 && route == kDevice ? plane_axis(copy, word) : 0;
    const Choice planes = across ? narrow_kernel(cx, copy, Family::kPlanes, word, 0) : Choice{};
    if (!(planes && planes_pay(copy, word, across)) && launch.prepare(cx, copy, Family::kTiles, word)) return launch.run(cx);
    if (planes) return launch_planes(cx, planes, copy, word, across);
  }
  return launch_plain(cx, copy);
}

// Turns tiles where that pays.
inline int32_t launch_best(Context& cx, Route route, const Copy& copy) {
  return worth_tiling(copy) ? run_tiles(cx, route, copy) : launch_plain(cx, copy);
}

}  // namespace
}  // namespace cp
#endif
