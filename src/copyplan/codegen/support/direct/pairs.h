// From pairs of arrays, as runtime/array_reader.py describes them, to a table of copies.
#ifndef COPYPLAN_PAIRS_H
#define COPYPLAN_PAIRS_H
#include "batch/conflicts.h"

namespace cp {
inline namespace CP_SUPPORT {

// An array but for its address. Its extents follow, and then its strides in bytes.
struct ArrayLayout {
  int64_t on_device, dtype, itemsize, writable, rank;

  const int64_t* shape() const { return reinterpret_cast<const int64_t*>(this + 1); }
  const int64_t* strides() const { return shape() + rank; }
  const ArrayLayout* next() const { return reinterpret_cast<const ArrayLayout*>(strides() + rank); }

  bool empty() const {
    bool none = itemsize == 0;
    for (int at = 0; at < rank; ++at) none |= shape()[at] == 0;
    return none;
  }

  // By NumPy's rule for an assignment, which also drops leading axes of extent 1.
  bool broadcasts_to(const ArrayLayout& target) const {
    for (int64_t at = 0, other = target.rank - rank; at < rank; ++at, ++other) {
      if (shape()[at] != 1 && (other < 0 || shape()[at] != target.shape()[other])) return false;
    }
    return true;
  }

  int64_t stride_along(const ArrayLayout& target, int64_t axis) const {
    const int64_t own = axis + rank - target.rank;
    return own < 0 || shape()[own] == 1 ? 0 : strides()[own];
  }
};

// Whether a copy that is ordered by its destination writes no byte twice.
inline bool writes_once(const Copy& copy) {
  int64_t reach = copy.run;
  for (int top = 0; top < copy.rank; ++top) {
    const Axis& axis = copy.axes[top];
    if (axis.stride[kDst] < reach) {
      // Of two runs that meet, take the outermost index that differs to differ upwards.
      Equation equation(0);
      equation.add(axis.stride[kDst], 1, axis.extent - 1);
      for (int at = 0; at < top; ++at) equation.add(copy.axes[at].stride[kDst], 1 - copy.axes[at].extent, copy.axes[at].extent - 1);
      equation.add(1, 1 - copy.run, copy.run - 1);
      if (equation.solvable()) return false;
    }
    reach += (axis.extent - 1) * axis.stride[kDst];
  }
  return true;
}

// A refusal's message is brief: runtime/direct/refusals.py finds the fault again, and explains it.
class PairTable {
 public:
  explicit PairTable(bool convert) : convert_(convert) {}

  Table table() const { return {words_.items, words_.size, bases_.items, bases_.size}; }
  bool several() const { return bases_.size > 2; }

  // `addresses` and `layouts` list the destination and the source of each pair.
  int32_t add_all(const int64_t* addresses, const ArrayLayout* layouts, int64_t pairs) {
    for (; pairs > 0; --pairs, addresses += 2, layouts = layouts->next()->next()) {
      CP_TRY(add(reinterpret_cast<char*>(addresses[0]), *layouts, reinterpret_cast<char*>(addresses[1]), *layouts->next()));
    }
    return kOk;
  }

 private:
  int32_t add(char* to, const ArrayLayout& dst, char* from, const ArrayLayout& src) {
    const bool converts = dst.dtype != src.dtype;
    if (converts ? !convert_ || !can_convert(dst.dtype, src.dtype) : dst.dtype < 0) return fail(kInvalidArgument, "", "the dtypes do not allow a copy");
    if (!dst.writable) return fail(kInvalidArgument, "", "the destination is read-only");
    if (!src.broadcasts_to(dst)) return fail(kShapeMismatch, "", "the source does not broadcast to the destination");
    if (dst.empty()) return kOk;
    if (!to || !from) return fail(kInvalidArgument, "", "an array is null");

    // A conversion's run stays one element, so until the axes are ordered it is a length that none continues.
    Copy copy(from, to, converts ? -1 : dst.itemsize);
    int64_t bytes = dst.itemsize;
    for (int at = 0; at < dst.rank; ++at) {
      // This also keeps the rank within `kMostAxes`.
      if (__builtin_mul_overflow(bytes, dst.shape()[at], &bytes)) return fail(kInvalidArgument, "", "an array's size overflows 64 bits");
      copy.add({dst.shape()[at], {src.stride_along(dst, at), dst.strides()[at]}});
    }
    copy.order_by(kDst);
    if (converts) copy.run = dst.itemsize;
    if (!writes_once(copy)) return fail(kOverlap, "", "elements of the destination share memory");

    const int64_t start = words_.size;
    const RowVariant variant = {{src.dtype, dst.dtype}, false, {0, 0}, {0, 0}, 0};
    const Row row = {route(copy, src, dst), kByFastest, converts * int64_t(sizeof variant / sizeof(int64_t)), {{bases_.size, 0}, {bases_.size + 1, 0}}, copy.run, copy.rank};
    if (!append(&row, 1) || !append(copy.axes, copy.rank) || !append(&variant, converts) || !bases_.add(copy.base, 2)) {
      return fail(kOutOfMemory, "", "cannot allocate a table of copies");
    }
    const Row& added = *reinterpret_cast<const Row*>(&words_[start]);
    if (Footprint(table(), added, kSrc, 0).shares_byte(Footprint(table(), added, kDst, 0))) {
      return fail(kOverlap, "", "the source and the destination share memory");
    }
    return kOk;
  }

  template <class Words>
  bool append(const Words* items, int64_t count) {
    return words_.add(reinterpret_cast<const int64_t*>(items), count * sizeof(Words) / sizeof(int64_t));
  }

  static Route route(const Copy& copy, const ArrayLayout& src, const ArrayLayout& dst) {
    if (src.on_device == dst.on_device) return dst.on_device ? kDevice : kWithinHost;
    const End host = dst.on_device ? kSrc : kDst;
    Span span = copy.span(host);
    if (host == kSrc) span.high += src.itemsize - dst.itemsize;
    const bool pinned = device_address(copy.base[host], span);
    return host == kSrc ? (pinned ? kPinnedUpload : kPageableUpload) : (pinned ? kPinnedDownload : kPageableDownload);
  }

  const bool convert_;
  LocalList<int64_t> words_;
  LocalList<char*> bases_;
};

}  // namespace
}  // namespace cp
#endif
