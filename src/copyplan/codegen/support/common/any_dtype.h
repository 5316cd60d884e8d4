// Converting between dtypes that are known only at run time.
#ifndef COPYPLAN_ANY_DTYPE_H
#define COPYPLAN_ANY_DTYPE_H
#include "common/convert.h"
#include "common/dtypes.h"

// The conversions that get code of their own, as the destination's dtype and the source's.
#define CP_COMMON_PAIRS(PAIR)                                                                                   \
  PAIR(kFloat16, kFloat32) PAIR(kFloat32, kFloat16) PAIR(kBfloat16, kFloat32) PAIR(kFloat32, kBfloat16)         \
  PAIR(kFloat32, kFloat64) PAIR(kFloat64, kFloat32) PAIR(kFloat16, kBfloat16) PAIR(kBfloat16, kFloat16)         \
  PAIR(kFloat16, kUint8) PAIR(kBfloat16, kUint8) PAIR(kFloat32, kUint8) PAIR(kInt32, kInt64) PAIR(kInt64, kInt32)

namespace cp {

template <int Type> struct FormatOf;
template <> struct FormatOf<kUint8> { using Type = Plain<uint8_t>; };
template <> struct FormatOf<kInt32> { using Type = Plain<int32_t>; };
template <> struct FormatOf<kInt64> { using Type = Plain<int64_t>; };
template <> struct FormatOf<kFloat16> { using Type = Float16; };
template <> struct FormatOf<kBfloat16> { using Type = BFloat16; };
template <> struct FormatOf<kFloat32> { using Type = Plain<float>; };
template <> struct FormatOf<kFloat64> { using Type = Plain<double>; };

CP_INLINE constexpr int pair_of(int to, int from) { return to * kDtypeCount + from; }

// The bytes of an element, or of a few in a row, from the first on.
struct Bits {
  uint64_t low, high;
};

template <class To, class Value>
CP_INLINE Bits bits_as(Value value) {
  const typename To::Stored stored = converted<To, Plain<Value>>(value);
  Bits bits = {0, 0};
  memcpy(&bits, &stored, sizeof stored);
  return bits;
}

template <class Value>
CP_INLINE Bits bits_as(int to, Value value) {
  if constexpr (!kComplex<Value>) {
    switch (to) {
      case kInt8: return bits_as<Plain<int8_t>>(value);
      case kInt16: return bits_as<Plain<int16_t>>(value);
      case kInt32: return bits_as<Plain<int32_t>>(value);
      case kInt64: return bits_as<Plain<int64_t>>(value);
      case kUint8: return bits_as<Plain<uint8_t>>(value);
      case kUint16: return bits_as<Plain<uint16_t>>(value);
      case kUint32: return bits_as<Plain<uint32_t>>(value);
      case kUint64: return bits_as<Plain<uint64_t>>(value);
      case kFloat16: return bits_as<Float16>(value);
      case kBfloat16: return bits_as<BFloat16>(value);
      case kFloat32: return bits_as<Plain<float>>(value);
      case kFloat64: return bits_as<Plain<double>>(value);
    }
  }
  if (to == kBool) return bits_as<Bool>(value);
  return to == kComplex64 ? bits_as<Plain<Complex<float>>>(value) : bits_as<Plain<Complex<double>>>(value);
}

// One element of any pair, by way of the widest type of its kind, which holds it exactly.
CP_INLINE Bits converted_bits(int to, int from, Bits bits) {
  const uint32_t first = uint32_t(bits.low), second = uint32_t(bits.low >> 32);
  if (from >= kComplex64) {
    const Complex<double> narrow = {same_bits<float>(first), same_bits<float>(second)};
    return bits_as(to, from == kComplex64 ? narrow : same_bits<Complex<double>>(bits));
  }
  if (from >= kFloat16) {
    const float narrow = from == kFloat32 ? same_bits<float>(first) : from == kFloat16 ? Float16::widen(first) : BFloat16::widen(first);
    return bits_as(to, from == kFloat64 ? same_bits<double>(bits.low) : double(narrow));
  }
  if (from == kUint64) return bits_as(to, bits.low);
  const int unused = 64 - 8 * size_of(from);
  const uint64_t top = bits.low << unused;
  return bits_as(to, from == kBool ? int64_t(top != 0) : from >= kUint8 ? int64_t(top >> unused) : int64_t(top) >> unused);
}

}  // namespace cp
#endif
