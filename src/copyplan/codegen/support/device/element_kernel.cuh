// The kernel that fills, converts and looks up indices.
#ifndef COPYPLAN_ELEMENT_KERNEL_CUH
#define COPYPLAN_ELEMENT_KERNEL_CUH
#include "common/element_walk.h"
#include "device/copy_kernels.cuh"

namespace cp {

// A thread's items of one unit. Bit n of `moving` says whether item n is there, and its indices are good.
struct Items {
  int64_t first;
  uint32_t moving;
  bool narrow;  // Whether their numbers are below 2^31.

  __device__ bool moves(int n) const { return moving >> n & 1; }
};

template <class Number>
CP_DEVICE void add_offsets(const ElementAxis* axes, int rank, Number first, int64_t (&address)[kUnitTurns], int64_t (&entry)[kUnitTurns]) {
  Number rest[kUnitTurns];
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) rest[n] = first + n * kBlockThreads;
#pragma unroll 1
  for (int at = 0; at < rank; ++at) {
    const ElementAxis axis = axes[at];
#pragma unroll
    for (int n = 0; n < kUnitTurns; ++n) {
      Number higher = 0;
      if constexpr (sizeof(Number) == 4) {
        if (at + 1 < rank) higher = quotient(rest[n], {0, axis.magic, axis.shift});
      } else {
        if (at + 1 < rank) higher = rest[n] / axis.extent;
      }
      const Number digit = rest[n] - higher * Number(axis.extent);
      address[n] += digit * axis.stride;
      if (axis.entry) entry[n] += digit * axis.entry;
      rest[n] = higher;
    }
  }
}

CP_DEVICE void locate_end(const ElementBatch& batch, const ElementEnd& end, const ElementAxis* axes, int64_t base, BadIndex* bad, Items& items,
                          int64_t (&address)[kUnitTurns]) {
  int64_t entry[kUnitTurns];
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) address[n] = base, entry[n] = end.entry;
  items.narrow ? add_offsets(axes, end.rank, uint32_t(items.first), address, entry) : add_offsets(axes, end.rank, items.first, address, entry);
  if (!end.indexed) return;
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) {
    const int64_t at = end.list.first + entry[n] * end.list.step;
    const char* const held = reinterpret_cast<const char*>(at);
    if (items.moves(n)) entry[n] = end.list.width == 0 ? batch.entries[at] : end.list.width == 4 ? int32_t(load<4>(held)) : int64_t(load<8>(held));
  }
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) {
    if (items.moves(n) && !index_fits(entry[n], end.extent, bad, BadIndex::kOnDevice)) items.moving &= ~(1u << n);
    if (items.moves(n)) address[n] += entry[n] * end.stride;
  }
}

// Loads or stores every piece of the items.
template <bool Stores, int Size>
CP_DEVICE void access_pieces(const ElementEnd& end, const Items& items, const int64_t (&address)[kUnitTurns], Bits (&bits)[kUnitTurns]) {
#pragma unroll
  for (int piece = 0; piece < 16 / Size; ++piece) {
    if (piece >= end.pieces) return;
#pragma unroll
    for (int n = 0; n < kUnitTurns; ++n) {
      if (!items.moves(n)) continue;
      char* const at = reinterpret_cast<char*>(address[n] + piece * end.piece_stride);
      uint64_t& half = piece * Size < 8 ? bits[n].low : bits[n].high;
      if constexpr (Size == 16) {
        Stores ? store<16>(at, same_bits<Word16>(bits[n])) : void(bits[n] = same_bits<Bits>(load<16>(at)));
      } else {
        const int shift = piece * Size % 8 * 8;
        Stores ? store<Size>(at, Word<Size>(half >> shift)) : void(half |= uint64_t(load<Size>(at)) << shift);
      }
    }
  }
}

template <bool Stores>
CP_DEVICE void access_items(const ElementEnd& end, const Items& items, const int64_t (&address)[kUnitTurns], Bits (&bits)[kUnitTurns]) {
  switch (end.piece) {
    case 16: return access_pieces<Stores, 16>(end, items, address, bits);
    case 8: return access_pieces<Stores, 8>(end, items, address, bits);
    case 4: return access_pieces<Stores, 4>(end, items, address, bits);
    case 2: return access_pieces<Stores, 2>(end, items, address, bits);
    default: return access_pieces<Stores, 1>(end, items, address, bits);
  }
}

// The device has instructions for `float16`, which round as convert.h does.
template <int To, int From>
CP_DEVICE Word<size_of(To)> converted_word(Word<size_of(From)> word) {
  using Source = typename FormatOf<From>::Type;
#ifdef __CUDA_ARCH__
  if constexpr (From == kFloat16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(word));
    return converted_word<To, kFloat32>(same_bits<uint32_t>(value));
  } else if constexpr (To == kFloat16) {
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(float(Source::widen(same_bits<typename Source::Stored>(word)))));
    return half;
  } else
#endif
  return same_bits<Word<size_of(To)>>(converted<typename FormatOf<To>::Type, Source>(same_bits<typename Source::Stored>(word)));
}

template <int To, int From>
CP_DEVICE Bits converted_lanes(Bits bits, int lanes) {
  constexpr int kFrom = size_of(From), kTo = size_of(To);
  Bits result = {0, 0};
#pragma unroll
  for (int lane = 0; lane < 16 / (kFrom < kTo ? kTo : kFrom); ++lane) {
    if (lane == 1 && lanes == 1) break;
    const Word<kFrom> word = Word<kFrom>((lane * kFrom < 8 ? bits.low : bits.high) >> lane * kFrom % 8 * 8);
    (lane * kTo < 8 ? result.low : result.high) |= uint64_t(converted_word<To, From>(word)) << lane * kTo % 8 * 8;
  }
  return result;
}

CP_DEVICE Bits converted_lanes(int to, int from, Bits bits, int lanes) {
  const int read = 8 * size_of(from), written = 8 * size_of(to);
  Bits result = {0, 0};
#pragma unroll 1
  for (int lane = 0; lane < lanes; ++lane) {
    const Bits one = converted_bits(to, from, {(lane * read < 64 ? bits.low : bits.high) >> lane * read % 64, bits.high});
    result.low |= lane * written < 64 ? one.low << lane * written : 0;
    result.high |= lane * written < 64 ? one.high : one.low << lane * written % 64;
  }
  return result;
}

CP_DEVICE Bits converted_item(int to, int from, Bits bits, int lanes) {
#define CP_CONVERT_LANES(To, From) \
  case pair_of(To, From): return converted_lanes<To, From>(bits, lanes);
  switch (pair_of(to, from)) {
    CP_COMMON_PAIRS(CP_CONVERT_LANES)
    default: return converted_lanes(to, from, bits, lanes);
  }
#undef CP_CONVERT_LANES
}

CP_DEVICE void move_element_unit(const ElementBatch& batch, const ElementMember& member, uint32_t unit) {
  const ElementShape& shape = *reinterpret_cast<const ElementShape*>(batch.data + member.shape);
  const ElementAxis* const axes = reinterpret_cast<const ElementAxis*>(&shape + 1);
  const ElementEnd &from = shape.ends[0], &to = shape.ends[1];
  const uint32_t first = (unit - member.first_unit) * kUnitItems + threadIdx.x;
  if (first >= member.items) return;
  Items items = {member.first + first, 0, member.first + member.items + kUnitItems <= int64_t(1) << 31};
  int64_t src[kUnitTurns], dst[kUnitTurns];
  Bits bits[kUnitTurns];
#pragma unroll
  for (int n = 0; n < kUnitTurns; ++n) {
    items.moving |= uint32_t(first + n * kBlockThreads < member.items) << n;
    bits[n] = shape.value;
  }
  if (from.pieces) {
    locate_end(batch, from, axes, member.ends[0], member.bad, items, src);
    access_items<false>(from, items, src, bits);
  }
  locate_end(batch, to, axes + from.rank, member.ends[1], member.bad, items, dst);
  // The items take turns in the first place, so that they stay in registers and share the conversions' code.
#pragma unroll 1
  for (int turn = from.dtype == to.dtype ? 0 : kUnitTurns; turn > 0; --turn) {
    const Bits done = converted_item(to.dtype, from.dtype, bits[0], int(shape.lanes));
#pragma unroll
    for (int n = 1; n < kUnitTurns; ++n) bits[n - 1] = bits[n];
    bits[kUnitTurns - 1] = done;
  }
  access_items<true>(to, items, dst, bits);
}

CP_DEVICE void move_elements(const ElementBatch& batch) {
  const ElementMember* const members = reinterpret_cast<const ElementMember*>(batch.data);
  for (uint32_t unit = blockIdx.x; unit < batch.units; unit += gridDim.x) {
    uint32_t owner = 0;
    for (uint32_t count = batch.members; count > 1; count -= count / 2) {
      if (members[owner + count / 2].first_unit <= unit) owner += count / 2;
    }
    move_element_unit(batch, members[owner], unit);
  }
}

}  // namespace cp
#endif
