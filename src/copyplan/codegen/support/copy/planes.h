// Launching the kernel that transposes planes of narrow words with any pitches.
#ifndef COPYPLAN_PLANES_H
#define COPYPLAN_PLANES_H
#include "copy/launch.h"

namespace cp {
inline namespace CP_SUPPORT {

// The axis along which the source is dense, if the destination is so along the first. Else 0.
inline int plane_axis(const Copy& copy, int word) {
  if (copy.run != word || copy.rank < 2 || copy.rank > kAnyRank || copy.axes[0].stride[kDst] != word) return 0;
  int across = copy.rank - 1;
  while (across > 0 && copy.axes[across].stride[kSrc] != word) --across;
  return across;
}

inline int64_t tiles_down(const Axis& rows, int word) { return divide_up(rows.extent + plane_lead(word), plane_rows(word)); }
inline int64_t tiles_across(const Axis& columns, int word) { return divide_up(columns.extent, plane_columns(word)); }

// Whether it beats tiles of single words: a block takes longer, so there must be many, and well filled.
inline bool planes_pay(const Copy& copy, int word, int across) {
  constexpr int64_t kFewestTiles = 256;
  const Axis &rows = copy.axes[0], &columns = copy.axes[across];
  const int64_t tiles = copy.rows() / (rows.extent * columns.extent) * tiles_down(rows, word) * tiles_across(columns, word);
  const double least_share = word == 1 ? 0.55 : word == 2 ? 0.75 : 0.85;
  return tiles >= kFewestTiles && double(copy.rows()) >= least_share * double(tiles) * plane_rows(word) * plane_columns(word);
}

inline int32_t launch_planes(Context& cx, Choice kernel, const Copy& copy, int word, int across) {
  const Axis &rows = copy.axes[0], &columns = copy.axes[across];
  Planes planes;
  planes.src = copy.base[kSrc];
  planes.dst = copy.base[kDst];
  planes.src_pitch = rows.stride[kSrc];
  planes.dst_pitch = columns.stride[kDst];
  planes.rows = int32_t(rows.extent);
  planes.columns = int32_t(columns.extent);
  planes.rank = 0;
  int64_t count = 1;
  const auto add = [&](const Axis& axis) {
    set_axis(planes.axes[planes.rank++], axis, word);
    count *= axis.extent;
  };
  add({tiles_down(rows, word), {0, 0}});
  add({tiles_across(columns, word), {0, 0}});
  for (int at = 1; at < copy.rank; ++at) {
    if (at != across) add(copy.axes[at]);
  }
  void* arguments[] = {&planes};
  return cx.launch(kernel.slot, count, kBlockThreads, arguments);
}

}  // namespace
}  // namespace cp
#endif
