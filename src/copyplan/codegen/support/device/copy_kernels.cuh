// The copy kernels without tiles. Neighbouring threads take neighbouring words, and no thread divides.
#ifndef COPYPLAN_COPY_KERNELS_CUH
#define COPYPLAN_COPY_KERNELS_CUH
#include "device/device.cuh"
#include "common/walk.h"

namespace cp {

CP_DEVICE uint32_t quotient(uint32_t n, const Divisor<uint32_t>& d) { return __umulhi(2 * n, d.magic) >> d.shift; }
CP_DEVICE uint64_t quotient(uint64_t n, const Divisor<uint64_t>& d) { return __umul64hi(2 * n, d.magic) >> d.shift; }

template <int Rank, class AnyWalk>
CP_DEVICE int rank_of(const AnyWalk& walk) { return Rank >= kAnyRank ? walk.rank : Rank; }

// Adds the offsets of item `index` of the axes from `First` on.
template <int First, int Rank, class AnyWalk, class Index, class Offset>
CP_DEVICE void locate(const AnyWalk& walk, Index index, Offset& src, Offset& dst) {
#pragma unroll(Rank >= kAnyRank ? 1 : Rank)
  for (int at = First; at < rank_of<Rank>(walk); ++at) {
    const auto& axis = walk.axes[at];
    const Index higher = at + 1 < rank_of<Rank>(walk) ? quotient(index, axis.extent) : 0;
    const Offset digit = index - higher * axis.extent.value;
    src += digit * axis.src_stride;
    dst += digit * axis.dst_stride;
    index = higher;
  }
}

// Aligned words.
template <int Size, int Rank>
CP_DEVICE void move_words(const Walk<Rank>& walk) {
  constexpr int kEach = words_per_thread(Size);
  const uint32_t first = blockIdx.x * (kBlockThreads * kEach) + threadIdx.x;
  Word<Size> words[kEach];
  int32_t dst[kEach] = {};
#pragma unroll
  for (int n = 0; n < kEach; ++n) {
    const uint32_t index = first + n * kBlockThreads;
    if (index < walk.count) {
      int32_t src = 0;
      locate<0, Rank>(walk, index, src, dst[n]);
      words[n] = load<Size>(walk.src + int64_t(src) * Size);
    }
  }
#pragma unroll
  for (int n = 0; n < kEach; ++n) {
    if (first + n * kBlockThreads < walk.count) store<Size>(walk.dst + int64_t(dst[n]) * Size, words[n]);
  }
}

// Elements of 1 or 2 bytes into a dense destination, which is written in 4-byte words.
template <int Size, int Rank>
CP_DEVICE void move_gather(const Walk<Rank>& walk) {
  constexpr int kEach = words_per_thread(4), kParts = 4 / Size;
  const uint32_t first = blockIdx.x * (kBlockThreads * kEach) + threadIdx.x;
  const auto element = [&](uint32_t index) {
    int32_t src = 0, dst = 0;
    locate<0, Rank>(walk, index, src, dst);
    return load<Size>(walk.src + int64_t(src) * Size);
  };
  const uint32_t whole = walk.count / kParts;
  uint32_t words[kEach] = {};
#pragma unroll
  for (int n = 0; n < kEach; ++n) {
    const uint32_t word = first + n * kBlockThreads;
    if (word < whole) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) words[n] |= uint32_t(element(word * kParts + part)) << (8 * Size * part);
    }
  }
#pragma unroll
  for (int n = 0; n < kEach; ++n) {
    const uint32_t word = first + n * kBlockThreads;
    if (word < whole) store<4>(walk.dst + int64_t(word) * 4, words[n]);
  }
  if (first < walk.count % kParts) {
    const uint32_t index = whole * kParts + first;
    store<Size>(walk.dst + int64_t(index) * Size, element(index));
  }
}

// Those of 16 bytes, the first of which is byte `at` of a row, that lie within the row.
template <int Size>
CP_DEVICE void move_row_end(char* dst, const char* src, int32_t at, uint32_t length) {
  Word<Size> words[16 / Size] = {};
#pragma unroll
  for (int n = 0; n < 16; n += Size) {
    if (uint32_t(at + n) < length) words[n / Size] = load<Size>(src + n);
  }
#pragma unroll
  for (int n = 0; n < 16; n += Size) {
    if (uint32_t(at + n) < length) store<Size>(dst + n, words[n / Size]);
  }
}

// The same for an aligned slot of the destination, anywhere in a row.
CP_DEVICE void move_slot(char* dst, const char* src, int32_t at, int32_t length) {
  const int32_t skew = uint64_t(src) % 4;
  if (at >= skew && at + (skew ? 20 - skew : 16) <= length) {
    uint32_t in[5];
#pragma unroll
    for (int n = 0; n < 5; ++n) in[n] = n < 4 || skew ? load<4>(src - skew + 4 * n) : 0;
    const auto out = [&](int n) { return __funnelshift_r(in[n], in[n + 1], 8 * skew); };
    store<16>(dst, Word16{out(0), out(1), out(2), out(3)});
    return;
  }
  const int32_t bits = skew | at | length;
  if (bits % 4 == 0) return move_row_end<4>(dst, src, at, length);
  bits % 2 == 0 ? move_row_end<2>(dst, src, at, length) : move_row_end<1>(dst, src, at, length);
}

// Long rows of any alignment. A thread owns 16 aligned bytes of the destination, and shifts them
// together from aligned source words. No byte outside a row is read or written.
template <int Rank>
CP_DEVICE void move_rows(const Walk<Rank>& walk) {
  const uint32_t index = blockIdx.x * kBlockThreads + threadIdx.x;
  if (index >= walk.count) return;
  const uint32_t row = quotient(index, walk.axes[0].extent), slot = index - row * walk.axes[0].extent.value;
  int32_t src_row = 0, dst_row = 0;
  locate<1, Rank>(walk, row, src_row, dst_row);
  const int32_t length = walk.row_bytes, at = int32_t(16 * slot) - int32_t(uint64_t(walk.dst + dst_row) % 16);
  const char* const src = walk.src + src_row + at;
  char* const dst = walk.dst + dst_row + at;
  move_slot(dst, src, at, length);
}

// Rows whose runs have small gaps in the source and none in the destination. Axis 0 counts a row's threads, and axis 1 has
// the run's length and its pitch. An aligned word of the destination is picked from eight bytes of the source, gaps
// included. No byte outside a row is read or written.
template <int Rank>
CP_DEVICE void move_compact(const Walk<Rank>& walk) {
  constexpr int kEach = kCompactBytes / 128;
  const uint32_t index = blockIdx.x * kBlockThreads + threadIdx.x;
  if (index >= walk.count) return;
  const uint32_t row = quotient(index, walk.axes[0].extent), thread = index - row * walk.axes[0].extent.value;
  int32_t src_row = 0, dst_row = 0;
  locate<2, Rank>(walk, row, src_row, dst_row);
  const char* const src = walk.src + src_row;
  char* const dst = walk.dst + dst_row;
  const Divisor<uint32_t>& run = walk.axes[1].extent;
  const uint32_t gap = walk.axes[1].src_stride - run.value;
  const uint32_t first = thread / 32 * kCompactBytes + thread % 32 * 4 - uint32_t(uint64_t(dst) % 4);
  // Three aligned words from its first byte on lie within the source's row.
  const auto is_inner = [&](uint32_t at) { return at - 4 <= walk.row_bytes - 16; };
  uint32_t in[kEach][3] = {}, skew[kEach] = {}, picks[kEach] = {};
#pragma unroll
  for (int n = 0; n < kEach; ++n) {
    const uint32_t at = first + n * 128;
    if (!is_inner(at)) continue;
    const uint32_t runs = quotient(at, run), left = (runs + 1) * run.value - at;
    const auto skips_after = [&](uint32_t bytes) { return gap * (0x1111u << 4 * min(bytes, 4u)); };
    const char* const from = src + (at + runs * gap);
    picks[n] = 0x3210 + skips_after(left) + skips_after(left + run.value) + skips_after(left + 2 * run.value);
    skew[n] = uint64_t(from) % 4;
    in[n][0] = load<4>(from - skew[n]);
    in[n][1] = load<4>(from - skew[n] + 4);
    if (skew[n] + (picks[n] >> 12 & 7) >= 8) in[n][2] = load<4>(from - skew[n] + 8);
  }
#pragma unroll
  for (int n = 0; n < kEach; ++n) {
    const uint32_t at = first + n * 128;
    if (is_inner(at)) {
      const auto window = [&](int half) { return __funnelshift_r(in[n][half], in[n][half + 1], 8 * skew[n]); };
      store<4>(dst + at, __byte_perm(window(0), window(1), picks[n]));
    } else if (at + 3 < walk.row_bytes + 3) {
      Word<1> bytes[4] = {};
#pragma unroll
      for (uint32_t k = 0; k < 4; ++k) {
        if (at + k < walk.row_bytes) bytes[k] = load<1>(src + (at + k + quotient(at + k, run) * gap));
      }
#pragma unroll
      for (uint32_t k = 0; k < 4; ++k) {
        if (at + k < walk.row_bytes) store<1>(dst + (at + k), bytes[k]);
      }
    }
  }
}

// Any size, any offsets and any alignment.
CP_DEVICE void move_wide(const WideWalk& walk) {
  const uint64_t threads = uint64_t(gridDim.x) * kBlockThreads;
  for (uint64_t index = uint64_t(blockIdx.x) * kBlockThreads + threadIdx.x; index < walk.count; index += threads) {
    int64_t src = 0, dst = 0;
    locate<0, kAnyRank>(walk, index, src, dst);
    switch (walk.word) {
      case 16: store<16>(walk.dst + dst, load<16>(walk.src + src)); break;
      case 8: store<8>(walk.dst + dst, load<8>(walk.src + src)); break;
      case 4: store<4>(walk.dst + dst, load<4>(walk.src + src)); break;
      case 2: store<2>(walk.dst + dst, load<2>(walk.src + src)); break;
      default: store<1>(walk.dst + dst, load<1>(walk.src + src));
    }
  }
}

}  // namespace cp
#endif
