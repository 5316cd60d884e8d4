// Reading an index array where it is used. A bad entry is skipped, and noted for the handle to report.
#ifndef COPYPLAN_LOOKUP_H
#define COPYPLAN_LOOKUP_H
#include "common/values.h"

namespace cp {

// Lies in memory that both sides can address. If several entries are bad, it holds any one of them.
struct BadIndex {
  enum Finder { kOnDevice = 1, kOnHost };
  volatile int64_t index;
  volatile int64_t found;  // By whom, or 0.
};

// Whether `index` is below `extent` and not negative. `bad` may be null.
CP_INLINE bool index_fits(int64_t index, int64_t extent, BadIndex* bad, BadIndex::Finder finder) {
  if (0 <= index && index < extent) return true;
  if (bad) {
    bad->index = index;
    bad->found = finder;
  }
  return false;
}

}  // namespace cp
#endif
