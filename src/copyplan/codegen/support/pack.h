// Moving bytes between a strided host array and a flat buffer.
#ifndef COPYPLAN_PACK_H
#define COPYPLAN_PACK_H
#include "copy.h"

#if defined(__SSE2__) && !defined(__CUDA_ARCH__)
#include <emmintrin.h>
#define CP_STREAMING_STORES
#endif

namespace cp {
namespace {

constexpr int64_t kCacheLine = 64;

#ifdef CP_STREAMING_STORES
// One store for a whole line is up to a fifth faster than four.
__attribute__((target("avx512f"))) inline void stream_lines_avx512(char* dst, const char* src, int64_t size) {
  typedef long long Line __attribute__((vector_size(kCacheLine)));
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
#else
inline void stream_lines(char* dst, const char* src, int64_t size) { memcpy(dst, src, size); }
#endif

// Non-temporal stores: the destination's whole lines are neither read first nor kept in the cache.
inline void stream_bytes(char* dst, const char* src, int64_t size) {
  const int64_t head = min(-int64_t(dst) & (kCacheLine - 1), size), body = (size - head) & -kCacheLine;
  memcpy(dst, src, head);
  stream_lines(dst + head, src + head, body);
  memcpy(dst + head + body, src + head + body, size - head - body);
}

inline void finish_streaming() {
#ifdef CP_STREAMING_STORES
  _mm_sfence();
#endif
}

// `count` rows of `width` bytes. `ahead` is where the strided end will be a few rows later.
struct Rows {
  char* dst;
  const char* src;
  int64_t dst_pitch, src_pitch, width, count;
  const char* ahead;
  int64_t ahead_pitch;
};

template <class MoveRow>
inline void each_row(Rows rows, MoveRow move_row) {
  const auto next = [&] {
    CP_HOST_ACCESS(rows.src, rows.width, false);
    CP_HOST_ACCESS(rows.dst, rows.width, true);
    move_row(rows.dst, rows.src, rows.width);
    rows.dst += rows.dst_pitch;
    rows.src += rows.src_pitch;
  };
  if (magnitude(rows.ahead_pitch) < kCacheLine) {
    // The processor prefetches these by itself.
    for (; rows.count >= 4; rows.count -= 4) next(), next(), next(), next();
  }
  for (const int64_t fetched = min(rows.width, 8 * kCacheLine); rows.count > 0; --rows.count, rows.ahead += rows.ahead_pitch) {
    for (int64_t at = 0; at < fetched - 1; at += kCacheLine) __builtin_prefetch(rows.ahead + at);
    __builtin_prefetch(rows.ahead + fetched - 1);
    next();
  }
}

// Rows from `Size` to twice as long, as one move or two that overlap.
template <int Size>
void short_rows(const Rows& rows) {
  if (rows.width == Size) return each_row(rows, [](char* dst, const char* src, int64_t) { memcpy(dst, src, Size); });
  each_row(rows, [](char* dst, const char* src, int64_t width) {
    memcpy(dst, src, Size);
    memcpy(dst + width - Size, src + width - Size, Size);
  });
}

inline void move_host_rows(const Rows& rows, bool streaming) {
  if (rows.width < 2) return each_row(rows, [](char* dst, const char* src, int64_t) { *dst = *src; });
  if (rows.width < 4) return short_rows<2>(rows);
  if (rows.width < 8) return short_rows<4>(rows);
  if (rows.width < 16) return short_rows<8>(rows);
  if (rows.width < 32) return short_rows<16>(rows);
  if (rows.width <= 64) return short_rows<32>(rows);
  each_row(rows, [=](char* dst, const char* src, int64_t width) {
    streaming ? stream_bytes(dst, src, width) : void(memcpy(dst, src, width));
  });
}

// `flat` pairs a host array, its end `host`, with a flat stream of bytes. Moves `size` bytes of
// the stream, from `position` on, between the array and `buffer`.
inline void exchange(const Copy& flat, End host, int64_t position, int64_t size, char* buffer, bool streaming) {
  const Axis inner = flat.rank ? flat.axes[0] : Axis{1, {0, 0}};
  const int64_t pitch = inner.stride[host], lead = flat.run > 4 * kCacheLine ? 4 : 48;
  int64_t index[kMostAxes], skipped = position % flat.run, rest = position / flat.run;
  char* row = flat.base[host];
  index[0] = 0;
  for (int at = 0; at < flat.rank; rest /= flat.axes[at++].extent) {
    index[at] = rest % flat.axes[at].extent;
    row += index[at] * flat.axes[at].stride[host];
  }
  for (;; skipped = 0) {
    const int64_t width = min(flat.run - skipped, size);
    int64_t count = width < flat.run ? 1 : inner.extent - index[0];
    if (count * width > size) count = size / width;
    const char* const ahead = row + lead * pitch;
    move_host_rows(host == kSrc ? Rows{buffer, row + skipped, width, pitch, width, count, ahead, pitch}
                                : Rows{row + skipped, buffer, pitch, width, width, count, ahead, pitch},
                   streaming);
    buffer += count * width;
    if ((size -= count * width) == 0) return;
    row += count * pitch;
    index[0] += count;
    for (int at = 0; index[at] == flat.axes[at].extent; ++at) {
      row += flat.axes[at + 1].stride[host] - index[at] * flat.axes[at].stride[host];
      index[at] = 0;
      ++index[at + 1];
    }
  }
}

}  // namespace
}  // namespace cp
#endif
