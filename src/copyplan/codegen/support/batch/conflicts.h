// Which rows of a table share a byte that one of them writes. Only ends whose spans meet are compared.
#ifndef COPYPLAN_CONFLICTS_H
#define COPYPLAN_CONFLICTS_H
#include "handle/overlap.h"
#include "variants/row.h"

namespace cp {
inline namespace CP_SUPPORT {

// The bytes of one end of a row that is not empty.
struct Footprint {
  const Row* row;
  End end;
  int64_t number, address, run;
  Span span;
  Span key;  // Of addresses, or of their remainders. Footprints whose keys do not meet share no byte.

  Footprint(const Table& table, const Row& row, End end, int64_t number)
      : row(&row), end(end), number(number), address(int64_t(table.bases[row.ends[end].slot]) + row.ends[end].offset), run(run_of(row, end)) {
    span = {address, address + run};
    for (int at = 0; at < row.rank; ++at) {
      const int64_t reach = (extent(at) - 1) * stride(at);
      (reach < 0 ? span.low : span.high) += reach;
    }
    key = span;
  }

  bool is_on_host() const { return on_host(Route(row->route), end); }
  int64_t extent(int axis) const { return row->axes()[axis].extent; }
  int64_t stride(int axis) const { return extent(axis) > 1 ? row->axes()[axis].stride[end] : 0; }

  // Holds the remainder of each byte's distance from `origin`, which is at or below all of them.
  Span remainders(int64_t origin, int64_t period) const {
    const int64_t low = (span.low - origin) % period;
    int64_t high = low + run;
    for (int at = 0; at < row->rank; ++at) high += stride(at) % period ? (extent(at) - 1) * magnitude(stride(at)) : 0;
    return high > period ? Span{0, period} : Span{low, high};
  }

  // Exact, unless it takes more than `steps` steps to tell. Then it is true.
  bool shares_byte(const Footprint& other, int64_t steps = INT64_MAX) const {
    if (!meet(span, other.span)) return false;
    Equation equation(other.address - address, steps);
    for (int at = 0; at < row->rank; ++at) equation.add(stride(at), 0, extent(at) - 1);
    for (int at = 0; at < other.row->rank; ++at) equation.add(-other.stride(at), 0, other.extent(at) - 1);
    equation.add(1, 1 - other.run, run - 1);
    const bool shares = equation.solvable() || overflowed();
    overflowed() = false;
    return shares;
  }
};

// Two rows, by number, that must keep their order.
struct Conflict {
  int64_t earlier, later;
  bool across;  // Between a host end and a device end.
};

// `qsort` by an integer that `Key` takes from an item.
template <class Item, int64_t (*Key)(const Item&)>
void sort_by(Item* first, Item* last) {
  if (last - first < 2) return;
  qsort(first, last - first, sizeof(Item), [](const void* a, const void* b) {
    const int64_t left = Key(*static_cast<const Item*>(a)), right = Key(*static_cast<const Item*>(b));
    return (left > right) - (left < right);
  });
}

class ConflictSearch {
 public:
  // Adds to `found`. The effort is bounded by what the rows would take one at a time.
  ConflictSearch(List<Conflict>& found, int64_t rows) : found_(found), effort_(kExactTest * (2048 + 16 * rows)) {}

  // Reorders the footprints. Returns false if it gave up.
  bool among(Footprint* first, Footprint* last, int64_t period = INT64_MAX, int folds = 4) {
    sort_by<Footprint, key_start>(first, last);
    for (Footprint* next = first; first < last; first = next) {
      bool written = false;
      for (int64_t high = first->key.high; next < last && next->key.low < high; ++next) {
        high = max(high, next->key.high);
        written |= next->end == kDst;
      }
      if (written && next - first > 1 && !within_cluster(first, next, period, folds)) return false;
    }
    return true;
  }

 private:
  static constexpr int64_t kExactTest = 128, kExactSteps = 256, kFew = 4;
  static int64_t key_start(const Footprint& footprint) { return footprint.key.low; }

  // Views that interleave, as columns or pages do, come apart when addresses are taken modulo their stride.
  bool within_cluster(Footprint* first, Footprint* last, int64_t period, int folds) {
    int64_t shorter = 0, origin = INT64_MAX;
    for (const Footprint* each = first; each < last; ++each) {
      origin = min(origin, each->span.low);
      for (int at = 0; at < each->row->rank; ++at) {
        if (const int64_t stride = magnitude(each->stride(at)); stride < period) shorter = max(shorter, stride);
      }
    }
    if (last - first <= kFew || !folds || !shorter) return pair_by_pair(first, last);
    for (Footprint* each = first; each < last; ++each) each->key = each->remainders(origin, shorter);
    return among(first, last, shorter, folds - 1);
  }

  bool pair_by_pair(const Footprint* first, const Footprint* last) {
    for (const Footprint* a = first; a < last; ++a) {
      for (const Footprint* b = a + 1; b < last && b->key.low < a->key.high; ++b) {
        if (--effort_ < 0) return false;
        if ((a->end == kSrc && b->end == kSrc) || a->number == b->number || !meet(a->span, b->span)) continue;
        effort_ -= kExactTest;
        if (!a->shares_byte(*b, kExactSteps)) continue;
        if (!found_.add({min(a->number, b->number), max(a->number, b->number), a->is_on_host() != b->is_on_host()})) return false;
      }
    }
    return true;
  }

  List<Conflict>& found_;
  int64_t effort_;
};

}  // namespace
}  // namespace cp
#endif
