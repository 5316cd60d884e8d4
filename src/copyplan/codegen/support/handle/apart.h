// Whether arguments share memory, which the optimised version of a program may rule out.
#ifndef COPYPLAN_APART_H
#define COPYPLAN_APART_H
#include "handle/checked.h"

#include <stdlib.h>

namespace cp {
inline namespace CP_SUPPORT {

struct ArgumentSpan {
  Span span;
  bool written;
};

// Whether the span of no written argument meets that of another. Sorts them.
inline bool all_apart(ArgumentSpan* arguments, int count) {
  qsort(arguments, count, sizeof *arguments, [](const void* a, const void* b) {
    const int64_t first = static_cast<const ArgumentSpan*>(a)->span.low, second = static_cast<const ArgumentSpan*>(b)->span.low;
    return (first > second) - (first < second);
  });
  int64_t used_up_to = INT64_MIN, written_up_to = INT64_MIN;
  for (const ArgumentSpan* next = arguments; next < arguments + count; ++next) {
    if (next->span.empty()) continue;
    if (next->span.low < (next->written ? used_up_to : written_up_to)) return false;
    used_up_to = max(used_up_to, next->span.high);
    if (next->written) written_up_to = next->span.high;
  }
  return true;
}

}  // namespace
}  // namespace cp
#endif
