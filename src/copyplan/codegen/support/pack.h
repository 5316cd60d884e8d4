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

// Non-temporal stores: the destination's lines are neither read first nor kept in the cache.
inline void stream_bytes(char* dst, const char* src, int64_t size) {
#ifdef CP_STREAMING_STORES
  const int64_t head = min(-int64_t(dst) & (kCacheLine - 1), size);
  memcpy(dst, src, head);
  for (dst += head, src += head, size -= head; size >= kCacheLine; dst += kCacheLine, src += kCacheLine, size -= kCacheLine) {
    __builtin_prefetch(src + 16 * kCacheLine);
    const __m128i* const in = reinterpret_cast<const __m128i*>(src);
    __m128i* const out = reinterpret_cast<__m128i*>(dst);
    const __m128i a = _mm_loadu_si128(in), b = _mm_loadu_si128(in + 1), c = _mm_loadu_si128(in + 2), d = _mm_loadu_si128(in + 3);
    _mm_stream_si128(out, a);
    _mm_stream_si128(out + 1, b);
    _mm_stream_si128(out + 2, c);
    _mm_stream_si128(out + 3, d);
  }
#endif
  memcpy(dst, src, size);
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
  const int64_t pitch = inner.stride[host], lead = flat.run > 4 * kCacheLine ? 2 : 24;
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
