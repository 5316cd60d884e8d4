// Memory access and index arithmetic for device code.
#ifndef COPYPLAN_DEVICE_CUH
#define COPYPLAN_DEVICE_CUH
#include "common/prelude.h"

#define CP_DEVICE [[maybe_unused]] static __device__ __forceinline__
#ifndef CP_KERNEL_ADDRESS
#define CP_KERNEL_ADDRESS(kernel) ((const void*)kernel)
#endif

namespace cp {

struct alignas(16) Word16 {
  uint32_t x, y, z, w;
};

template <int Size> struct WordOf;
template <> struct WordOf<1> { using Type = uint8_t; };
template <> struct WordOf<2> { using Type = uint16_t; };
template <> struct WordOf<4> { using Type = uint32_t; };
template <> struct WordOf<8> { using Type = uint64_t; };
template <> struct WordOf<16> { using Type = Word16; };
template <int Size> using Word = typename WordOf<Size>::Type;

template <int Size>
CP_DEVICE Word<Size> load(const char* address) {
  CP_ACCESS(address, Size, Size, false);
  return *reinterpret_cast<const Word<Size>*>(address);
}

template <int Size>
CP_DEVICE void store(char* address, Word<Size> word) {
  CP_ACCESS(address, Size, Size, true);
  *reinterpret_cast<Word<Size>*>(address) = word;
}

// Bytes may alias any type, so tasklets see what a copy wrote.
template <int Size, int Alignment>
CP_DEVICE void move_element(char* dst, const char* src) {
  CP_ACCESS(src, Size, Alignment, false);
  CP_ACCESS(dst, Size, Alignment, true);
  *reinterpret_cast<Bytes<Size, Alignment>*>(dst) = *reinterpret_cast<const Bytes<Size, Alignment>*>(src);
}

template <int Size>
CP_DEVICE void move_element_anywhere(char* dst, const char* src) {
  constexpr int natural = (Size & -Size) < 16 ? (Size & -Size) : 16;
  if ((uint64_t(dst) | uint64_t(src)) % natural == 0) {
    move_element<Size, natural>(dst, src);
  } else {
    move_element<Size, 1>(dst, src);
  }
}

// Copies that a block shares are also called from other compilers' kernels, whose blocks may have three axes.
CP_DEVICE unsigned thread_in_block() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
CP_DEVICE unsigned threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }

// A thread's number, which is less than `threads`. Knowing its range, the compiler drops tests and divisions.
CP_DEVICE unsigned below(unsigned thread, unsigned threads) {
  return threads & (threads - 1) ? min(thread, threads - 1) : thread & (threads - 1);
}

// The shared memory whose size the launch gives.
CP_DEVICE char* dynamic_shared() {
#ifdef CP_DYNAMIC_SHARED
  return CP_DYNAMIC_SHARED();
#else
  extern __shared__ __align__(16) char cp_dynamic_shared[];
  return cp_dynamic_shared;
#endif
}

// Splits the lowest digit, in base `extent`, off `rest`. 32-bit division is several times faster.
CP_DEVICE int64_t take_digit(int64_t& rest, int64_t extent) {
  const int64_t higher = (rest | extent) >> 32 ? rest / extent : int64_t(uint32_t(rest) / uint32_t(extent));
  const int64_t digit = rest - higher * extent;
  rest = higher;
  return digit;
}

}  // namespace cp
#endif
