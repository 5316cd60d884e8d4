// Tables whose rows may be plain copies or variants, and may depend on each other.
#ifndef COPYPLAN_VARIANT_MIXED_H
#define COPYPLAN_VARIANT_MIXED_H
#include "batch/independent.h"
#include "variants/variants.h"

namespace cp {
inline namespace CP_SUPPORT {

CP_API int32_t run_any_in_turn(Context& cx, const Table& table, bool zero_copy) {
  for (const Row* row = table.first(); row < table.end(); row = row->next()) {
    const int64_t* const words = reinterpret_cast<const int64_t*>(row);
    const Table one = {words, reinterpret_cast<const int64_t*>(row->next()) - words, table.bases, table.slots};
    CP_TRY(row->variant ? run_variants(cx, one, zero_copy) : run_row(cx, table, *row, zero_copy));
  }
  return kOk;
}

CP_API int32_t run_any_where_independent(Context& cx, int site, const Table& table, bool zero_copy) {
  const Schedule* const schedule = schedule_of(cx, site, table);
  return schedule ? schedule->run(cx, site, zero_copy, run_variants) : run_any_in_turn(cx, table, zero_copy);
}

}  // namespace
}  // namespace cp
#endif
