// The arguments of the batch kernels: how a block's number becomes a part of one of many copies.
//
// Each member is cut into units, which are numbered through the whole batch. A block moves one unit at a time.
#ifndef COPYPLAN_BATCH_WALK_H
#define COPYPLAN_BATCH_WALK_H
#include "common/walk.h"

namespace cp {

constexpr int kUnitTurns = 4;
constexpr uint32_t kUnitItems = kBlockThreads * kUnitTurns;
// So that a member's items and bytes can be counted in 31 bits.
constexpr int64_t kLargestMember = int64_t(1) << 30;

// How a member's items move.
enum MemberKind : uint8_t {
  kWordsMember,  // Aligned words. Without axes, both ends are dense.
  kRowsMember,   // 16 aligned bytes of the destination. The first axis counts those of a row, and both its strides are the row's bytes.
};

// Strides count bytes.
using MemberAxis = WalkAxis<uint32_t, int32_t>;

struct alignas(16) Member {
  int64_t ends[2];  // The source's address and the destination's. For an end that is a stream, the position in it.
  uint32_t first_unit, items;
  uint32_t first_axis;  // Members may share their axes, which are innermost first.
  uint8_t rank, kind, word;
  uint8_t lead;  // Items that the first unit skips, so that warps start at the start of a cache line.
};

// The units of one launch. If an end is a stream, only its bytes from `low` up to `high` move.
struct BatchRange {
  uint32_t first_unit, end_unit;
  int64_t origins[2];  // Added to the members' ends.
  int64_t low, high;
  int32_t stream;  // The end, or -1.
};

// Descriptors in device memory.
struct Batch {
  BatchRange range;
  const uint32_t* owners;  // The member of each unit.
  const Member* members;
  const MemberAxis* axes;
};

// Descriptors in the 4 KiB of a kernel's parameters: `count` members, then their axes.
struct InlineBatch {
  BatchRange range;
  uint64_t count;
  alignas(Member) char data[4032];
};

}  // namespace cp
#endif
