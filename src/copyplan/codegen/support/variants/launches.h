// Describing variants to their kernel, and launching it.
#ifndef COPYPLAN_VARIANT_LAUNCHES_H
#define COPYPLAN_VARIANT_LAUNCHES_H
#include "copy/launch.h"
#include "indices/lists.h"
#include "variants/variant.h"

namespace cp {
inline namespace CP_SUPPORT {

// The widest access that is aligned at the start of every row along the first axis.
inline int64_t row_alignment(const EndWalk& walk) {
  int64_t bits = int64_t(walk.base) | walk.index_stride | kWidestWord;
  for (int at = 1; at < walk.rank; ++at) bits |= walk.axes[at].stride;
  return bits & -bits;
}

// The most elements that an item can have. The end `lead`, which is walked in order, moves them in one access.
inline int64_t lanes_of(const Pairing& pairing, End lead) {
  const EndWalk* const ends = pairing.ends;
  int64_t lanes = min(kWidestWord / max(ends[kSrc].size(), ends[kDst].size()), max(row_alignment(ends[lead]) / ends[lead].size(), 1));
  for (const End end : {kSrc, kDst}) {
    const EndWalk& walk = ends[end];
    const Step& row = walk.axes[0];
    if (end == kSrc && pairing.fills) continue;
    if (!walk.contiguous() && (end == lead || row.entry || (row_alignment(walk) | row.stride) % walk.size())) return 1;
    if (walk.rank > 1) lanes = min(lanes, row.extent & -row.extent);
  }
  return lanes;
}

// Starts as all zeros. Launches carry their descriptors, so queued and recorded work needs no protection.
class ElementLaunches {
 public:
  static constexpr int kKernel = copy_kernel(Family::kElements, 0, 0);

  void clear() { batches_.size = patches_.size = bytes_ = items_ = 0; }
  void release() { batches_.release(), patches_.release(); }

  // Adds the elements from `low` up to `high`. False if there is no memory.
  bool add(const Pairing& pairing, End lead, int64_t low, int64_t high, DeviceLists& lists) {
    const int64_t lanes = lanes_of(pairing, lead), start = min(divide_up(low, lanes) * lanes, high), stop = max(high / lanes * lanes, start);
    bytes_ += (high - low) * pairing.ends[lead].size();
    return add_items(pairing, 1, low, start, lists) && add_items(pairing, lanes, start / lanes, stop / lanes, lists) &&
           add_items(pairing, 1, stop, high, lists);
  }

  // The lists must have been sent. Across the bus, it takes only as many blocks as keep that busy.
  int32_t run(Context& cx, const DeviceLists& lists, bool over_bus) {
    for (const Patch& patch : patches_) memcpy(batches_[patch.batch].data + patch.place, &lists[patch.list], sizeof(IndexList));
    for (ElementBatch& batch : batches_) {
      lists.put_entries(batch);
      const int64_t bus_blocks = divide_up(kLoadsInFlight, divide_up(bytes_, items_) * kUnitItems);
      void* arguments[] = {&batch};
      CP_TRY(cx.launch(kKernel, over_bus ? min(batch.units, bus_blocks) : batch.units, kBlockThreads, arguments));
    }
    return kOk;
  }

 private:
  static constexpr int64_t kLoadsInFlight = 256 << 10, kMostItems = int64_t(1) << 30;

  // Where a launch says how to find an index array.
  struct Patch {
    int64_t batch, place, list;
  };

  struct Shape {
    ElementShape head;
    ElementAxis axes[2 * kMostAxes];

    int64_t size() const { return sizeof head + (head.ends[kSrc].rank + head.ends[kDst].rank) * sizeof *axes; }
  };

  static void describe_end(const EndWalk& walk, int64_t lanes, ElementEnd& end, ElementAxis* axes) {
    const int64_t size = walk.size(), stride = walk.axes[0].stride, bits = row_alignment(walk) | lanes * stride;
    const bool together = lanes == 1 || stride == size;
    end.entry = walk.entry, end.extent = walk.entries.extent, end.stride = walk.index_stride;
    end.indexed = walk.indexed(), end.rank = uint8_t(walk.rank);
    end.piece = uint8_t(together ? min(bits & -bits, lanes * size) : size), end.pieces = uint8_t(lanes * size / end.piece);
    end.piece_stride = together ? end.piece : stride;
    for (int at = 0; at < walk.rank; ++at) {
      const Step& step = walk.axes[at];
      const int64_t extent = at ? step.extent : divide_up(step.extent, lanes);
      Divisor<uint32_t> divisor;
      set_divisor(divisor, min(extent, int64_t(1) << 31));
      axes[at] = {divisor.magic, divisor.shift, extent, at ? step.stride : lanes * stride, step.entry};
    }
  }

  bool add_items(const Pairing& pairing, int64_t lanes, int64_t first, int64_t stop, DeviceLists& lists) {
    if (first >= stop) return true;
    Shape shape;
    ElementEnd* const ends = shape.head.ends;
    memset(&shape.head, 0, sizeof shape.head);
    shape.head.lanes = lanes;
    if (pairing.fills) shape.head.value = pairing.value;
    for (const End end : {kSrc, kDst}) {
      const EndWalk& walk = pairing.ends[end];
      ends[end].dtype = uint8_t(walk.dtype);
      if (end == kSrc && pairing.fills) continue;
      describe_end(walk, lanes, ends[end], shape.axes + (end == kDst ? ends[kSrc].rank : 0));
      // Until the first run, the list's number stands in for its place.
      if (walk.indexed() && (ends[end].list.first = lists.number_of(walk.entries, walk.entries_on_host)) < 0) return false;
    }
    for (; first < stop; first += kMostItems) {
      const uint32_t items = uint32_t(min(stop - first, kMostItems));
      if (!add_member({{int64_t(pairing.ends[kSrc].base), int64_t(pairing.ends[kDst].base)}, first, pairing.bad, items, 0, 0}, shape)) return false;
    }
    return true;
  }

  bool add_member(ElementMember member, const Shape& shape) {
    const int64_t size = shape.size();
    int64_t place = batches_.size ? place_of(shape) : -1;
    if (!batches_.size || free_bytes() < int64_t(sizeof member) + (place < 0 ? size : 0)) {
      ElementBatch* const fresh = size + sizeof member <= sizeof fresh->data ? batches_.extend(1) : nullptr;
      if (!fresh) return false;
      memset(fresh, 0, sizeof *fresh);
      shapes_start_ = sizeof fresh->data, place = -1;
    }
    ElementBatch& batch = batches_.last();
    if (place < 0) {
      memcpy(batch.data + (place = shapes_start_ -= size), &shape, size);
      for (const End end : {kSrc, kDst}) {
        const ElementEnd& own = shape.head.ends[end];
        if (own.indexed && !patches_.add({batches_.size - 1, place + end * int64_t(sizeof own), own.list.first})) return false;
      }
    }
    member.shape = uint32_t(place), member.first_unit = batch.units;
    memcpy(batch.data + batch.members++ * sizeof member, &member, sizeof member);
    batch.units += uint32_t(divide_up(member.items, kUnitItems));
    items_ += member.items;
    return true;
  }

  int64_t free_bytes() const { return shapes_start_ - batches_.last().members * int64_t(sizeof(ElementMember)); }

  // Of an equal shape in the last launch, or -1.
  int64_t place_of(const Shape& shape) const {
    const ElementBatch& batch = batches_.last();
    for (int64_t place = shapes_start_; place < int64_t(sizeof batch.data);) {
      ElementShape head;
      memcpy(&head, batch.data + place, sizeof head);
      const int64_t size = sizeof head + (head.ends[kSrc].rank + head.ends[kDst].rank) * sizeof(ElementAxis);
      if (size == shape.size() && !memcmp(batch.data + place, &shape, size)) return place;
      place += size;
    }
    return -1;
  }

  List<ElementBatch> batches_;
  List<Patch> patches_;
  int64_t shapes_start_;  // In the last launch.
  int64_t bytes_, items_;
};

}  // namespace
}  // namespace cp
#endif
