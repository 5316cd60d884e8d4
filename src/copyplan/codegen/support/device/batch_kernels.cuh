// The kernels that do many copies in one launch.
#ifndef COPYPLAN_BATCH_KERNELS_CUH
#define COPYPLAN_BATCH_KERNELS_CUH
#include "common/batch_walk.h"
#include "device/copy_kernels.cuh"

namespace cp {

// What a thread needs to move its share of a unit.
struct Unit {
  const char* src;
  char* dst;
  const MemberAxis* axes;
  int rank;
  uint32_t first, items;  // The thread's first item, and the member's number of them.
  int32_t low, high;      // The member's bytes that move, counted in the order of its walk.
};

// Adds the offsets of several items along one or more axes. It uses up `index`.
template <int Count>
CP_DEVICE void locate_items(const MemberAxis* axes, int rank, uint32_t (&index)[Count], int64_t (&src)[Count], int64_t (&dst)[Count]) {
#pragma unroll 1
  for (int at = 0; at < rank; ++at) {
    const MemberAxis axis = axes[at];
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const uint32_t higher = quotient(index[n], axis.extent);
      const int32_t digit = int32_t(index[n] - higher * axis.extent.value);
      src[n] += int64_t(digit) * axis.src_stride;
      dst[n] += int64_t(digit) * axis.dst_stride;
      index[n] = higher;
    }
  }
}

template <int Size>
CP_DEVICE void move_unit_of_words(const Unit& unit) {
  const uint32_t low = uint32_t(unit.low) / Size, high = min(uint32_t(unit.high) / Size, unit.items);
  const auto moves = [&](int n) { return unit.first + n * kBlockThreads >= low && unit.first + n * kBlockThreads < high; };
  uint32_t index[kUnitTurns];
  int64_t src[kUnitTurns], dst[kUnitTurns];
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) {
    index[n] = unit.first + n * kBlockThreads;
    src[n] = dst[n] = unit.rank ? 0 : index[n] * Size;
  }
  locate_items(unit.axes, unit.rank, index, src, dst);
  Word<Size> words[kUnitTurns] = {};
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) {
    if (moves(n)) words[n] = load<Size>(unit.src + src[n]);
  }
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) {
    if (moves(n)) store<Size>(unit.dst + dst[n], words[n]);
  }
}

CP_DEVICE void move_unit_of_rows(const Unit& unit) {
  const MemberAxis slots = unit.axes[0];
#pragma unroll 1
  for (uint32_t index = unit.first; index < min(unit.first + kUnitItems, unit.items); index += kBlockThreads) {
    uint32_t row[] = {quotient(index, slots.extent)};
    const int32_t slot = int32_t(index - row[0] * slots.extent.value), before = int32_t(row[0]) * slots.src_stride;
    const int32_t low = max(unit.low - before, 0), high = min(unit.high - before, slots.src_stride);
    int64_t src[] = {0}, dst[] = {0};
    locate_items(unit.axes + 1, unit.rank - 1, row, src, dst);
    const int32_t at = 16 * slot - int32_t(uint64_t(unit.dst + dst[0]) % 16);
    const char* const from = unit.src + src[0] + at;
    char* const to = unit.dst + dst[0] + at;
    if (uint64_t(from) % 16 == 0 && low <= at && at + 16 <= high) {
      store<16>(to, load<16>(from));
    } else if (low < high) {
      move_slot(to, from, at - low, high - low);
    }
  }
}

CP_DEVICE void move_unit(const BatchRange& range, const Member member, const MemberAxis* axes, uint32_t number) {
  Unit unit;
  unit.src = reinterpret_cast<const char*>(range.origins[0] + member.ends[0]);
  unit.dst = reinterpret_cast<char*>(range.origins[1] + member.ends[1]);
  unit.axes = axes + member.first_axis;
  unit.rank = member.rank;
  unit.first = (number - member.first_unit) * kUnitItems + threadIdx.x - member.lead;
  unit.items = member.items;
  unit.low = 0, unit.high = kLargestMember;
  if (range.stream >= 0) {
    const int64_t position = range.stream ? member.ends[1] : member.ends[0];
    unit.low = int32_t(min(max(range.low - position, 0), kLargestMember));
    unit.high = int32_t(min(max(range.high - position, 0), kLargestMember));
  }
  if (member.kind == kRowsMember) return move_unit_of_rows(unit);
  switch (member.word) {
    case 16: return move_unit_of_words<16>(unit);
    case 8: return move_unit_of_words<8>(unit);
    case 4: return move_unit_of_words<4>(unit);
    case 2: return move_unit_of_words<2>(unit);
    default: return move_unit_of_words<1>(unit);
  }
}

CP_DEVICE void move_batch(const Batch& batch) {
  for (uint32_t unit = batch.range.first_unit + blockIdx.x; unit < batch.range.end_unit; unit += gridDim.x) {
    const Member* const member = batch.members + load<4>(reinterpret_cast<const char*>(batch.owners + unit));
    CP_ACCESS(member, sizeof *member, alignof(Member), false);
    move_unit(batch.range, *member, batch.axes, unit);
  }
}

CP_DEVICE void move_inline_batch(const InlineBatch& batch) {
  const Member* const members = reinterpret_cast<const Member*>(batch.data);
  for (uint32_t unit = batch.range.first_unit + blockIdx.x; unit < batch.range.end_unit; unit += gridDim.x) {
    uint32_t owner = 0;
    for (uint32_t count = uint32_t(batch.count); count > 1; count -= count / 2) {
      if (members[owner + count / 2].first_unit <= unit) owner += count / 2;
    }
    move_unit(batch.range, members[owner], reinterpret_cast<const MemberAxis*>(members + batch.count), unit);
  }
}

}  // namespace cp
#endif
