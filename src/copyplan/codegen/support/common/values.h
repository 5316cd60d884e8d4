// How array elements become the values of a tasklet's connectors, and back.
#ifndef COPYPLAN_VALUES_H
#define COPYPLAN_VALUES_H
#include "common/prelude.h"

namespace cp {

template <class T>
struct Complex {
  T re, im;
};

template <class To, class From>
CP_INLINE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A format converts between what is `Stored` in an array and the `Value` that a tasklet sees.
template <class T>
struct Plain {
  using Stored = T;
  using Value = T;
  CP_INLINE T widen(T stored) { return stored; }
  CP_INLINE T narrow(T value) { return value; }
};

struct Bool {
  using Stored = uint8_t;
  using Value = bool;
  CP_INLINE bool widen(uint8_t stored) { return stored != 0; }
  CP_INLINE uint8_t narrow(bool value) { return value; }
};

// Both 16-bit formats round to nearest, ties to even.
struct BFloat16 {
  using Stored = uint16_t;
  using Value = float;
  CP_INLINE float widen(uint16_t stored) { return same_bits<float>(uint32_t(stored) << 16); }
  CP_INLINE uint16_t narrow(float value) {
    const uint32_t bits = same_bits<uint32_t>(value);
    if (value != value) return (bits >> 16) | 0x40;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

struct Float16 {
  using Stored = uint16_t;
  using Value = float;
  CP_INLINE float widen(uint16_t stored) {
    const uint32_t sign = uint32_t(stored & 0x8000) << 16, size = stored & 0x7fff;
    if (size >= 0x7c00) return same_bits<float>(sign | 0x7f800000 | size << 13);
    if (size >= 0x400) return same_bits<float>(sign | ((size << 13) + 0x38000000));
    return same_bits<float>(sign | same_bits<uint32_t>(size / 16777216.0f));
  }
  CP_INLINE uint16_t narrow(float value) {
    const uint32_t bits = same_bits<uint32_t>(value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
    if (size > 0x7f800000) return sign | 0x7e00 | (size >> 13 & 0x3ff);
    if (size >= 0x477ff000) return sign | 0x7c00;
    if (size >= 0x38800000) return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    // Adding 0.5 rounds a subnormal result to the format's last place.
    return sign | (same_bits<uint32_t>(same_bits<float>(size) + 0.5f) & 0x7ff);
  }
};

// Device code needs the element aligned; host code does not.
template <class Stored>
CP_INLINE Stored read_stored(const char* address) {
  Stored stored;
  CP_ACCESS(address, sizeof stored, 1, false);
#ifdef __CUDA_ARCH__
  stored = *reinterpret_cast<const Stored*>(address);
#else
  memcpy(&stored, address, sizeof stored);
#endif
  return stored;
}

template <class Stored>
CP_INLINE void write_stored(char* address, Stored stored) {
  CP_ACCESS(address, sizeof stored, 1, true);
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Stored*>(address) = stored;
#else
  memcpy(address, &stored, sizeof stored);
#endif
}

template <class Format>
CP_INLINE typename Format::Value read(const char* address) {
  return Format::widen(read_stored<typename Format::Stored>(address));
}

template <class Format>
CP_INLINE void write(char* address, typename Format::Value value) {
  write_stored(address, Format::narrow(value));
}

}  // namespace cp
#endif
