// Checking index arrays in host memory before any byte moves.
#ifndef COPYPLAN_INDICES_CHECK_H
#define COPYPLAN_INDICES_CHECK_H
#include "handle/alarms.h"
#include "handle/overlap.h"
#include "indices/entries.h"

namespace cp {
inline namespace CP_SUPPORT {

// An end: the elements at index 0 of its indexed axis, repeated at `stride` for each entry. Without an index
// array, `entries.first` is null.
struct Slabs {
  const char* array;
  int64_t offset, itemsize;
  Dims dims;
  Entries entries = {nullptr, 0, 1, 0, 1};
  int64_t stride = 0;

  int64_t index(int64_t at) const { return entries.first ? entries[at] : 0; }
  Span reach() const {
    Span all = span(array, offset, itemsize, dims);
    (stride < 0 ? all.low : all.high) += (entries.extent - 1) * stride;
    return all;
  }
};

// A set of indices, by open addressing.
class IndexSet {
 public:
  explicit IndexSet(int64_t count) {
    while ((int64_t(1) << bits_) < 2 * count) ++bits_;
    slots_ = static_cast<int64_t*>(calloc(size_t(1) << bits_, sizeof(int64_t)));
  }
  IndexSet(const IndexSet&) = delete;
  ~IndexSet() { free(slots_); }

  int32_t status() const { return slots_ ? kOk : fail(kOutOfMemory, "", "cannot allocate a set of indices"); }
  bool has(int64_t index) const { return index >= 0 && slot(index); }
  void add(int64_t index) { slot(index) = index + 1; }

 private:
  int64_t& slot(int64_t index) const {
    uint64_t at = uint64_t(index) * 0x9e3779b97f4a7c15 >> (64 - bits_);
    while (slots_[at] && slots_[at] != index + 1) at = (at + 1) & ((uint64_t(1) << bits_) - 1);
    return slots_[at];
  }

  int bits_ = 1;
  int64_t* slots_;
};

// A recorded call reads its indices at each replay, where they are checked as they are used.
CP_API int32_t check_indices(Context& cx, const IndexedNode& node, const char* array, const Entries& entries, bool written) {
  if (cx.capturing) return kOk;
  CP_TRY(cx.before_host(entries.covered(), kRead));
  if (!written && entries.all_fit()) return kOk;
  IndexSet seen(written ? entries.count : 0);
  CP_TRY(seen.status());
  for (int64_t at = 0; at < entries.count; ++at) {
    const int64_t index = entries[at];
    if (index < 0 || index >= entries.extent) {
      return fail(kOutOfBounds, node.pointer, "%s %s index %lld of %s, by entry %lld of its index array, but the axis has the extent %lld",
                  node.subject, written ? "writes" : "reads", shown(index), array, shown(at), shown(entries.extent));
    }
    if (!written) continue;
    if (seen.has(index)) {
      return fail(kOverlap, node.pointer, "%s writes index %lld of %s more than once: entry %lld of its index array repeats it",
                  node.subject, shown(index), array, shown(at));
    }
    seen.add(index);
  }
  return kOk;
}

// For indices that `check_indices` has passed.
CP_API int32_t check_slabs_apart(Context& cx, const IndexedNode& node, const Slabs& src, const Slabs& dst) {
  if (cx.capturing || !meet(src.reach(), dst.reach())) return kOk;
  const auto share = [&](int64_t from, int64_t to) {
    return !disjoint(src.array, src.offset + from * src.stride, src.itemsize, src.dims, dst.array, dst.offset + to * dst.stride, dst.itemsize, dst.dims);
  };
  const auto refuse = [&] { return fail(kOverlap, node.pointer, "with these indices, %s reads elements that it writes", node.subject); };
  const int64_t reads = src.entries.count, writes = dst.entries.count;
  if (src.stride != dst.stride || src.entries.extent + dst.entries.extent > reads * writes) {
    for (int64_t from = 0; from < reads; ++from) {
      for (int64_t to = 0; to < writes; ++to) {
        if (share(src.index(from), dst.index(to))) return refuse();
      }
    }
    return kOk;
  }
  // With one stride, only the distance between two indices matters, and few distances make slabs meet.
  IndexSet read(reads);
  CP_TRY(read.status());
  for (int64_t at = 0; at < reads; ++at) read.add(src.index(at));
  for (int64_t distance = 1 - dst.entries.extent; distance < src.entries.extent; ++distance) {
    if (!share(distance, 0)) continue;
    for (int64_t at = 0; at < writes; ++at) {
      if (read.has(dst.index(at) + distance)) return refuse();
    }
  }
  return kOk;
}

}  // namespace
}  // namespace cp
#endif
