// Moving bytes between a strided host array and a flat buffer.
#ifndef COPYPLAN_PACK_H
#define COPYPLAN_PACK_H
#include "copy/copy.h"
#include "staging/wide_moves.h"

namespace cp {
inline namespace CP_SUPPORT {

// A host array, and the `size` bytes of a flat stream that it fills from `position` on, in the order of its axes.
struct Part {
  char* base;
  int64_t position, size, run;
  int rank;
  const Axis* axes;
  Span span;
};

// Where the strided end will be a few rows later, and its step from row to row.
struct Ahead {
  const char* row;
  int64_t pitch;
};

template <class MoveRow>
inline void each_row(Rows rows, Ahead ahead, MoveRow move_row) {
  const auto next = [&] {
    rows.announce(1);
    move_row(rows.dst, rows.src, rows.width);
    rows.pass(1);
  };
  if (magnitude(ahead.pitch) < kCacheLine) {
    // The processor prefetches these by itself.
    while (rows.count >= 4) next(), next(), next(), next();
  }
  for (const int64_t last = min(rows.width, 8 * kCacheLine) - 1; rows.count > 0; ahead.row += ahead.pitch) {
    for (int64_t at = 0; at < last; at += kCacheLine) __builtin_prefetch(ahead.row + at);
    __builtin_prefetch(ahead.row + last);
    next();
  }
}

// Rows from `Size` to twice as long, as one move or two that overlap.
template <int Size>
void short_rows(const Rows& rows, Ahead ahead) {
  if (Size == 1 || rows.width == Size) return each_row(rows, ahead, [](char* dst, const char* src, int64_t) { memcpy(dst, src, Size); });
  each_row(rows, ahead, [](char* dst, const char* src, int64_t width) {
    memcpy(dst, src, Size);
    memcpy(dst + width - Size, src + width - Size, Size);
  });
}

inline void move_host_rows(Rows rows, Ahead ahead, bool streaming) {
  move_close_rows(rows);
  if (rows.width < 2) return short_rows<1>(rows, ahead);
  if (rows.width < 4) return short_rows<2>(rows, ahead);
  if (rows.width < 8) return short_rows<4>(rows, ahead);
  if (rows.width < 16) return short_rows<8>(rows, ahead);
  if (rows.width < 32) return short_rows<16>(rows, ahead);
  if (rows.width <= 64) return short_rows<32>(rows, ahead);
  each_row(rows, ahead, [=](char* dst, const char* src, int64_t width) {
    streaming ? stream_bytes(dst, src, width) : void(memcpy(dst, src, width));
  });
}

// The bytes from a row of the end `host` to one that is moved late enough for a prefetch to arrive.
inline int64_t prefetch_distance(const Part& part, End host) {
  int64_t rows = part.run > 4 * kCacheLine ? 4 : 16;
  for (int at = 0; at < part.rank; ++at) {
    const Axis& axis = part.axes[at];
    if (axis.extent >= 4 * rows || at + 1 == part.rank) return rows * axis.stride[host];
    rows = divide_up(rows, axis.extent);
  }
  return 0;
}

// Moves `size` of a part's bytes, from its byte `position` on, between its array, the end `host`, and `buffer`.
inline void exchange(const Part part, End host, int64_t position, int64_t size, char* buffer, bool streaming) {
  const Axis inner = part.rank ? part.axes[0] : Axis{1, {0, 0}};
  const int64_t pitch = inner.stride[host], lead = prefetch_distance(part, host);
  int64_t index[kMostAxes], skipped = position % part.run, rest = position / part.run;
  char* row = part.base;
  index[0] = 0;
  for (int at = 0; at < part.rank; rest /= part.axes[at++].extent) {
    index[at] = rest % part.axes[at].extent;
    row += index[at] * part.axes[at].stride[host];
  }
  for (;; skipped = 0) {
    const int64_t width = min(part.run - skipped, size);
    int64_t count = width < part.run ? 1 : inner.extent - index[0];
    if (count * width > size) count = size / width;
    move_host_rows(host == kSrc ? Rows{buffer, row + skipped, width, pitch, width, count} : Rows{row + skipped, buffer, pitch, width, width, count},
                   {row + lead, pitch}, streaming);
    buffer += count * width;
    if ((size -= count * width) == 0) return;
    row += count * pitch;
    index[0] += count;
    for (int at = 0; index[at] == part.axes[at].extent; ++at) {
      row += part.axes[at + 1].stride[host] - index[at] * part.axes[at].stride[host];
      index[at] = 0;
      ++index[at + 1];
    }
  }
}

}  // namespace
}  // namespace cp
#endif
