// Walking a variant on the host, and doing one whose ends the host can address.
#ifndef COPYPLAN_VARIANT_ON_HOST_H
#define COPYPLAN_VARIANT_ON_HOST_H
#include "indices/lists.h"
#include "variants/host_convert.h"
#include "variants/rounding.h"
#include "variants/variant.h"

namespace cp {
inline namespace CP_SUPPORT {

// A position in an end whose index array the host can read.
class Cursor {
 public:
  Cursor(const EndWalk& walk, int64_t position) : walk_(walk), address_(walk.base), entry_(walk.entry) {
    for (int at = 0; at < walk.rank; position /= walk.axes[at++].extent) {
      digits_[at] = 0;
      step(at, position % walk.axes[at].extent);
    }
  }

  // The elements from here on that lie at one stride.
  int64_t ahead() const { return walk_.axes[0].entry ? 1 : walk_.axes[0].extent - digits_[0]; }

  // Null for a bad index.
  char* address(BadIndex* bad) const {
    if (!walk_.indexed()) return address_;
    const int64_t index = walk_.entries[entry_];
    return index_fits(index, walk_.entries.extent, bad, BadIndex::kOnHost) ? address_ + index * walk_.index_stride : nullptr;
  }

  // Asks for the start of the next `count` elements, of at most `ahead`.
  void prefetch(int64_t count) const {
    constexpr int64_t kMostBytes = 16 * kCacheLine;
    const char* const row = address(nullptr);
    const int64_t bytes = walk_.contiguous() ? min(count * walk_.size(), kMostBytes) : 1;
    for (int64_t at = -(int64_t(row) & (kCacheLine - 1)); row && at < bytes; at += kCacheLine) __builtin_prefetch(row + at, 0, 2);
  }

  // By at most `ahead`.
  void advance(int64_t count) {
    step(0, count);
    for (int at = 0; at + 1 < walk_.rank && digits_[at] == walk_.axes[at].extent; ++at) step(at, -digits_[at]), step(at + 1, 1);
  }

 private:
  void step(int axis, int64_t count) {
    digits_[axis] += count, address_ += count * walk_.axes[axis].stride, entry_ += count * walk_.axes[axis].entry;
  }

  const EndWalk& walk_;
  char* address_;
  int64_t entry_, digits_[kMostAxes];
};

// Visits the elements from `low` up to `high` in rows, but for those with a bad index, until a visit fails.
// `origins` are added to the ends' addresses.
template <class Visit>
int32_t each_element_row(const Pairing& pairing, int64_t low, int64_t high, const int64_t (&origins)[2], bool prefetch, Visit visit) {
  const EndWalk &read = pairing.ends[pairing.fills ? kDst : kSrc], &written = pairing.ends[kDst];
  Cursor src(read, low), dst(written, low);
  // The processor cannot guess where a later index leads.
  constexpr int64_t kRowsAhead = 16;
  Cursor later(read.indexed() ? read : written, low);
  int64_t asked = prefetch && (read.indexed() || written.indexed()) ? low : high, rows_ahead = 0;
  for (int64_t count; low < high; low += count, src.advance(count), dst.advance(count)) {
    count = min(min(src.ahead(), dst.ahead()), high - low);
    for (int64_t row; asked < high && rows_ahead < kRowsAhead; asked += row, later.advance(row), ++rows_ahead) {
      later.prefetch(row = min(later.ahead(), high - asked));
    }
    rows_ahead -= count == (read.indexed() ? src : dst).ahead();
    const char* const from = src.address(pairing.bad);
    char* const to = dst.address(pairing.bad);
    if ((read.indexed() && !from) || (written.indexed() && !to)) continue;
    CP_TRY(visit(ElementRow{reinterpret_cast<char*>(int64_t(to) + origins[kDst]), reinterpret_cast<const char*>(int64_t(from) + origins[kSrc]),
                            written.axes[0].stride, read.axes[0].stride, count}));
  }
  return kOk;
}

// Lets the simulator see one end of a row.
inline void announce_elements([[maybe_unused]] const char* first, int64_t stride, int64_t count, int64_t size, [[maybe_unused]] bool written) {
  if (stride == size) size *= count, count = 1;
  for (int64_t at = 0; at < count; ++at) CP_HOST_ACCESS(first + at * stride, size, written);
}

inline void fill_row(const Pairing& pairing, const ElementRow& row, int size) {
  const Bits value = pairing.value;
  int64_t done = 0;
  if (row.dst_stride == size) {
    if (pairing.fills_bytes()) return void(memset(row.dst, int(value.low & 0xff), row.count * size));
    for (; (done + 16 / size) <= row.count; done += 16 / size) memcpy(row.dst + done * size, &value, sizeof value);
  }
  for (; done < row.count; ++done) move_sized(row.dst + done * row.dst_stride, &value, size);
}

// Whether a row leaves few cache lines half written.
inline bool suits_streaming(const char* row, int64_t bytes) {
  return bytes >= kLongStream || (bytes >= 4 * kCacheLine && (int64_t(row) | bytes) % kCacheLine == 0);
}

// With `streaming`, long rows of the destination pass by the cache.
inline void move_element_row(const Pairing& pairing, ElementRow row, bool streaming) {
  const int from = pairing.ends[kSrc].dtype, to = pairing.ends[kDst].dtype, size = size_of(to);
  if (!pairing.fills) announce_elements(row.src, row.src_stride, row.count, size_of(from), false);
  announce_elements(row.dst, row.dst_stride, row.count, size, true);
  if (pairing.fills) return fill_row(pairing, row, size);
  streaming &= row.dst_stride == size && suits_streaming(row.dst, row.count * size);
  if (from == to && row.dst_stride == size && row.src_stride == size) {
    return streaming ? stream_bytes(row.dst, row.src, row.count * size) : void(memcpy(row.dst, row.src, row.count * size));
  }
  if (from == to) {
    for (int64_t at = 0; at < row.count; ++at) move_sized(row.dst + at * row.dst_stride, row.src + at * row.src_stride, size);
    return;
  }
  if (!streaming) return convert_row(to, from, row);
  alignas(kCacheLine) char chunk[1024];
  for (int64_t count; row.count > 0; row.count -= count, row.dst += count * size, row.src += count * row.src_stride) {
    count = min((int64_t(sizeof chunk) - (int64_t(row.dst) & (kCacheLine - 1))) / size, row.count);
    convert_row(to, from, {chunk, row.src, size, row.src_stride, count});
    stream_bytes(row.dst, chunk, count * size);
  }
}

inline void move_on_host(const Pairing& pairing, int64_t low, int64_t high, const int64_t (&origins)[2], bool streaming) {
  const DefaultRounding rounding;
  each_element_row(pairing, low, high, origins, true, [&](const ElementRow& row) { return move_element_row(pairing, row, streaming), kOk; });
}

inline int32_t reach_indices(Context& cx, HostLists& lists, Side& side) {
  return side.indexed() ? lists.reach(cx, side.entries, side.entries_on_host) : kOk;
}

inline int32_t run_on_host(Context& cx, Pairing& pairing) {
  constexpr int64_t kChunk = 16384, kBytesPerItem = 8;
  HostLists lists;
  for (const End end : {kSrc, kDst}) {
    if (end == kSrc && pairing.fills) continue;
    CP_TRY(reach_indices(cx, lists, pairing.ends[end]));
    CP_TRY(cx.before_host(pairing.ends[end].span(), access_to(end)));
  }
  const int64_t bytes = pairing.count * max(pairing.ends[kSrc].size(), pairing.ends[kDst].size());
  parallel_for(cx, divide_up(pairing.count, kChunk), bytes / kBytesPerItem,
               [&](int64_t n) { move_on_host(pairing, n * kChunk, min((n + 1) * kChunk, pairing.count), {0, 0}, false); });
  return kOk;
}

}  // namespace
}  // namespace cp
#endif
