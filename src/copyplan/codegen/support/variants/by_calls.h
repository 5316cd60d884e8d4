// A variant across the bus by memcpy calls alone. It needs no scratch.
#ifndef COPYPLAN_VARIANT_BY_CALLS_H
#define COPYPLAN_VARIANT_BY_CALLS_H
#include "variants/on_host.h"

namespace cp {
inline namespace CP_SUPPORT {

// A call for each row. Rows that follow each other on both ends, as those of consecutive indices do, share one.
inline int32_t copy_by_calls(Context& cx, Route route, const Pairing& pairing) {
  const int64_t size = pairing.ends[kDst].size();
  ElementRow held = {nullptr, nullptr, size, size, 0};
  const auto issue = [&](const ElementRow& row) {
    return row.count ? run_memcpy(cx, route, Copy(row.src, row.dst, size, {{row.count, {row.src_stride, row.dst_stride}}})) : kOk;
  };
  CP_TRY(each_element_row(pairing, 0, pairing.count, {0, 0}, false, [&](const ElementRow& row) -> int32_t {
    if (row.count > 1 && (row.src_stride != size || row.dst_stride != size)) return issue(row);
    if (!held.count || row.src != held.src + held.count * size || row.dst != held.dst + held.count * size) {
      CP_TRY(issue(held));
      held = {row.dst, row.src, size, size, 0};
    }
    return held.count += row.count, kOk;
  }));
  return issue(held);
}

// The last resort of a conversion: the host converts each row, in a small buffer of pageable memory.
inline int32_t convert_by_calls(Context& cx, Route route, const Pairing& pairing) {
  constexpr int64_t kBufferBytes = 256 << 10;
  const End host = host_end(route);
  const int64_t size = pairing.ends[other(host)].size();
  CP_TRY(cx.before_host(pairing.ends[host].span(), access_to(host)));
  Buffer buffer = {};
  CP_TRY(buffer.reallocate(Memory::kPageable, min(kBufferBytes, pairing.count * size)));
  const int32_t status = each_element_row(pairing, 0, pairing.count, {0, 0}, false, [&](ElementRow row) -> int32_t {
    for (int64_t count; row.count > 0; row.count -= count, row.src += count * row.src_stride, row.dst += count * row.dst_stride) {
      count = min(row.count, buffer.size / size);
      const auto convert = [&](const ElementRow& part) {
        const DefaultRounding rounding;
        move_element_row(pairing, part, false);
      };
      if (host == kSrc) convert({buffer.data, row.src, size, row.src_stride, count});
      const Axis along = {count, {host == kSrc ? size : row.src_stride, host == kSrc ? row.dst_stride : size}};
      const int32_t queued = run_memcpy(cx, route, Copy(host == kSrc ? buffer.data : row.src, host == kSrc ? row.dst : buffer.data, size, {along}));
      CP_TRY(cx.wait());
      CP_TRY(queued);
      if (host == kDst) convert({row.dst, buffer.data, row.dst_stride, size, count});
    }
    return kOk;
  });
  buffer.release();
  return status;
}

inline int32_t run_by_calls(Context& cx, Route route, Pairing& pairing, HostLists& lists) {
  for (EndWalk& end : pairing.ends) CP_TRY(reach_indices(cx, lists, end));
  return pairing.converts() ? convert_by_calls(cx, route, pairing) : copy_by_calls(cx, route, pairing);
}

}  // namespace
}  // namespace cp
#endif
