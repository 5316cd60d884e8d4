// The dtypes, in the order of `DTYPES` in model/dtypes.py.
#ifndef COPYPLAN_DTYPES_H
#define COPYPLAN_DTYPES_H
#include "common/prelude.h"

namespace cp {

enum Dtype {
  kBool, kInt8, kInt16, kInt32, kInt64, kUint8, kUint16, kUint32, kUint64,
  kFloat16, kFloat32, kFloat64, kBfloat16, kComplex64, kComplex128, kFloat8E4M3Fn, kFloat8E5M2,
  kDtypeCount,
};

CP_INLINE constexpr int size_of(int dtype) {
  switch (dtype) {
    case kInt16: case kUint16: case kFloat16: case kBfloat16: return 2;
    case kInt32: case kUint32: case kFloat32: return 4;
    case kInt64: case kUint64: case kFloat64: case kComplex64: return 8;
    case kComplex128: return 16;
    default: return 1;
  }
}

// For two different dtypes, as `no_conversion` in checks/dtypes.py has it.
CP_INLINE bool can_convert(int64_t to, int64_t from) {
  return min(to, from) >= 0 && max(to, from) <= kComplex128 && (from < kComplex64 || to >= kComplex64 || to == kBool);
}

}  // namespace cp
#endif
