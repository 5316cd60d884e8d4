// The arguments of the copy kernels: how a thread's number becomes two offsets.
#ifndef COPYPLAN_WALK_H
#define COPYPLAN_WALK_H
#include "common/prelude.h"

namespace cp {

constexpr int kBlockThreads = 256;

// The loads that a thread has in flight before its first store.
CP_INLINE constexpr int words_per_thread(int word) { return word < 4 ? 8 : 4; }
CP_INLINE constexpr int tile_turns(int word) { return word <= 4 ? 16 : 64 / word; }
// Half as much again as a tile holds, for the padding that spreads its columns over the banks.
CP_INLINE constexpr int tile_bytes(int word) { return kBlockThreads * tile_turns(word) * word * 3 / 2; }

// Division by multiplication, exact for dividends below half of T's range.
template <class T>
struct Divisor {
  T value, magic, shift;
};

// Axes are innermost first. Strides count words; in a walk of rows, bytes.
template <int Rank>
struct Walk {
  const char* src;
  char* dst;
  uint32_t count;
  uint32_t row_bytes;
  Divisor<uint32_t> extent[Rank];
  int32_t src_stride[Rank], dst_stride[Rank];
};

// A walk for copies that 32 bits cannot index. Strides count bytes.
template <int Rank>
struct WideWalk {
  const char* src;
  char* dst;
  uint64_t count;
  uint64_t word;
  Divisor<uint64_t> extent[Rank];
  int64_t src_stride[Rank], dst_stride[Rank];
};

// A word of a tile, or a step from one to another. Each part is a sum over the tile's axes, and may wrap.
struct TilePlace {
  uint32_t global;  // In words.
  uint32_t shared;  // In bytes.
  uint32_t digits;  // The index along each axis, in a bit field of its own.
};

// How a block covers a tile, in the order of one end. A thread's words are at its own place plus each turn's.
template <int Size, int Rank>
struct TilePass {
  Divisor<uint32_t> threads[Rank];
  TilePlace step[Rank], turn[tile_turns(Size)];
};

// `walk` steps from tile to tile. `start` sets each field of the digits so that an index past the
// tile's side carries into a bit of `outside`; `cut` is added to it in the last tile along an axis.
template <int Size, int Rank>
struct Tiles {
  Walk<Rank> walk;
  TilePass<Size, Rank> read, write;
  uint32_t start, outside, cut[Rank];
};

// Bits of `outside` for the threads and the turns that a tile has no use for.
constexpr uint32_t kIdleThread = 1u << 31, kIdleTurn = 1u << 30;

}  // namespace cp
#endif
