// One copy as a stream.
//
// Two copies describe it: host array to stream, and stream to device array (or the reverse). Each
// box is a sub-array of the device end. An end that is already dense needs no scratch.
#ifndef COPYPLAN_STAGE_H
#define COPYPLAN_STAGE_H
#include "staging/stream.h"

namespace cp {
inline namespace CP_SUPPORT {

// A sub-array of the device end, and the part of the stream that it covers.
struct Box {
  Copy copy;
  int64_t size;
};

struct Stage : Stream {
  End device;
  bool pinned;
  // The two halves. In each, the end that is the stream counts from null.
  Copy host_half, device_half;
  bool packs;

  Stage(const Copy& copy, End host, bool pinned) : Stage(ordered_by(copy, host), host, pinned, cost_of_calls(copy, pinned)) {}

  Stage(const Reshape& reshape, End host, bool pinned)
      : Stage(reshape.ends[host], reshape.ends[other(host)], host, pinned, reshape.ends[host].run) {}

  Stage(const Stage&) = delete;

  bool boxed() const { return device_half.rank > 0; }

  bool reserve(Context& cx) { return Stream::reserve(cx, packs, boxed()) && (!packs || !pinned || has_event(scratch->bus_done)); }

  // The box that starts at `position` of the stream.
  Box box_at(int64_t position) const {
    Box box = {device_half, 0};
    Copy& copy = box.copy;
    int64_t size[kMostAxes + 1] = {copy.run};  // Of the run with the first few axes.
    for (int at = 0; at < copy.rank; ++at) size[at + 1] = (copy.axes[at].extent - 1) * copy.axes[at].stride[host] + size[at];
    copy.base[host] = scratch->box.data;
    for (; copy.rank > 0; --copy.rank) {
      Axis& axis = copy.axes[copy.rank - 1];
      const int64_t step = axis.stride[host], index = position / step;
      position -= index * step;
      copy.base[device] += index * axis.stride[device];
      if (step > box_room) continue;
      axis.extent = min(axis.extent - index, box_room / step);
      box.size = min(axis.extent * step, size[copy.rank] - index * step);
      if (axis.extent == 1) --copy.rank;
      copy.order_by(kDst);
      return box;
    }
    copy.base[device] += position;
    box.size = copy.run = min(copy.run - position, box_room);
    return box;
  }

 private:
  Stage(const Copy& copy, End host, bool pinned, double cost) : Stage(copy, copy, host, pinned, first_step(copy, host, pinned)) {
    plain_cost = cost;
  }

  Stage(const Copy& on_host, const Copy& on_device, End host, bool pinned, int64_t step)
      : Stream(host),
        device(other(host)),
        pinned(pinned),
        host_half(paired_with_stream(on_host, host, step)),
        device_half(paired_with_stream(on_device, device, step)) {
    total = (on_host.rows() - 1) * step + on_host.run;
    if (step != on_host.run) host_half.run = total, host_half.rank = 0;
    packs = !pinned || host_half.rank > 0;
    part_ = {host_half.base[host], 0, total, host_half.run, host_half.rank, host_half.axes, host_half.span(host)};
    parts = &part_, part_count = 1, work = packing_work(part_, host);
  }

  static Copy ordered_by(Copy copy, End end) {
    copy.order_by(end);
    return copy;
  }

  // An upload may carry a narrow gap between runs along, which is cheaper than packing. A box must
  // hold a run with its gap, so only short ones are carried.
  static int64_t first_step(const Copy& copy, End host, bool pinned) {
    const int64_t pitch = copy.rank == 1 && host == kSrc && pinned ? copy.axes[0].stride[host] : 0, gap = pitch - copy.run;
    return gap > 0 && 2 * gap <= copy.run && pitch <= kLeastScratch ? pitch : copy.run;
  }

  Part part_;
};

}  // namespace
}  // namespace cp
#endif
