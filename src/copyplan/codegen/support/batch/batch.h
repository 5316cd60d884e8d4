// Independent copies that go together.
#ifndef COPYPLAN_BATCH_H
#define COPYPLAN_BATCH_H
#include "batch/in_turn.h"

namespace cp {
inline namespace CP_SUPPORT {

CP_API int32_t run_batch(Context& cx, int, const Table& table, bool zero_copy) { return run_rows(cx, table, zero_copy); }

}  // namespace
}  // namespace cp
#endif
