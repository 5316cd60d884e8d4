// A kernel that reads or writes pinned memory directly.
#ifndef COPYPLAN_ZERO_COPY_H
#define COPYPLAN_ZERO_COPY_H
#include "copy/tiles.h"
#include "copy/transfer.h"

namespace cp {
inline namespace CP_SUPPORT {

CP_API int32_t run_zero_copy(Context& cx, Route route, const Copy& copy) {
  const End host = host_end(route);
  Copy mapped = copy;
  if (!mapped.map(host)) return run_memcpy(cx, route, copy);
  CP_TRY(cx.queued(copy.span(host), access_to(host)));
  return launch_best(cx, route, mapped);
}

}  // namespace
}  // namespace cp
#endif
