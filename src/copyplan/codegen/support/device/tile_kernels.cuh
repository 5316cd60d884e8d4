// The copy kernels that go through shared memory. A block reads a tile in the source's order, and writes it in
// the destination's.
#ifndef COPYPLAN_TILE_KERNELS_CUH
#define COPYPLAN_TILE_KERNELS_CUH
#include "device/copy_kernels.cuh"

namespace cp {

// Where the block's tile starts, for each pass.
struct TileStart {
  TilePlace reader, writer;
};

template <int Rank>
CP_DEVICE TileStart start_of_tile(const Tiles<Rank>& tiles) {
  uint32_t index = blockIdx.x, src = 0, dst = 0, start = tiles.start;
#pragma unroll(Rank >= kAnyRank ? 1 : Rank)
  for (int at = 0; at < rank_of<Rank>(tiles); ++at) {
    const auto& walk = tiles.axes[at].walk;
    const uint32_t higher = at + 1 < rank_of<Rank>(tiles) ? quotient(index, walk.extent) : 0;
    const uint32_t digit = index - higher * walk.extent.value;
    src += digit * walk.src_stride;
    dst += digit * walk.dst_stride;
    if (digit + 1 == walk.extent.value) start += tiles.axes[at].cut;
    index = higher;
  }
  return {{src, 0, start}, {dst, 0, start}};
}

// Adds the place of word `index` of a pass's first turn, along the first `Axes` axes.
template <int Axes, int Rank>
CP_DEVICE TilePlace place_of_word(const Tiles<Rank>& tiles, TilePass pass, TilePlace place, uint32_t index) {
#pragma unroll(Axes >= kAnyRank ? 1 : Axes)
  for (int at = 0; at < rank_of<Axes>(tiles); ++at) {
    const TileAxis& axis = tiles.axes[at];
    const uint32_t higher = quotient(index, axis.threads[pass]), digit = index - higher * axis.threads[pass].value;
    place.global += digit * axis.step[pass].global;
    place.shared += digit * axis.step[pass].shared;
    place.digits += digit * axis.step[pass].digits;
    index = higher;
  }
  if (index > 0) place.digits += kIdleThread;
  return place;
}

template <int Rank>
CP_DEVICE bool inside(const Tiles<Rank>& tiles, const TilePlace& own, const TilePlace& turn) {
  return !((own.digits + turn.digits) & tiles.outside);
}

CP_DEVICE int32_t word_at(const TilePlace& own, const TilePlace& turn) { return int32_t(own.global + turn.global); }

// Single words. A tile spans as many axes as it takes to be long on both ends, and a word costs only additions.
template <int Size, int Rank>
CP_DEVICE void move_tiles(const Tiles<Rank>& tiles, char* shared) {
  constexpr int kTurns = tile_turns(Size);
  const TileStart start = start_of_tile(tiles);
  const TilePlace reader = place_of_word<Rank>(tiles, kReadPass, start.reader, threadIdx.x);
  Word<Size> words[kTurns];
#pragma unroll
  for (int n = 0; n < kTurns; ++n) {
    const TilePlace& turn = tiles.turn[kReadPass][n];
    if (inside(tiles, reader, turn)) words[n] = load<Size>(tiles.src + int64_t(word_at(reader, turn)) * Size);
  }
  const TilePlace writer = place_of_word<Rank>(tiles, kWritePass, start.writer, threadIdx.x);
#pragma unroll
  for (int n = 0; n < kTurns; ++n) {
    const TilePlace& turn = tiles.turn[kReadPass][n];
    if (inside(tiles, reader, turn)) store<Size>(shared + (reader.shared + turn.shared), words[n]);
  }
  __syncthreads();
#pragma unroll
  for (int n = 0; n < kTurns; ++n) {
    const TilePlace& turn = tiles.turn[kWritePass][n];
    if (inside(tiles, writer, turn)) {
      store<Size>(tiles.dst + int64_t(word_at(writer, turn)) * Size, load<Size>(shared + (writer.shared + turn.shared)));
    }
  }
}

// Shared memory is written in 4-byte parts, which lets its rows be padded by a bank, and read in narrow words.
CP_DEVICE void store_parts(char* shared, uint32_t pack) { store<4>(shared, pack); }
CP_DEVICE void store_parts(char* shared, const Word16& pack) {
  store<4>(shared, pack.x);
  store<4>(shared + 4, pack.y);
  store<4>(shared + 8, pack.z);
  store<4>(shared + 12, pack.w);
}

// `Bytes` bytes of words, from word `first` on of those that `word` gives.
template <int Size, int Bytes, class Source>
CP_DEVICE Word<Bytes> joined(const Source& word, int first = 0) {
  const auto part = [&](int at) {
    uint32_t sum = 0;
#pragma unroll
    for (int n = 0; n < 4 / Size; ++n) sum += uint32_t(word(first + at * 4 / Size + n)) << (8 * Size * n);
    return sum;
  };
  if constexpr (Bytes == 16) {
    return {part(0), part(1), part(2), part(3)};
  } else if constexpr (Bytes == 8) {
    return part(0) | uint64_t(part(1)) << 32;
  } else {
    return part(0);
  }
}

// As `move_tiles`, with narrow words read `In` and written `Out` bytes at a time. A pack is wholly inside
// the tile or outside.
template <int Size, int Rank, int In = kPackIn, int Out = pack_out(Size)>
CP_DEVICE void move_packs(const Tiles<Rank>& tiles, char* shared) {
  constexpr int kParts = Out / Size;
  const TileStart start = start_of_tile(tiles);
  const TilePlace reader = place_of_word<Rank>(tiles, kReadPass, start.reader, threadIdx.x * (In / Size));
  Word<In> packs[kPackedBytes / In];
#pragma unroll
  for (int n = 0; n < kPackedBytes / In; ++n) {
    const TilePlace& turn = tiles.turn[kReadPass][n];
    if (inside(tiles, reader, turn)) packs[n] = load<In>(tiles.src + int64_t(word_at(reader, turn)) * Size);
  }
  const TilePlace writer = place_of_word<Rank>(tiles, kWritePass, start.writer, threadIdx.x * kParts);
  const auto within_pack = [&](int part) { return place_of_word<kPackAxes>(tiles, kWritePass, {}, threadIdx.x * kParts + part).shared; };
  uint32_t parts[kParts];
#pragma unroll
  for (int part = 0; part < kParts; ++part) parts[part] = writer.shared - within_pack(0) + within_pack(part);
#pragma unroll
  for (int n = 0; n < kPackedBytes / In; ++n) {
    const TilePlace& turn = tiles.turn[kReadPass][n];
    if (inside(tiles, reader, turn)) store_parts(shared + (reader.shared + turn.shared), packs[n]);
  }
  __syncthreads();
#pragma unroll
  for (int n = 0; n < kPackedBytes / Out; ++n) {
    const TilePlace& turn = tiles.turn[kWritePass][n];
    const auto word = [&](int part) { return load<Size>(shared + (parts[part] + turn.shared)); };
    if (inside(tiles, writer, turn)) store<Out>(tiles.dst + int64_t(word_at(writer, turn)) * Size, joined<Size, Out>(word));
  }
}

// Packs of four bytes, for ends that are aligned to no more.
template <int Size, int Rank>
CP_DEVICE void move_quads(const Tiles<Rank>& tiles, char* shared) {
  move_packs<Size, Rank, 4, 4>(tiles, shared);
}

// Planes of any pitch and alignment, in aligned 4-byte loads and stores. In shared memory each row is as far from
// a multiple of 4 as in the source. No byte outside a row is read or written.
template <int Size>
CP_DEVICE void move_planes(const Planes& planes, char* shared) {
  constexpr int kParts = 4 / Size, kWarps = kBlockThreads / 32, kLead = plane_lead(Size), kRows = kLead + plane_rows(Size);
  constexpr int kTurns = (kRows + kWarps - 1) / kWarps;
  const uint32_t line = quotient(uint32_t(blockIdx.x), planes.axes[0].extent);
  const uint32_t plane = quotient(line, planes.axes[1].extent);
  const int32_t first_row = int32_t(blockIdx.x - line * planes.axes[0].extent.value) * plane_rows(Size) - kLead;
  const int32_t first_column = int32_t(line - plane * planes.axes[1].extent.value) * plane_columns(Size);
  int32_t src_plane = 0, dst_plane = 0;
  locate<2, kAnyRank>(planes, plane, src_plane, dst_plane);
  const char* const src = planes.src + first_row * planes.src_pitch + (int64_t(src_plane) + first_column) * Size;
  char* const dst = planes.dst + first_column * planes.dst_pitch + (int64_t(dst_plane) + first_row) * Size;
  const int32_t pitch = 132 + int32_t(planes.src_pitch & 3), origin = uint64_t(src) % 4, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int32_t left = planes.columns - first_column, columns = min(left, plane_columns(Size));
  const uint32_t rows = min(planes.rows, first_row + kRows);
  const auto has_row = [&](int32_t row) { return uint32_t(first_row + row) < rows; };
  const auto skew = [&](int32_t row) { return (origin + row * pitch) % 4 / Size; };
  const auto is_whole = [&](int32_t column) { return column >= -first_column && column + kParts <= left; };

  // A thread's rows are a multiple of 4 apart, so they are skewed alike.
  const int32_t column = lane * kParts - skew(warp);
  const bool reads = column < columns && is_whole(column);
  uint32_t packs[kTurns];
#pragma unroll
  for (int n = 0; n < kTurns; ++n) {
    const int32_t row = warp + n * kWarps;
    packs[n] = reads && has_row(row) ? load<4>(src + warp * planes.src_pitch + column * Size + n * kWarps * planes.src_pitch) : 0;
  }
  // The words at the two ends of a row that share their four bytes with something else.
  if (const int32_t row = threadIdx.x; kParts > 1 && has_row(row) && (first_column == 0 || left < columns + kParts)) {
    const int32_t ends[2] = {-skew(row), columns - 1 - (columns - 1 + skew(row)) % kParts};
    const auto is_loose = [&](int n) { return !is_whole(ends[n / kParts]) && uint32_t(ends[n / kParts] + n % kParts) < uint32_t(columns); };
    Word<Size> words[2 * kParts] = {};
#pragma unroll
    for (int n = 0; n < 2 * kParts; ++n) {
      if (is_loose(n)) words[n] = load<Size>(src + row * planes.src_pitch + (ends[n / kParts] + n % kParts) * Size);
    }
#pragma unroll
    for (int n = 0; n < 2 * kParts; ++n) {
      if (is_loose(n)) store<Size>(shared + origin + row * pitch + (ends[n / kParts] + n % kParts) * Size, words[n]);
    }
  }
  if (reads) {
#pragma unroll
    for (int n = 0; n < kTurns; ++n) store<4>(shared + origin + (warp + n * kWarps) * pitch + column * Size, packs[n]);
  }
  __syncthreads();
#pragma unroll 4
  for (int32_t own = warp; own < columns; own += kWarps) {
    char* const to = dst + own * planes.dst_pitch;
#pragma unroll
    for (int n = 0; n < plane_rows(Size); n += 32 * kParts) {
      const int32_t row = kLead - int32_t(uint64_t(to + kLead * Size) % 32) / Size + lane * kParts + n;
      const auto word = [&](int at) { return load<Size>(shared + origin + at * pitch + own * Size); };
      if (has_row(row) && has_row(row + kParts - 1)) {
        store<4>(to + row * Size, joined<Size, 4>(word, row));
      } else if (kParts > 1) {
#pragma unroll 1
        for (int32_t at = row; at < row + kParts; ++at) {
          if (has_row(at)) store<Size>(to + at * Size, word(at));
        }
      }
    }
  }
}

}  // namespace cp
#endif
