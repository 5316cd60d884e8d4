// A copy between two host ends, done by the calling thread.
#ifndef COPYPLAN_WITHIN_HOST_H
#define COPYPLAN_WITHIN_HOST_H
#include "copy/routines.h"
#include "staging/pack.h"

namespace cp {
inline namespace CP_SUPPORT {

inline void move_within_host(const Copy& copy, int rank, const char* src, char* dst) {
  const Axis outer = rank ? copy.axes[rank - 1] : Axis{1, {0, 0}};
  if (rank <= 1) return move_host_rows({dst, src, outer.stride[kDst], outer.stride[kSrc], copy.run, outer.extent}, {src, outer.stride[kSrc]}, false);
  for (int64_t at = 0; at < outer.extent; ++at) move_within_host(copy, rank - 1, src + at * outer.stride[kSrc], dst + at * outer.stride[kDst]);
}

inline int32_t run_within_host(Context& cx, const Copy& copy) {
  for (const End end : {kSrc, kDst}) CP_TRY(cx.before_host(copy.span(end), access_to(end)));
  move_within_host(copy, copy.rank, copy.base[kSrc], copy.base[kDst]);
  return kOk;
}

}  // namespace
}  // namespace cp
#endif
