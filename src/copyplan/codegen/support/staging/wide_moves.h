// Host moves that use the processor's vector instructions, where it has them.
#ifndef COPYPLAN_WIDE_MOVES_H
#define COPYPLAN_WIDE_MOVES_H
#include "copy/copy.h"

// AVX-512 is spelt in assembly, since its header would slow every build.
#if defined(__SSE2__) && !defined(__CUDA_ARCH__)
#include <emmintrin.h>
#define CP_X86_VECTORS
#endif

namespace cp {
inline namespace CP_SUPPORT {

// `count` rows of `width` bytes.
struct Rows {
  char* dst;
  const char* src;
  int64_t dst_pitch, src_pitch, width, count;

  // Lets the simulator see the next rows before they are moved.
  void announce(int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row) {
      CP_HOST_ACCESS(src + row * src_pitch, width, false);
      CP_HOST_ACCESS(dst + row * dst_pitch, width, true);
    }
  }

  void pass(int64_t rows) {
    dst += rows * dst_pitch;
    src += rows * src_pitch;
    count -= rows;
  }
};

#ifdef CP_X86_VECTORS
typedef long long Line __attribute__((vector_size(kCacheLine)));

// One store for a whole line is up to a fifth faster than four.
__attribute__((target("avx512f"))) inline void stream_lines_avx512(char* dst, const char* src, int64_t size) {
  for (int64_t at = 0; at < size; at += kCacheLine) {
    Line line;
    memcpy(&line, src + at, kCacheLine);
    asm volatile("vmovntdq %1, (%0)" : : "r"(dst + at), "v"(line) : "memory");
  }
}

inline void stream_lines(char* dst, const char* src, int64_t size) {
  if (__builtin_cpu_supports("avx512f")) return stream_lines_avx512(dst, src, size);
  for (int64_t at = 0; at < size; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(dst + at), _mm_loadu_si128(reinterpret_cast<const __m128i*>(src + at)));
  }
}

inline void finish_streaming() { _mm_sfence(); }

// A bit for each byte of `count` rows that end short of 64 bytes.
inline uint64_t row_mask(int64_t width, int64_t pitch, int64_t count) {
  uint64_t mask = (uint64_t(1) << width) - 1;
  for (int64_t done = pitch; done < kCacheLine; done *= 2) mask |= mask << done;
  return mask & ((uint64_t(1) << ((count - 1) * pitch + width)) - 1);
}

// Masks keep the loads and the stores off every byte between and after the rows.
__attribute__((target("avx512f,avx512bw,avx512vbmi2"))) inline void move_close_rows_avx512(Rows& all, int64_t at_once) {
  Rows rows = all;
  const uint64_t from = row_mask(rows.width, rows.src_pitch, at_once), to = row_mask(rows.width, rows.dst_pitch, at_once);
  for (const bool packing = rows.dst_pitch == rows.width; rows.count >= at_once; rows.pass(at_once)) {
    rows.announce(at_once);
    Line line;
    asm volatile("vmovdqu8 (%1), %0%{%2%}%{z%}" : "=v"(line) : "r"(rows.src), "Yk"(from) : "memory");
    if (packing) asm("vpcompressb %0, %0%{%1%}" : "+v"(line) : "Yk"(from));
    if (!packing) asm("vpexpandb %0, %0%{%1%}" : "+v"(line) : "Yk"(to));
    asm volatile("vmovdqu8 %1, (%0)%{%2%}" : : "r"(rows.dst), "v"(line), "Yk"(to) : "memory");
  }
  all = rows;
}

// Where one end is dense and several rows of the other share a line, moves them a line at a time.
// Leaves the rest in `rows`.
inline void move_close_rows(Rows& rows) {
  constexpr int64_t kLargestPitch = 16, kLeastRows = 32;
  const int64_t pitch = max(rows.src_pitch, rows.dst_pitch);
  const bool close = min(rows.src_pitch, rows.dst_pitch) == rows.width && rows.width < pitch && pitch <= kLargestPitch;
  if (close && rows.count >= kLeastRows && __builtin_cpu_supports("avx512vbmi2")) move_close_rows_avx512(rows, kCacheLine / pitch);
}
#else
inline void stream_lines(char* dst, const char* src, int64_t size) { memcpy(dst, src, size); }
inline void finish_streaming() {}
inline void move_close_rows(Rows&) {}
#endif

// Non-temporal stores: the destination's whole lines are neither read first nor kept in the cache.
inline void stream_bytes(char* dst, const char* src, int64_t size) {
  const int64_t head = min(-int64_t(dst) & (kCacheLine - 1), size), body = (size - head) & -kCacheLine;
  memcpy(dst, src, head);
  stream_lines(dst + head, src + head, body);
  memcpy(dst + head + body, src + head + body, size - head - body);
}

}  // namespace
}  // namespace cp
#endif
