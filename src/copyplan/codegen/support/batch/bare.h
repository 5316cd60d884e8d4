// Running a batch without a program, which is how calibration times one.
#ifndef COPYPLAN_BARE_H
#define COPYPLAN_BARE_H
#include "batch/batch.h"
#include "handle/call.h"

namespace cp {
inline namespace CP_SUPPORT {

// The handle chooses by the coefficients `profile`, which must last as long as it is used.
extern "C" int32_t copyplan_bare_batch(void* handle, const Table* table, int32_t zero_copy, const double* profile, void* stream) {
  static const DeviceArray none[] = {{}};
  const auto steps = [&](Context& cx) {
    cx.profile = profile;
    return run_batch(cx, 0, *table, zero_copy);
  };
  return call(handle, stream, nullptr, none, [] { return int32_t(kOk); }, steps);
}

}  // namespace
}  // namespace cp
#endif
