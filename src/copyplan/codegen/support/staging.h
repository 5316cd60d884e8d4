// Running a staged copy. The calling thread issues the transfers, and packs in between.
#ifndef COPYPLAN_STAGING_H
#define COPYPLAN_STAGING_H
#include "pack.h"
#include "stage.h"

namespace cp {
namespace {

// The device's side of the stream. `reorder` launches a kernel for a box.
template <class Reorder>
class Bus {
 public:
  Bus(Context& cx, const Stage& stage, Reorder reorder) : cx_(cx), stage_(stage), reorder_(reorder) {}

  // Queues the transfer of the stream's next `size` bytes from or to `buffer`.
  int32_t cross(char* buffer, int64_t size) {
    const bool upload = stage_.host == kSrc, boxed = stage_.device_half.rank > 0;
    while (size > 0) {
      if (position_ == box_end_) {
        box_start_ = position_;
        box_end_ = boxed ? position_ + stage_.box_at(position_).size : stage_.total;
        if (boxed && !upload) CP_TRY(reorder_(stage_.box_at(box_start_).copy));
      }
      const int64_t part = min(size, box_end_ - position_);
      char* const device = (boxed ? stage_.scratch->box.data : stage_.device_half.base[stage_.device]) + (position_ - box_start_);
      if (upload) CP_CUDA(cudaMemcpyAsync(device, buffer, part, cudaMemcpyHostToDevice, cx_.stream));
      if (!upload) CP_CUDA(cudaMemcpyAsync(buffer, device, part, cudaMemcpyDeviceToHost, cx_.stream));
      position_ += part, buffer += part, size -= part;
      if (boxed && upload && position_ == box_end_) CP_TRY(reorder_(stage_.box_at(box_start_).copy));
    }
    return kOk;
  }

 private:
  Context& cx_;
  const Stage& stage_;
  Reorder reorder_;
  int64_t position_ = 0, box_start_ = 0, box_end_ = 0;
};

// The host's side of the stream: threads claim blocks in order, up to a limit that the caller raises.
class Ring {
 public:
  const int64_t pieces;

  explicit Ring(const Stage& stage) : pieces((stage.total + stage.piece - 1) / stage.piece), stage_(stage) {
    stage.pool->start(stage.threads - 1, help, this);
  }

  ~Ring() {
    __atomic_store_n(&stopped_, true, __ATOMIC_RELAXED);
    stage_.pool->finish();
  }

  char* data(int64_t piece) const { return stage_.scratch->ring.data + piece % stage_.slots * stage_.piece; }
  int64_t size(int64_t piece) const { return min(stage_.piece, stage_.total - piece * stage_.piece); }
  cudaEvent_t event(int64_t piece) const { return stage_.scratch->slot_done[piece % stage_.slots]; }
  void allow(int64_t count) { __atomic_store_n(&limit_, min(count * stage_.piece, stage_.total), __ATOMIC_RELEASE); }

  // Whether every block of the piece has been moved. If so, its slot starts counting anew.
  bool collect(int64_t piece) {
    int64_t& moved = moved_[piece % stage_.slots].bytes;
    if (__atomic_load_n(&moved, __ATOMIC_ACQUIRE) != size(piece)) return false;
    __atomic_store_n(&moved, 0, __ATOMIC_RELAXED);
    return true;
  }

  // Moves one block, if one is allowed.
  bool work() {
    int64_t start = __atomic_load_n(&next_, __ATOMIC_RELAXED);
    do {
      if (start >= __atomic_load_n(&limit_, __ATOMIC_ACQUIRE)) return false;
    } while (!__atomic_compare_exchange_n(&next_, &start, start + stage_.block, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    const int64_t piece = start / stage_.piece, bytes = min(stage_.block, stage_.total - start);
    char* const place = data(piece) + start % stage_.piece;
    if (stage_.streaming && stage_.host_half.run < kLongStream) {
      alignas(kCacheLine) char gathered[kLargestBlock];
      exchange(stage_.host_half, stage_.host, start, bytes, gathered, false);
      CP_HOST_ACCESS(place, bytes, true);
      stream_bytes(place, gathered, bytes);
    } else {
      exchange(stage_.host_half, stage_.host, start, bytes, place, stage_.streaming);
    }
    finish_streaming();
    __atomic_add_fetch(&moved_[piece % stage_.slots].bytes, bytes, __ATOMIC_RELEASE);
    return true;
  }

 private:
  static void help(void* self) {
    Ring& ring = *static_cast<Ring*>(self);
    Backoff backoff;
    while (!__atomic_load_n(&ring.stopped_, __ATOMIC_RELAXED) && __atomic_load_n(&ring.next_, __ATOMIC_RELAXED) < ring.stage_.total) {
      ring.work() ? backoff.reset() : backoff.pause();
    }
  }

  const Stage& stage_;
  alignas(kCacheLine) int64_t next_ = 0;
  alignas(kCacheLine) int64_t limit_ = 0;
  bool stopped_ = false;
  struct alignas(kCacheLine) {
    int64_t bytes;
  } moved_[kMostSlots] = {};
};

inline int32_t poll(cudaEvent_t event, bool& reached) {
  const cudaError_t state = cudaEventQuery(event);
  reached = succeeded(state);
  return state == cudaErrorNotReady ? kOk : cuda_status(state, "cudaEventQuery");
}

template <class Reorder>
int32_t upload(Context& cx, const Stage& stage, Bus<Reorder>& bus) {
  cudaEvent_t& last_upload = stage.scratch->last_upload;
  if (last_upload) CP_CUDA(cudaEventSynchronize(last_upload));
  Ring ring(stage);
  ring.allow(stage.slots);
  Backoff backoff;
  for (int64_t sent = 0, freed = 0; sent < ring.pieces;) {
    if (ring.collect(sent)) {
      CP_TRY(bus.cross(ring.data(sent), ring.size(sent)));
      // Only a slot that is filled again, and the last piece, need an event.
      if (sent + stage.slots < ring.pieces || sent + 1 == ring.pieces) {
        CP_CUDA(cudaEventRecord(last_upload = ring.event(sent), cx.stream));
      }
      ++sent;
      continue;
    }
    bool reached = false;
    if (freed < sent && freed + stage.slots < ring.pieces) CP_TRY(poll(ring.event(freed), reached));
    if (reached) ring.allow(++freed + stage.slots);
    reached || ring.work() ? backoff.reset() : backoff.pause();
  }
  return kOk;
}

template <class Reorder>
int32_t download(Context& cx, const Stage& stage, Bus<Reorder>& bus) {
  const auto request = [&](char* buffer, int64_t size, cudaEvent_t event) -> int32_t {
    CP_TRY(bus.cross(buffer, size));
    CP_CUDA(cudaEventRecord(event, cx.stream));
    return kOk;
  };
  // The first piece is on its way while the helpers wake.
  CP_TRY(request(stage.scratch->ring.data, min(stage.piece, stage.total), stage.scratch->slot_done[0]));
  Ring ring(stage);
  Backoff backoff;
  for (int64_t asked = 1, arrived = 0, unpacked = 0; unpacked < ring.pieces;) {
    const bool asks = asked < min(ring.pieces, unpacked + stage.slots);
    if (asks) {
      CP_TRY(request(ring.data(asked), ring.size(asked), ring.event(asked)));
      ++asked;
    }
    bool reached = false;
    if (arrived < asked) CP_TRY(poll(ring.event(arrived), reached));
    if (reached) ring.allow(++arrived);
    const bool collected = unpacked < arrived && ring.collect(unpacked);
    unpacked += collected;
    asks || reached || collected || ring.work() ? backoff.reset() : backoff.pause();
  }
  stage.scratch->last_upload = nullptr;
  cx.drained();
  return kOk;
}

template <class Reorder>
int32_t run_stage(Context& cx, const Stage& stage, Reorder reorder) {
  Bus<Reorder> bus(cx, stage, reorder);
  if (stage.packs && stage.host == kDst) return download(cx, stage, bus);
  cx.lent_memory = true;
  return stage.packs ? upload(cx, stage, bus) : bus.cross(stage.host_half.base[stage.host], stage.total);
}

}  // namespace
}  // namespace cp
#endif
