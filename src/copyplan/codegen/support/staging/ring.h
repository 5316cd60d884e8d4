// The pinned pieces that a stream passes through, and the threads' shares of them.
#ifndef COPYPLAN_RING_H
#define COPYPLAN_RING_H
#include "staging/stream.h"

namespace cp {
inline namespace CP_SUPPORT {

// The host's side of the stream: threads claim blocks in order, up to a limit that the caller raises.
class Ring {
 public:
  explicit Ring(const Stream& stream) : stream_(stream), end_(stream.total) { stream.pool->start(stream.threads - 1, help, this); }

  ~Ring() {
    __atomic_store_n(&stopped_, true, __ATOMIC_RELAXED);
    stream_.pool->finish();
  }

  int64_t pieces() const { return divide_up(end_, stream_.piece); }
  int64_t claimed() const { return __atomic_load_n(&next_, __ATOMIC_SEQ_CST); }
  char* data(int64_t piece) const { return stream_.scratch->ring.data + piece % stream_.slots * stream_.piece; }
  int64_t size(int64_t piece) const { return min(stream_.piece, end_ - piece * stream_.piece); }
  cudaEvent_t event(int64_t piece) const { return stream_.scratch->slot_done[piece % stream_.slots]; }
  void allow(int64_t count) { __atomic_store_n(&limit_, min(count * stream_.piece, end_), __ATOMIC_SEQ_CST); }

  // Ends the threads' share with the block that holds the byte before `position`, unless they are too close to it.
  bool end_at(int64_t position) {
    const int64_t end = min(divide_up(position, stream_.block) * stream_.block, end_), limit = limit_;
    __atomic_store_n(&limit_, min(limit, end), __ATOMIC_SEQ_CST);
    // A thread that still saw the old limit can claim only the very next block.
    const bool clear = claimed() < end;
    clear ? __atomic_store_n(&end_, end, __ATOMIC_RELAXED) : __atomic_store_n(&limit_, limit, __ATOMIC_SEQ_CST);
    return clear;
  }

  // Whether every block of the piece has been moved. If so, its slot starts counting anew.
  bool collect(int64_t piece) {
    int64_t& moved = moved_[piece % stream_.slots].bytes;
    if (__atomic_load_n(&moved, __ATOMIC_ACQUIRE) != size(piece)) return false;
    __atomic_store_n(&moved, 0, __ATOMIC_RELAXED);
    return true;
  }

  // Moves one block, if one is allowed.
  bool work() {
    int64_t start = claimed();
    do {
      if (start >= __atomic_load_n(&limit_, __ATOMIC_SEQ_CST)) return false;
    } while (!__atomic_compare_exchange_n(&next_, &start, start + stream_.block, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    const int64_t piece = start / stream_.piece, bytes = min(stream_.block, stream_.total - start);
    stream_.exchange_block(start, bytes, data(piece) + start % stream_.piece);
    __atomic_add_fetch(&moved_[piece % stream_.slots].bytes, bytes, __ATOMIC_RELEASE);
    return true;
  }

 private:
  static void help(void* self) {
    Ring& ring = *static_cast<Ring*>(self);
    Backoff backoff;
    while (!__atomic_load_n(&ring.stopped_, __ATOMIC_RELAXED) && ring.claimed() < __atomic_load_n(&ring.end_, __ATOMIC_RELAXED)) {
      ring.work() ? backoff.reset() : backoff.pause();
    }
  }

  const Stream& stream_;
  alignas(kCacheLine) int64_t next_ = 0;
  alignas(kCacheLine) int64_t limit_ = 0;
  int64_t end_;
  bool stopped_ = false;
  struct alignas(kCacheLine) {
    int64_t bytes;
  } moved_[kMostSlots] = {};
};

}  // namespace
}  // namespace cp
#endif
