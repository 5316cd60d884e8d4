// Converting a row of elements on the host, with vector instructions for the common pairs.
#ifndef COPYPLAN_HOST_CONVERT_H
#define COPYPLAN_HOST_CONVERT_H
#include "common/any_dtype.h"
#include "staging/wide_moves.h"

namespace cp {
inline namespace CP_SUPPORT {

// `count` elements, each end with its stride in bytes.
struct ElementRow {
  char* dst;
  const char* src;
  int64_t dst_stride, src_stride, count;
};

#ifdef CP_X86_VECTORS
#define CP_AVX2 __attribute__((target("avx2,f16c")))
template <class T> using Eight __attribute__((vector_size(8 * sizeof(T)))) = T;

// The lanes go by reference, since code without AVX has no convention for passing them.
template <int From>
CP_AVX2 inline void widen_eight(const char* src, Eight<float>& lanes) {
  if constexpr (From == kFloat32) {
    memcpy(&lanes, src, sizeof lanes);
  } else if constexpr (From == kFloat16) {
    asm("vcvtph2ps %1, %0" : "=x"(lanes) : "m"(*reinterpret_cast<const char(*)[16]>(src)));
  } else {
    Eight<int32_t> whole;
    if constexpr (From == kUint8) asm("vpmovzxbd %1, %0" : "=x"(whole) : "m"(*reinterpret_cast<const char(*)[8]>(src)));
    if constexpr (From == kBfloat16) asm("vpmovzxwd %1, %0" : "=x"(whole) : "m"(*reinterpret_cast<const char(*)[16]>(src)));
    lanes = From == kUint8 ? __builtin_convertvector(whole, Eight<float>) : Eight<float>(Eight<uint32_t>(whole) << 16);
  }
}

template <int To>
CP_AVX2 inline void narrow_eight(char* dst, const Eight<float>& lanes) {
  if constexpr (To == kFloat32) {
    memcpy(dst, &lanes, sizeof lanes);
  } else if constexpr (To == kFloat16) {
    asm("vcvtps2ph $0, %1, %0" : "=m"(*reinterpret_cast<char(*)[16]>(dst)) : "x"(lanes));
  } else {
    const Eight<uint32_t> bits = Eight<uint32_t>(lanes), nan = Eight<uint32_t>(lanes != lanes);
    const Eight<uint32_t> top = (nan & (bits >> 16 | 0x40)) | (~nan & (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    const Eight<uint16_t> halves = __builtin_convertvector(top, Eight<uint16_t>);
    memcpy(dst, &halves, sizeof halves);
  }
}

// Converts whole groups of eight from a dense row, and leaves the rest in it.
template <int To, int From>
CP_AVX2 void convert_eights(ElementRow& row) {
  constexpr int64_t kAhead = 4096;
  char* dst = row.dst;
  const char* src = row.src;
  for (int64_t left = row.count / 8; left > 0; --left, dst += 8 * size_of(To), src += 8 * size_of(From)) {
    __builtin_prefetch(src + kAhead, 0, 2);
    if constexpr (size_of(To) == 8 || size_of(From) == 8) {
      Eight<typename FormatOf<From>::Type::Stored> lanes;
      memcpy(&lanes, src, sizeof lanes);
      const auto result = __builtin_convertvector(lanes, Eight<typename FormatOf<To>::Type::Stored>);
      memcpy(dst, &result, sizeof result);
    } else {
      Eight<float> lanes;
      widen_eight<From>(src, lanes);
      narrow_eight<To>(dst, lanes);
    }
  }
  row.dst = dst, row.src = src, row.count %= 8;
}
#undef CP_AVX2
#endif

template <int To, int From>
void convert_common_row(ElementRow row) {
  using Source = typename FormatOf<From>::Type;
#ifdef CP_X86_VECTORS
  // Every processor with AVX2 has F16C.
  if (row.count >= 8 && row.dst_stride == size_of(To) && row.src_stride == size_of(From) && __builtin_cpu_supports("avx2")) convert_eights<To, From>(row);
#endif
  for (; row.count > 0; --row.count, row.dst += row.dst_stride, row.src += row.src_stride) {
    typename Source::Stored stored;
    memcpy(&stored, row.src, sizeof stored);
    const auto result = converted<typename FormatOf<To>::Type, Source>(stored);
    memcpy(row.dst, &result, sizeof result);
  }
}

// One element of 1, 2, 4, 8 or 16 bytes.
inline void move_sized(void* dst, const void* src, int size) {
  switch (size) {
    case 1: return void(memcpy(dst, src, 1));
    case 2: return void(memcpy(dst, src, 2));
    case 4: return void(memcpy(dst, src, 4));
    case 8: return void(memcpy(dst, src, 8));
    default: return void(memcpy(dst, src, 16));
  }
}

// The thread must have the `DefaultRounding`.
inline void convert_row(int to, int from, ElementRow row) {
#define CP_CONVERT_ROW(To, From) \
  case pair_of(To, From): return convert_common_row<To, From>(row);
  switch (pair_of(to, from)) { CP_COMMON_PAIRS(CP_CONVERT_ROW) }
#undef CP_CONVERT_ROW
  for (const int read = size_of(from), written = size_of(to); row.count > 0; --row.count, row.dst += row.dst_stride, row.src += row.src_stride) {
    Bits bits = {0, 0};
    move_sized(&bits, row.src, read);
    bits = converted_bits(to, from, bits);
    move_sized(row.dst, &bits, written);
  }
}

}  // namespace
}  // namespace cp
#endif
