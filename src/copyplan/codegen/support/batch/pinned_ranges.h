// The pinned memory that a batch's kernel reaches, in as few ranges as there are allocations.
#ifndef COPYPLAN_PINNED_RANGES_H
#define COPYPLAN_PINNED_RANGES_H
#include "copy/copy.h"
#include "handle/list.h"

namespace cp {
inline namespace CP_SUPPORT {

// Starts as all zeros.
class PinnedRanges {
 public:
  void clear() { ranges_.size = early_ = 0; }
  void release() { ranges_.release(); }
  bool add(Span span) { return ranges_.add({span, 0, false}); }

  // Merges the spans that were added, and finds where kernels reach them. Returns one that is not pinned, or an empty one.
  Span map() {
    qsort(ranges_.items, ranges_.size, sizeof(Range), [](const void* a, const void* b) {
      const int64_t first = static_cast<const Range*>(a)->span.low, second = static_cast<const Range*>(b)->span.low;
      return (first > second) - (first < second);
    });
    int64_t kept = 0, pinned_up_to = 0;
    for (const Range range : ranges_) {
      const Span span = range.span;
      if (kept && span.high <= pinned_up_to) {
        ranges_[kept - 1].span.high = max(ranges_[kept - 1].span.high, span.high);
        continue;
      }
      const Pinned first = pinned_from(span.low);
      if (first.size < span.high - span.low && !reached_at(span)) return span;
      pinned_up_to = max(span.low + first.size, span.high);
      ranges_[kept++] = {span, int64_t(first.on_device), false};
    }
    ranges_.size = kept;
    return {0, 0};
  }

  // For an array within one of the spans, the lowest byte of which is `low`. Its range is `early` if any of its arrays is.
  char* on_device(const char* array, int64_t low, bool early) {
    Range& range = ranges_[last_at_most(ranges_.size, low, [&](int64_t at) { return ranges_[at].span.low; })];
    early_ += early && !range.early;
    range.early |= early;
    return reinterpret_cast<char*>(range.on_device + (int64_t(array) - range.span.low));
  }

  int64_t late() const { return ranges_.size - early_; }

  // Memory may have been freed or unregistered since `map`, and other memory put at its address.
  bool unchanged(bool early) const {
    for (const Range& range : ranges_) {
      if (range.early == early && reached_at(range.span) != range.on_device) return false;
    }
    return true;
  }

  int32_t note_queued(Context& cx, Access access) const {
    for (const Range& range : ranges_) CP_TRY(cx.queued(range.span, access));
    return kOk;
  }

  // 0 unless all of it is pinned.
  static int64_t reached_at(Span span) { return int64_t(device_address(reinterpret_cast<void*>(span.low), span)); }

 private:
  struct Range {
    Span span;
    int64_t on_device;  // Of its first byte.
    bool early;
  };

  List<Range> ranges_;
  int64_t early_;
};

}  // namespace
}  // namespace cp
#endif
