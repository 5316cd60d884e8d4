// The arguments of the copy kernels: how a thread's number becomes two offsets.
//
// The axes come last, so an argument of one rank starts with those of all lower ranks. Host code
// fills the largest, and a launch takes as much of it as its kernel declares.
#ifndef COPYPLAN_WALK_H
#define COPYPLAN_WALK_H
#include "common/prelude.h"

namespace cp {

constexpr int kBlockThreads = 256;
// A kernel of this rank reads the number of axes at run time. The others unroll theirs, padding included.
constexpr int kAnyRank = 32;

// The loads that a thread has in flight before its first store. More than 16 bytes slow a sparse source down.
CP_INLINE constexpr int words_per_thread(int word) { return word == 1 ? 8 : 16 / word; }
// The bytes that a warp writes when it compacts a row.
constexpr int kCompactBytes = 32 * 16;
constexpr int kMostTurns = 16;
CP_INLINE constexpr int tile_turns(int word) { return word <= 4 ? kMostTurns : 64 / word; }
// Half as much again as a tile holds, for the padding that spreads its columns over the banks.
CP_INLINE constexpr int tiles_bytes(int word) { return kBlockThreads * tile_turns(word) * word * 3 / 2; }

// Packs are narrow words that a thread reads or writes at once. It moves this many bytes in all.
constexpr int kPackedBytes = 64, kPackIn = 16;
CP_INLINE constexpr int pack_out(int word) { return word < 4 ? 8 : 16; }
CP_INLINE constexpr int packs_bytes(int) { return kBlockThreads * kPackedBytes * 5 / 4; }
CP_INLINE constexpr int quads_bytes(int word) { return packs_bytes(word); }
// A pack of the destination lies within this many axes.
[[maybe_unused]] constexpr int kPackAxes = 3;

// A tile of a plane, in words. A warp's aligned loads cover its columns wherever they start. It is read with
// `plane_lead` rows before its own, so that what it writes starts at a sector.
CP_INLINE constexpr int plane_columns(int word) { return 124 / word; }
CP_INLINE constexpr int plane_rows(int word) { return word == 1 ? 128 : 64; }
CP_INLINE constexpr int plane_lead(int word) { return 32 / word - 1; }
CP_INLINE constexpr int planes_bytes(int word) { return (plane_lead(word) + plane_rows(word) + 1) * 136; }

// Division by multiplication, exact for dividends below half of T's range.
template <class T>
struct Divisor {
  T value, magic, shift;
};

template <class Index, class Offset>
struct WalkAxis {
  Divisor<Index> extent;
  Offset src_stride, dst_stride;
};

// Axes are innermost first. Strides count words; in a walk of rows or one that compacts, bytes.
template <int Rank>
struct Walk {
  const char* src;
  char* dst;
  uint32_t count, row_bytes;
  int32_t rank;
  WalkAxis<uint32_t, int32_t> axes[Rank];
};

// A walk for copies that 32 bits cannot index. Strides count bytes.
struct WideWalk {
  const char* src;
  char* dst;
  uint64_t count;
  int32_t word, rank;
  WalkAxis<uint64_t, int64_t> axes[64];
};

// A word of a tile, or a step from one to another. Each part is a sum over the tile's axes, and may wrap.
struct TilePlace {
  uint32_t global;  // In words.
  uint32_t shared;  // In bytes.
  uint32_t digits;  // The index along each axis, in a bit field of its own.
};

// A block covers a tile twice: to read it in the source's order, and to write it in the destination's.
enum TilePass { kReadPass, kWritePass };

struct TileAxis {
  WalkAxis<uint32_t, int32_t> walk;  // From tile to tile.
  uint32_t cut;                      // Added to `start` in the last tile along `walk`.
  Divisor<uint32_t> threads[2];      // By pass, as is `step`.
  TilePlace step[2];
};

// A thread's words are at its own place plus each turn's. `start` sets each field of the digits so
// that an index past the tile's side carries into a bit of `outside`.
template <int Rank>
struct Tiles {
  const char* src;
  char* dst;
  uint32_t start, outside;
  int32_t rank;
  TilePlace turn[2][kMostTurns];
  TileAxis axes[Rank];
};

// Transposes of matrices whose rows are dense in the source, and whose columns are in the destination.
struct Planes {
  const char* src;
  char* dst;
  int64_t src_pitch, dst_pitch;
  int32_t rows, columns, rank;
  // From tile to tile down the rows, then across the columns; both without strides. Then from plane to plane.
  WalkAxis<uint32_t, int32_t> axes[kAnyRank];
};

// Bits of `outside` for the threads and the turns that a tile has no use for.
constexpr uint32_t kIdleThread = 1u << 31, kIdleTurn = 1u << 30;

}  // namespace cp
#endif
