// Choosing a method by the cost model, as implementations/policies.py does for sizes that it knows.
#ifndef COPYPLAN_DISPATCH_H
#define COPYPLAN_DISPATCH_H
#include "copy/formulas.h"
#include "copy/on_device.h"
#include "copy/zero_copy.h"
#include "staging/staging.h"

namespace cp {
inline namespace CP_SUPPORT {

// A kernel only ties with a flat call.
inline bool is_flat_call(Route route, const Copy& copy) { return copy.rank == 0 && (route == kDevice || is_pinned(route)); }

inline Method fastest_method(const Context& cx, Route route, const Copy& copy, const Shape& shape, bool zero_copy) {
  if (is_flat_call(route, copy)) return Method::kMemcpy;
  Method best = Method::kMemcpy;
  double least = predicted(cx.profile, route, best, shape);
  for (const Method method : {Method::kKernel, Method::kTiles, Method::kZeroCopy, Method::kStaged}) {
    if ((method == Method::kTiles && !shape.tiled && !shape.packed) || (method == Method::kZeroCopy && !zero_copy)) continue;
    if (method == Method::kStaged && cx.capturing && is_pinned(route) && Stage(copy, host_end(route), true).packs) continue;
    const double time = predicted(cx.profile, route, method, shape);
    if (time < least) best = method, least = time;
  }
  return best;
}

inline Method fastest_method(const Context& cx, Route route, const Copy& copy, bool zero_copy) {
  return is_flat_call(route, copy) ? Method::kMemcpy : fastest_method(cx, route, copy, measure(copy), zero_copy);
}

inline int32_t run_method(Context& cx, Method method, Route route, const Copy& copy) {
  switch (method) {
    case Method::kKernel: return run_kernel(cx, route, copy);
    case Method::kTiles: return run_tiles(cx, route, copy);
    case Method::kZeroCopy: return run_zero_copy(cx, route, copy);
    case Method::kStaged: return run_staged(cx, route, copy);
    case Method::kMemcpy:
    case Method::kBatch: break;
  }
  return run_memcpy(cx, route, copy);
}

CP_API int32_t run_fastest(Context& cx, Route route, const Copy& copy) {
  return run_method(cx, fastest_method(cx, route, copy, true), route, copy);
}

CP_API int32_t run_fastest_without_zero_copy(Context& cx, Route route, const Copy& copy) {
  return run_method(cx, fastest_method(cx, route, copy, false), route, copy);
}

}  // namespace
}  // namespace cp
#endif
