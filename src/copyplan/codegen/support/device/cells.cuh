// Copies inside kernels: a thread, or the threads of a block, move a box of cells with several loads in flight.
// The caller has made sure that every word is aligned. No byte outside the copy is read or written.
#ifndef COPYPLAN_CELLS_CUH
#define COPYPLAN_CELLS_CUH
#include "device/device.cuh"

namespace cp {

CP_DEVICE uint32_t low_bits(const char* address) { return uint32_t(uint64_t(address)); }
template <int Width> CP_DEVICE bool aligned(int64_t size) { return (uint32_t(size) & (Width - 1)) == 0; }
template <int Width> CP_DEVICE bool aligned(const char* address) { return aligned<Width>(low_bits(address)); }

// A word of `Size` bytes in 32-bit registers.
template <int Size>
struct Held {
  uint32_t part[(Size + 3) / 4];
};

template <int Size, int Count>
struct HeldWords {
  Held<Size> word[Count];
};

// Through `memcpy`, a word may alias the elements that tasklets read and write.
template <int Size>
CP_DEVICE Held<Size> fetch(const char* address) {
  CP_ACCESS(address, Size, Size, false);
  Word<Size> word;
  memcpy(&word, __builtin_assume_aligned(address, Size), Size);
  if constexpr (Size == 16) {
    return {{word.x, word.y, word.z, word.w}};
  } else if constexpr (Size == 8) {
    return {{uint32_t(word), uint32_t(word >> 32)}};
  } else {
    return {{word}};
  }
}

template <int Size>
CP_DEVICE void put(char* address, const Held<Size>& held) {
  CP_ACCESS(address, Size, Size, true);
  Word<Size> word;
  if constexpr (Size == 16) {
    word = {held.part[0], held.part[1], held.part[2], held.part[3]};
  } else if constexpr (Size == 8) {
    word = held.part[0] | uint64_t(held.part[1]) << 32;
  } else {
    word = Word<Size>(held.part[0]);
  }
  memcpy(__builtin_assume_aligned(address, Size), &word, Size);
}

// Starts a load from global into shared memory, which is complete after this thread's `await_loads`.
template <int Size>
CP_DEVICE void start_load(char* shared, const char* global) {
#if defined(CP_START_LOAD)
  CP_START_LOAD(shared, global, Size);
#elif __CUDA_ARCH__ >= 800
  const uint32_t to = uint32_t(__cvta_generic_to_shared(shared));
  const uint64_t from = __cvta_generic_to_global(global);
  if constexpr (Size == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(Size) : "memory");
  }
#else
  put<Size>(shared, fetch<Size>(global));
#endif
}

CP_DEVICE void await_loads() {
#if defined(CP_AWAIT_LOADS)
  CP_AWAIT_LOADS();
#elif __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

CP_DEVICE void swap_tiles(char*& one, char*& other) {
  char* const first = one;
  one = other;
  other = first;
}

// Keeps what is computed from a value where it is used. Else the offsets of every way to do a copy are computed
// ahead of the loops around it, and fill the registers.
template <class Integer>
CP_DEVICE Integer afresh(Integer value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof value == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}

// Who shares a copy: one thread, a block of `Threads`, or with 0 a block of any shape. Each loads `Batch` cells
// before it stores one. With `InStep`, the cells of all threads lie the same distance from their first one.
template <int Threads, int Batch, bool InStep = false>
struct Team {
  static constexpr int kBatch = Batch;
  static constexpr bool kInStep = InStep;
  CP_DEVICE unsigned size() { return Threads ? Threads : threads_in_block(); }

  CP_DEVICE unsigned member() {
    if constexpr (Threads == 1) return 0;
    return Threads ? below(afresh(threadIdx.x), Threads) : afresh(thread_in_block());
  }
};

// Cells are numbered as if the axis were `bound` long, which is a constant where `extent` varies, as at a ragged edge.
struct CellAxis {
  int64_t bound, extent, src, dst;
};

CP_DEVICE uint32_t take_digit(uint32_t& rest, int64_t extent) {
  const uint32_t digit = rest % uint32_t(extent);
  rest /= uint32_t(extent);
  return digit;
}

template <class Index>
struct Spot {
  char* dst;
  const char* src;
  Index column, row;
  bool inside;
  uint32_t shift = 0;  // The bytes of the word at `src` that come before the cell.
};

// The first axis runs fastest. With `Lanes`, only that many of its cells come before the second axis, so that a
// warp covers a patch that is short along both.
template <class IndexType, int Rank, int Lanes = 0>
struct CellBox {
  using Index = IndexType;
  char* dst;
  const char* src;
  CellAxis axes[Rank];

  __device__ __forceinline__ Index count() const {
    Index cells = 1;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) cells *= Index(axes[axis].bound);
    return cells;
  }

  // The slowest digit is not reduced, so a number beyond `count` is outside too.
  __device__ __forceinline__ void split(Index number, Index (&digits)[Rank]) const {
    if constexpr (Lanes) {
      const Index lane = take_digit(number, Lanes);
      digits[1] = take_digit(number, axes[1].bound);
      digits[0] = lane + Lanes * (Rank == 2 ? number : take_digit(number, axes[0].bound / Lanes));
    }
#pragma unroll
    for (int axis = Lanes ? 2 : 0; axis < Rank; ++axis) {
      digits[axis] = axis == Rank - 1 ? number : take_digit(number, axes[axis].bound);
    }
  }

  __device__ __forceinline__ void advance(Spot<Index>& spot, const Index (&digits)[Rank]) const {
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      spot.dst += digits[axis] * axes[axis].dst;
      spot.src += digits[axis] * axes[axis].src;
    }
  }

  // The cell whose number is the sum of two, whose digits must add up without a carry.
  __device__ __forceinline__ Spot<Index> at(Index own, Index common) const {
    Index first[Rank], further[Rank];
    split(own, first);
    split(common, further);
    Spot<Index> spot = {dst, src, first[0] + further[0], first[Rank > 1] + further[Rank > 1], true};
    advance(spot, first);
    advance(spot, further);
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) spot.inside &= first[axis] + further[axis] < Index(axes[axis].extent);
    return spot;
  }
};

template <class Team, class Box, class Move>
CP_DEVICE void move_cells(const Box& box, const Move& move) {
  using Index = typename Box::Index;
  const Index member = Team::member();
  for (Index first = 0; first < box.count(); first += Team::size() * Team::kBatch) {
    Spot<Index> spots[Team::kBatch];
    // Without a value, these would keep their registers through all the loops around the copy.
    typename Move::Loaded loaded[Team::kBatch] = {};
#pragma unroll
    for (int at = 0; at < Team::kBatch; ++at) {
      const Index common = first + at * Team::size();
      spots[at] = Team::kInStep ? box.at(member, common) : box.at(member + common, 0);
      if (move.aim(spots[at])) loaded[at] = move.load(spots[at].dst, spots[at].src, spots[at].shift);
    }
#pragma unroll
    for (int at = 0; at < Team::kBatch; ++at) {
      if (spots[at].inside) move.store(spots[at].dst, loaded[at], spots[at].shift);
    }
  }
}

// As `move_cells`, where aiming takes long. The box's second axis holds only the first few of `rows`, and from each
// of its cells a thread goes down in steps of that many, over which no address changes its alignment.
template <class Team, class Box, class Move>
CP_DEVICE void move_columns(const Box& box, const Move& move, int64_t rows) {
  using Index = typename Box::Index;
  const Index step = Index(box.axes[1].bound);
  const int64_t src_step = step * box.axes[1].src, dst_step = step * box.axes[1].dst;
  for (Index number = Team::member(); number < box.count(); number += Team::size()) {
    Spot<Index> spot = box.at(number, 0);
    if (!move.aim(spot)) continue;
#pragma unroll 1
    for (Index row = spot.row; row < Index(rows); row += Team::kBatch * step) {
      typename Move::Loaded loaded[Team::kBatch] = {};
#pragma unroll
      for (int at = 0; at < Team::kBatch; ++at) {
        if (row + at * step < Index(rows)) loaded[at] = move.load(spot.dst + at * dst_step, spot.src + at * src_step, spot.shift);
      }
#pragma unroll
      for (int at = 0; at < Team::kBatch; ++at) {
        if (row + at * step < Index(rows)) move.store(spot.dst + at * dst_step, loaded[at], spot.shift);
      }
      spot.src += Team::kBatch * src_step;
      spot.dst += Team::kBatch * dst_step;
    }
  }
}

// The ways to move a cell follow. `aim` may move a spot, and says whether there is anything to do at it.

// `Size` bytes, read and written in words that lie a step apart. With `Turned`, the size of an element, each word
// of the destination takes one element from every word of the source.
template <int Size, int SrcWord, int DstWord, int Turned = 0>
struct Words {
  using Loaded = HeldWords<SrcWord, Size / SrcWord>;
  int64_t src_step, dst_step;

  template <class Index>
  CP_DEVICE bool aim(Spot<Index>& spot) { return spot.inside; }

  __device__ __forceinline__ Loaded load(char*, const char* src, uint32_t) const {
    Loaded loaded;
#pragma unroll
    for (int at = 0; at < Size / SrcWord; ++at) loaded.word[at] = fetch<SrcWord>(src + at * src_step);
    return loaded;
  }

  __device__ __forceinline__ void store(char* dst, const Loaded& loaded, uint32_t) const {
    constexpr int kShared = Turned ? Turned : SrcWord < DstWord ? SrcWord : DstWord, kPiece = kShared < 4 ? kShared : 4;
#pragma unroll
    for (int at = 0; at < Size / DstWord; ++at) {
      Held<DstWord> word = {};
#pragma unroll
      for (int byte = 0; byte < DstWord; byte += kPiece) {
        const int from = Turned ? byte / kShared * SrcWord + at * kShared + byte % kShared : at * DstWord + byte;
        const uint32_t part = loaded.word[from / SrcWord].part[from % SrcWord / 4];
        word.part[byte / 4] |= (part >> from % SrcWord % 4 * 8 & ~0u >> (32 - 8 * kPiece)) << byte % 4 * 8;
      }
      put<DstWord>(dst + at * dst_step, word);
    }
  }
};

// One word from global into shared memory, past the registers.
template <int Size>
struct DeferredWord {
  struct Loaded {};

  template <class Index>
  CP_DEVICE bool aim(Spot<Index>& spot) { return spot.inside; }

  CP_DEVICE Loaded load(char* dst, const char* src, uint32_t) {
    start_load<Size>(dst, src);
    return {};
  }

  CP_DEVICE void store(char*, Loaded, uint32_t) {}
};

// In a row whose ends have any alignment: the `count` aligned words of the destination, from byte `first` on, that
// can be shifted together from aligned words within the source's row. Less than three words' bytes are left over.
template <int Size, class Index>
struct RowMiddle {
  Index first, count;
  uint32_t shift;

  __device__ __forceinline__ RowMiddle(const Spot<Index>& row, Index length) {
    const uint32_t head = -low_bits(row.dst) % Size;
    shift = (low_bits(row.src) + head) % Size;
    first = head < shift ? head + Size : head;
    const Index spent = first + (shift ? Size - shift : 0);
    count = length < spent ? 0 : (length - spent) / Size;
  }
};

// The middle of each row. The box's first axis counts words, and has no strides.
template <int Size>
struct ShiftedWords {
  using Loaded = HeldWords<Size, 2>;
  int64_t length;

  template <class Index>
  __device__ __forceinline__ bool aim(Spot<Index>& spot) const {
    const RowMiddle<Size, Index> middle(spot, Index(length));
    spot.dst += middle.first + spot.column * Size;
    spot.src += middle.first - middle.shift + spot.column * Size;
    spot.shift = middle.shift;
    return spot.inside &= spot.column < middle.count;
  }

  CP_DEVICE Loaded load(char*, const char* src, uint32_t shift) {
    return {{fetch<Size>(src), fetch<Size>(src + (shift ? Size : 0))}};
  }

  CP_DEVICE void store(char* dst, const Loaded& loaded, uint32_t shift) {
    constexpr int kParts = Size / 4;
    uint32_t parts[2 * kParts];
#pragma unroll
    for (int at = 0; at < 2 * kParts; ++at) parts[at] = loaded.word[at / kParts].part[at % kParts];
    // Registers cannot be indexed, so whole parts move by one bit of the distance at a time.
#pragma unroll
    for (int distance = kParts / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int at = 0; at < kParts + distance; ++at) parts[at] = shift & 4 * distance ? parts[at + distance] : parts[at];
    }
    Held<Size> word;
#pragma unroll
    for (int at = 0; at < kParts; ++at) word.part[at] = __funnelshift_r(parts[at], parts[at + 1], 8 * shift);
    put<Size>(dst, word);
  }
};

// What `ShiftedWords<Size>` leaves of each row, in pieces of `Piece` bytes. The box's first axis counts those.
template <int Size, int Piece>
struct RowEnds {
  using Loaded = Held<Piece>;
  int64_t length;

  template <class Index>
  __device__ __forceinline__ bool aim(Spot<Index>& spot) const {
    const RowMiddle<Size, Index> middle(spot, Index(length));
    const Index byte = spot.column * Piece + (spot.column * Piece < middle.first ? 0 : middle.count * Size);
    spot.dst += byte;
    spot.src += byte;
    return spot.inside &= byte < Index(length);
  }

  CP_DEVICE Loaded load(char*, const char* src, uint32_t) { return fetch<Piece>(src); }
  CP_DEVICE void store(char* dst, const Loaded& loaded, uint32_t) { put<Piece>(dst, loaded); }
};

}  // namespace cp
#endif
