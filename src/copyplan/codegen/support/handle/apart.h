// Whether arguments share memory, which decides a program's version and the host's waits.
#ifndef COPYPLAN_APART_H
#define COPYPLAN_APART_H
#include "handle/checked.h"

#include <stdlib.h>

namespace cp {
inline namespace CP_SUPPORT {

// What the optimised version of a program takes an argument for.
enum Sharing { kMayShare, kReadApart, kWrittenApart };

struct ArgumentSpan {
  Span span;
  Sharing sharing;
  bool on_device;
};

struct Apart {
  bool arguments;  // Of those that may not share, none that is written meets another.
  bool sides;      // No host argument meets a device argument.
};

// By their spans. Sorts them.
inline Apart find_apart(ArgumentSpan* arguments, int count) {
  qsort(arguments, count, sizeof *arguments, [](const void* a, const void* b) {
    const int64_t first = static_cast<const ArgumentSpan*>(a)->span.low, second = static_cast<const ArgumentSpan*>(b)->span.low;
    return (first > second) - (first < second);
  });
  Apart apart = {true, true};
  int64_t used_up_to = INT64_MIN, written_up_to = INT64_MIN, side_up_to[2] = {INT64_MIN, INT64_MIN};
  for (const ArgumentSpan* next = arguments; next < arguments + count; ++next) {
    const auto [span, sharing, on_device] = *next;
    if (span.empty()) continue;
    apart.sides &= span.low >= side_up_to[!on_device];
    side_up_to[on_device] = max(side_up_to[on_device], span.high);
    if (sharing == kMayShare) continue;
    apart.arguments &= span.low >= (sharing == kWrittenApart ? used_up_to : written_up_to);
    used_up_to = max(used_up_to, span.high);
    if (sharing == kWrittenApart) written_up_to = max(written_up_to, span.high);
  }
  return apart;
}

}  // namespace
}  // namespace cp
#endif
