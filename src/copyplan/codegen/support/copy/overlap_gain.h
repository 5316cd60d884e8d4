// Whether a call has enough work to overlap, as passes/optimize/overlap.py decides for sizes that it knows.
#ifndef COPYPLAN_OVERLAP_GAIN_H
#define COPYPLAN_OVERLAP_GAIN_H
#include "copy/formulas.h"
#include "handle/lanes.h"

namespace cp {
inline namespace CP_SUPPORT {

// The bytes that one engine moves, at the speed of a flat copy on `route`.
struct Load {
  Route route;
  int lane;
  int64_t bytes;
};

// At best, everything hides behind the busiest lane. Times are in picoseconds.
CP_API bool overlap_pays(const Context& cx, int64_t tasks, std::initializer_list<Load> loads) {
  constexpr double kFork = 6e6, kTask = 2e6;
  double times[kMostLanes] = {}, total = 0, busiest = 0;
  for (const Load& load : loads) times[load.lane] += load.bytes * time_per_byte(cx.profile, load.route) / 1000;
  for (const double time : times) total += time, busiest = time > busiest ? time : busiest;
  return total - busiest >= kFork + kTask * tasks;
}

}  // namespace
}  // namespace cp
#endif
