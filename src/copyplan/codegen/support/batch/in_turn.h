// The rows of a table, one at a time.
#ifndef COPYPLAN_IN_TURN_H
#define COPYPLAN_IN_TURN_H
#include "copy/dispatch.h"
#include "copy/table.h"
#include "copy/within_host.h"

namespace cp {
inline namespace CP_SUPPORT {

inline int32_t run_row(Context& cx, const Table& table, const Row& row, bool zero_copy) {
  if (row.empty()) return kOk;
  const Route route = Route(row.route);
  const Copy copy = table.copy(row);
  if (route == kWithinHost) return run_within_host(cx, copy);
  if (row.way < kByFastest && (zero_copy || row.way != kByZeroCopy)) return run_method(cx, Method(row.way), route, copy);
  if (!cx.may_use_scratch() && fastest_method(cx, route, copy, zero_copy) == Method::kStaged) return run_zero_copy(cx, route, copy);
  return zero_copy && row.way == kByFastest ? run_fastest(cx, route, copy) : run_fastest_without_zero_copy(cx, route, copy);
}

inline int32_t run_rows(Context& cx, const Table& table, bool zero_copy) {
  for (const Row* row = table.first(); row < table.end(); row = row->next()) CP_TRY(run_row(cx, table, *row, zero_copy));
  return kOk;
}

CP_API int32_t run_in_turn(Context& cx, const Table& table) { return run_rows(cx, table, true); }

}  // namespace
}  // namespace cp
#endif
