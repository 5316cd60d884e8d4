// The arguments of the copy kernels: how a thread's number becomes two offsets.
#ifndef COPYPLAN_WALK_H
#define COPYPLAN_WALK_H
#include "prelude.h"

namespace cp {

constexpr int kBlockThreads = 256;

// The loads that a thread has in flight before its first store.
CP_INLINE constexpr int words_per_thread(int word) { return word < 4 ? 8 : 4; }
CP_INLINE constexpr int tile_words(int word) { return word <= 4 ? 4096 : 16384 / word; }
// Rows of a tile are padded to an odd length, which spreads a column over the banks.
CP_INLINE constexpr int tile_bytes(int word) { return tile_words(word) * word * 5 / 4; }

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

// One of the two axes of a tile.
struct TileAxis {
  Divisor<uint32_t> side;
  uint32_t extent;
  int32_t src_stride, dst_stride;
};

// The first two axes of `walk` step from tile to tile, along `write` and along `read`.
template <int Rank>
struct Tiles {
  Walk<Rank> walk;
  TileAxis write, read;
};

}  // namespace cp
#endif
