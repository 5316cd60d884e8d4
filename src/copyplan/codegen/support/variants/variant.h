// A fill, a conversion or a copy with index arrays, described at run time.
#ifndef COPYPLAN_VARIANT_H
#define COPYPLAN_VARIANT_H
#include "common/any_dtype.h"
#include "indices/entries.h"
#include "variants/row.h"

namespace cp {
inline namespace CP_SUPPORT {

// An axis of one end. A step along it passes `stride` bytes, and `entry` entries of the index array.
struct Step {
  int64_t extent, stride, entry;
};

// One end but for its axes. Without an index array, `entries.first` is null.
struct Side {
  char* base;
  int dtype;
  Entries entries;
  bool entries_on_host;
  int64_t entry, index_stride;

  int size() const { return size_of(dtype); }
  bool indexed() const { return entries.first; }
};

// The elements of one end in order. It has at least one axis.
struct EndWalk : Side {
  int rank;
  Step axes[kMostAxes];

  bool contiguous() const { return axes[0].stride == size() && !axes[0].entry; }
  bool dense() const { return rank == 1 && contiguous() && !indexed(); }

  // With an index array, all that it may reach.
  Span span() const {
    Span covered = {int64_t(base), int64_t(base) + size()};
    const auto reach = [&](int64_t bytes) { (bytes < 0 ? covered.low : covered.high) += bytes; };
    for (int at = 0; at < rank; ++at) reach((axes[at].extent - 1) * axes[at].stride);
    if (indexed()) reach(max(entries.extent - 1, 0) * index_stride);
    return covered;
  }
};

// The n-th element of the source goes to the n-th of the destination. A fill has no use for its source.
struct Pairing {
  EndWalk ends[2];
  int64_t count;
  bool fills;
  Bits value;  // Repeated to 16 bytes.
  BadIndex* bad;

  bool converts() const { return ends[kSrc].dtype != ends[kDst].dtype; }
  bool fills_bytes() const { return fills && value.low == value.high && value.low == (value.low & 0xff) * 0x0101010101010101; }
};

// The two ends with their axes side by side, where those can still be reordered.
class Variant {
 public:
  Variant(const Table& table, const Row& row) {
    const RowVariant& own = variant_of(row);
    const auto address = [&](int64_t slot, int64_t offset) { return reinterpret_cast<char*>(int64_t(table.bases[slot]) + offset); };
    const int64_t* entry_steps[2] = {};
    for (const End end : {kSrc, kDst}) sides_[end] = {address(row.ends[end].slot, row.ends[end].offset), int(own.dtype[end]), {}, false, 0, 0};
    const int64_t* next = reinterpret_cast<const int64_t*>(&own + 1);
    for (int64_t left = own.indexed; left > 0; --left, next += sizeof(RowIndices) / sizeof *next + row.rank) {
      const RowIndices& held = *reinterpret_cast<const RowIndices*>(next);
      Side& side = sides_[held.end];
      side.entries = {address(held.slot, held.offset), held.width, held.count, held.step, held.extent};
      side.entries_on_host = held.on_host, side.entry = held.entry, side.index_stride = held.stride;
      entry_steps[held.end] = reinterpret_cast<const int64_t*>(&held + 1);
      bad_ = reinterpret_cast<BadIndex*>(table.bases[held.alarm]);
    }
    const int size = sides_[kDst].size();
    fills_ = own.fills, knotted_ = own.knot[kSrc];
    memcpy(&value_, own.value, sizeof value_);
    for (int done = size; done < 16; done *= 2) memcpy(reinterpret_cast<char*>(&value_) + done, &value_, done);
    add({{{row.run / size, sides_[kSrc].size(), 0}, {row.run / size, size, 0}}});
    for (int at = 0; at < row.rank; ++at) {
      const End absent = at < own.knot[kSrc] ? kDst : kSrc;
      Steps axis;
      for (const End end : {kSrc, kDst}) axis.of[end] = {row.axes()[at].extent, row.axes()[at].stride[end], entry_steps[end] ? entry_steps[end][at] : 0};
      if (at < own.knot[kSrc] + own.knot[kDst]) axis.of[absent] = {1, 0, 0};
      add(axis);
    }
  }

  Side& side(End end) { return sides_[end]; }
  int rank() const { return rank_; }

  // The elements that the first `axes` axes span.
  int64_t count(int axes) const {
    int64_t product = 1;
    for (int at = 0; at < axes; ++at) product *= axes_[at].of[kDst].extent;
    return product;
  }

  // Makes `end` run forwards through memory along the first `axes` axes. A knot's order is fixed.
  void order_by(End end, int axes) {
    const auto key = [&](const Steps& axis) {
      return uint64_t(magnitude(axis.of[end].stride) + magnitude(axis.of[end].entry * sides_[end].index_stride)) - 1;
    };
    for (int at = 0; at < axes && !knotted_; ++at) {
      Steps axis = axes_[at];
      if (axis.of[end].stride < 0) {
        for (const End each : {kSrc, kDst}) {
          Step& step = axis.of[each];
          sides_[each].base += (step.extent - 1) * step.stride, sides_[each].entry += (step.extent - 1) * step.entry;
          step.stride = -step.stride, step.entry = -step.entry;
        }
      }
      int place = at;
      for (; place > 0 && key(axes_[place - 1]) > key(axis); --place) axes_[place] = axes_[place - 1];
      axes_[place] = axis;
    }
  }
  void order_by(End end) { order_by(end, rank_); }

  // After `order_by(kDst, axes)`. If the source runs fastest along another of those axes, that one comes after a short
  // stretch of the first, so that the threads of a block use whole sectors of both ends.
  void interleave(int axes) {
    const int64_t stretch = kCacheLine / sides_[kDst].size();
    int fastest = 1;
    while (fastest < axes && magnitude(axes_[fastest].of[kSrc].stride) != sides_[kSrc].size()) ++fastest;
    if (knotted_ || fills_ || fastest >= axes || magnitude(axes_[0].of[kSrc].stride) < kCacheLine) return;
    Steps rest = axes_[0];
    if (rest.of[kDst].extent % stretch) return;
    for (const End end : {kSrc, kDst}) {
      axes_[0].of[end].extent = stretch;
      rest.of[end] = {rest.of[end].extent / stretch, rest.of[end].stride * stretch, rest.of[end].entry * stretch};
    }
    const Steps second = axes_[fastest];
    memmove(axes_ + fastest + 2, axes_ + fastest + 1, (rank_++ - fastest - 1) * sizeof *axes_);
    memmove(axes_ + 3, axes_ + 1, (fastest - 1) * sizeof *axes_);
    axes_[1] = second, axes_[2] = rest;
  }

  // Puts a dense stream of `dtype`, which counts from null, in the place of `end`.
  void stream_for(End end, int dtype) {
    sides_[end] = {nullptr, dtype, {}, false, 0, 0};
    int64_t stride = size_of(dtype);
    for (int at = 0; at < rank_; stride *= axes_[at++].of[end].extent) axes_[at].of[end].stride = stride, axes_[at].of[end].entry = 0;
  }

  // Each end by itself, with the axes merged that are dense in it.
  void pair(Pairing& pairing) const {
    pairing.count = count(rank_), pairing.fills = fills_, pairing.value = value_, pairing.bad = bad_;
    for (const End end : {kSrc, kDst}) {
      EndWalk& walk = pairing.ends[end];
      static_cast<Side&>(walk) = sides_[end];
      walk.rank = 0;
      for (int at = 0; at < rank_; ++at) {
        const Step& step = axes_[at].of[end];
        Step& last = walk.axes[max(walk.rank - 1, 0)];
        if (walk.rank && step.stride == last.extent * last.stride && step.entry == last.extent * last.entry) {
          last.extent *= step.extent;
        } else if (step.extent > 1) {
          walk.axes[walk.rank++] = step;
        }
      }
      if (!walk.rank) walk.axes[walk.rank++] = {1, walk.size(), 0};
    }
  }

 private:
  struct Steps {
    Step of[2];
  };

  void add(const Steps& axis) {
    if (axis.of[kSrc].extent > 1 || axis.of[kDst].extent > 1) axes_[rank_++] = axis;
  }

  Side sides_[2];
  bool fills_, knotted_;
  Bits value_;
  BadIndex* bad_ = nullptr;
  int rank_ = 0;
  Steps axes_[2 * kMostAxes];
};

}  // namespace
}  // namespace cp
#endif
