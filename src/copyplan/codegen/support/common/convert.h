// Converting and filling single elements, with the same bits on the host, on the device and in the simulator.
#ifndef COPYPLAN_CONVERT_H
#define COPYPLAN_CONVERT_H
#include "common/values.h"

namespace cp {

template <class A, class B> inline constexpr bool kSame = false;
template <class A> inline constexpr bool kSame<A, A> = true;
template <class T> inline constexpr bool kFloating = kSame<T, float> || kSame<T, double>;
template <class T> inline constexpr bool kComplex = kSame<T, Complex<float>> || kSame<T, Complex<double>>;

// Truncates and saturates; NaN gives 0.
template <class Integer, class Real>
CP_INLINE Integer saturated(Real value) {
  constexpr bool has_sign = Integer(-1) < Integer(1);
  constexpr Integer most = Integer(~uint64_t(0) >> (64 - 8 * sizeof(Integer) + has_sign)), least = Integer(~most);
  constexpr Real beyond = Real(most / 2 + 1) * 2;
  if (value != value) return 0;
  return value >= beyond ? most : value <= Real(least) ? least : Integer(value);
}

// The float towards zero, with its last bit set if that is inexact. Rounding it to 16 bits is rounding once.
template <class T>
CP_INLINE float rounded_to_odd(T value) {
  if constexpr (kSame<T, float> || sizeof(T) <= 2) {
    return float(value);
  } else if constexpr (kSame<T, double>) {
    const float nearest = float(value);
    if (double(nearest) == value || value != value) return nearest;
    const bool too_far = value < 0 ? double(nearest) < value : double(nearest) > value;
    return same_bits<float>((same_bits<uint32_t>(nearest) - too_far) | 1);
  } else {
    const bool negative = value < T(1) && value != T(0);
    uint64_t size = negative ? 0 - uint64_t(value) : uint64_t(value);
    if (size >> 53) size = (size & ~uint64_t(0x7ff)) | uint64_t((size & 0x7ff) != 0) << 11;  // A double holds that.
    return rounded_to_odd(negative ? -double(size) : double(size));
  }
}

// `To` and `From` are formats of values.h.
template <class To, class From>
CP_INLINE typename To::Stored converted(typename From::Stored stored) {
  using Source = typename From::Value;
  using Target = typename To::Value;
  const Source value = From::widen(stored);
  if constexpr (kComplex<Target>) {
    using Part = decltype(Target::re);
    if constexpr (kComplex<Source>) {
      return {Part(value.re), Part(value.im)};
    } else {
      return {Part(value), 0};
    }
  } else if constexpr (kComplex<Source>) {
    static_assert(kSame<To, Bool>, "a complex number converts to no real one");
    return value.re != 0 || value.im != 0;
  } else if constexpr (kSame<To, Float16> || kSame<To, BFloat16>) {
    return To::narrow(rounded_to_odd(value));
  } else if constexpr (kFloating<Source> && !kFloating<Target> && !kSame<To, Bool>) {
    return saturated<Target>(value);
  } else {
    return To::narrow(Target(value));
  }
}

template <class To, class From>
CP_INLINE void convert_element(char* dst, const char* src) {
  write_stored(dst, converted<To, From>(read_stored<typename From::Stored>(src)));
}

// `low` and `high` are the element's bytes as two little-endian words.
template <int Size, int Alignment>
CP_INLINE void fill_element(char* dst, uint64_t low, uint64_t high) {
  const uint64_t words[] = {low, high};
  Bytes<Size, Alignment> element;
  memcpy(&element, words, Size);
  write_stored(dst, element);
}

}  // namespace cp
#endif
