// The argument of the kernel that fills, converts and looks up indices, for many copies in one launch.
//
// An item is a few neighbouring elements, at most 16 bytes on either end. Each end splits an item's number by
// axes of its own. Members are cut into units, which are numbered through the launch.
#ifndef COPYPLAN_ELEMENT_WALK_H
#define COPYPLAN_ELEMENT_WALK_H
#include "common/any_dtype.h"
#include "common/batch_walk.h"
#include "common/lookup.h"

namespace cp {

constexpr int kInlineEntries = 256;

// Where the kernel finds an index array. With a `width` of 0, `first` is a position in `ElementBatch::entries`.
struct IndexList {
  int64_t first, step, width;
};

struct ElementAxis {
  uint32_t magic, shift;  // Of a `Divisor`.
  int64_t extent, stride, entry;
};

// An item takes `pieces` aligned accesses of `piece` bytes, `piece_stride` apart. A fill's source has no pieces.
struct ElementEnd {
  IndexList list;
  int64_t entry, extent, stride;  // The first item's entry, and the indexed axis.
  int64_t piece_stride;
  uint8_t indexed, rank, piece, pieces, dtype;
};

// The source's axes follow, and then the destination's, each innermost first.
struct ElementShape {
  ElementEnd ends[2];
  Bits value;
  int64_t lanes;  // The elements of an item.
};

struct ElementMember {
  int64_t ends[2];
  int64_t first;  // The number of its first item.
  BadIndex* bad;
  uint32_t items, first_unit;
  uint32_t shape;  // Its place in `data`. Members may share one.
};

// It fills the 4 KiB of a kernel's parameters. Members lie at the start of `data`, and shapes at its end.
struct ElementBatch {
  uint32_t members, units;
  int32_t entries[kInlineEntries];
  alignas(8) char data[3064];
};

}  // namespace cp
#endif
