// Types and integer operations shared by host code, device code and the simulator.
#ifndef COPYPLAN_PRELUDE_H
#define COPYPLAN_PRELUDE_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
#else
#include <stdint.h>
#include <string.h>
#endif

#ifdef __CUDACC__
#define CP_INLINE [[maybe_unused]] static __host__ __device__ __forceinline__
#define CP_ANY_SIDE _Pragma("nv_exec_check_disable")
#else
#define CP_INLINE static inline
#define CP_ANY_SIDE
#endif

// Host support that is pasted into a unit is that unit's own. Where programs share it, `CP_SUPPORT` names its
// namespace, and they see only a prototype of each free function whose line starts with `CP_API`.
#ifndef CP_SUPPORT
#define CP_SUPPORT
#define CP_API [[maybe_unused]] inline
#endif

// The simulator defines these to check every access.
#ifndef CP_ACCESS
#define CP_ACCESS(address, bytes, alignment, write) ((void)0)
#endif
#ifndef CP_HOST_ACCESS
#define CP_HOST_ACCESS(address, bytes, write) ((void)0)
#endif
// It fills a local array with poison here, where the array's life begins.
#ifndef CP_FRESH
#define CP_FRESH(storage) ((void)0)
#endif

namespace cp {

CP_ANY_SIDE
template <class A, class B>
CP_INLINE auto min(A a, B b) -> decltype(a + b) {
  return b < a ? decltype(a + b)(b) : decltype(a + b)(a);
}

CP_ANY_SIDE
template <class A, class B>
CP_INLINE auto max(A a, B b) -> decltype(a + b) {
  return a < b ? decltype(a + b)(b) : decltype(a + b)(a);
}

// The checks refuse a zero divisor wherever its result is used. Elsewhere it must not trap.
CP_INLINE int64_t trunc_mod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

CP_INLINE int64_t floor_mod(int64_t a, int64_t b) {
  const int64_t rest = trunc_mod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

CP_INLINE int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return b * a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

CP_INLINE int64_t power(int64_t base, int64_t exponent) {
  uint64_t result = 1;
  for (uint64_t square = base; exponent > 0; exponent >>= 1, square *= square) {
    if (exponent & 1) result *= square;
  }
  return result;
}

// Bytes that move as one value.
template <int Size, int Alignment = Size>
struct alignas(Alignment) Bytes {
  unsigned char byte[Size];
};

}  // namespace cp
#endif
