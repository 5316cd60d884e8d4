// Running a staged copy. The calling thread issues the transfers, and packs in between.
#ifndef COPYPLAN_STAGING_H
#define COPYPLAN_STAGING_H
#include "copy/tiles.h"
#include "staging/ring.h"
#include "staging/shared_upload.h"

namespace cp {
inline namespace CP_SUPPORT {

// The device's side of the stream. A kernel reorders each box.
class Transfers {
 public:
  Transfers(Context& cx, const Stage& stage) : cx_(cx), stage_(stage) {}

  // Queues the transfer of the stream's next `size` bytes from or to `buffer`.
  int32_t cross(char* buffer, int64_t size) {
    const bool upload = stage_.host == kSrc, boxed = stage_.device_half.rank > 0;
    while (size > 0) {
      if (position_ == box_end_) {
        box_start_ = position_;
        box_end_ = boxed ? position_ + stage_.box_at(position_).size : stage_.total;
        if (boxed && !upload) CP_TRY(reorder());
      }
      const int64_t part = min(size, box_end_ - position_);
      char* const device = (boxed ? stage_.scratch->box.data : stage_.device_half.base[stage_.device]) + (position_ - box_start_);
      if (upload) CP_CUDA(cudaMemcpyAsync(device, buffer, part, cudaMemcpyHostToDevice, cx_.stream));
      if (!upload) CP_CUDA(cudaMemcpyAsync(buffer, device, part, cudaMemcpyDeviceToHost, cx_.stream));
      position_ += part, buffer += part, size -= part;
      if (boxed && upload && position_ == box_end_) CP_TRY(reorder());
    }
    return kOk;
  }

  // Ends an upload whose remaining bytes, if any, have reached the device another way.
  int32_t finish() {
    return stage_.device_half.rank > 0 && position_ < stage_.total ? reorder() : kOk;
  }

 private:
  int32_t reorder() { return launch_best(cx_, stage_.box_at(box_start_).copy); }

  Context& cx_;
  const Stage& stage_;
  int64_t position_ = 0, box_start_ = 0, box_end_ = 0;
};

inline int32_t upload(Context& cx, const Stage& stage, Transfers& transfers) {
  cudaEvent_t& last_upload = stage.scratch->last_upload;
  if (last_upload) CP_TRY(wait_for_event(last_upload));
  SharedUpload shared(cx, stage);
  CP_TRY(shared.mark_bus());
  Ring ring(stage);
  ring.allow(stage.slots);
  Backoff backoff;
  for (int64_t sent = 0, freed = 0; sent < ring.pieces();) {
    if (ring.collect(sent)) {
      CP_TRY(transfers.cross(ring.data(sent), ring.size(sent)));
      // Only a slot that is filled again, and the last piece, need an event.
      if (sent + stage.slots < ring.pieces() || sent + 1 == ring.pieces()) {
        CP_CUDA(cudaEventRecord(last_upload = ring.event(sent), cx.stream));
      }
      CP_TRY(shared.mark_bus());
      ++sent;
      continue;
    }
    bool reached = false;
    if (freed < sent && freed + stage.slots < ring.pieces()) CP_TRY(poll(ring.event(freed), reached));
    if (reached) ring.allow(++freed + stage.slots);
    if (shared.open()) CP_TRY(shared.grow(ring, reached));
    reached || (!shared.growing() && ring.work()) ? backoff.reset() : backoff.pause();
  }
  CP_TRY(transfers.finish());
  return shared.finish();
}

inline int32_t download(Context& cx, const Stage& stage, Transfers& transfers) {
  const auto request = [&](char* buffer, int64_t size, cudaEvent_t event) -> int32_t {
    CP_TRY(transfers.cross(buffer, size));
    CP_CUDA(cudaEventRecord(event, cx.stream));
    return kOk;
  };
  // The first piece is on its way while the helpers wake.
  CP_TRY(request(stage.scratch->ring.data, min(stage.piece, stage.total), stage.scratch->slot_done[0]));
  Ring ring(stage);
  Backoff backoff;
  for (int64_t asked = 1, arrived = 0, unpacked = 0; unpacked < ring.pieces();) {
    const bool asks = asked < min(ring.pieces(), unpacked + stage.slots);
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

// `array` spans the host end.
inline int32_t run_stage(Context& cx, const Stage& stage, Span array) {
  Transfers transfers(cx, stage);
  // A download is unpacked only after its transfer, so after all earlier work on the stream.
  if (stage.packs && stage.host == kDst) return download(cx, stage, transfers);
  if (stage.packs) CP_TRY(cx.before_host(array, kRead));
  cx.uses_own_memory = true;
  if (stage.packs) return upload(cx, stage, transfers);
  CP_TRY(cx.queued(array, access_to(stage.host)));
  return transfers.cross(stage.host_half.base[stage.host], stage.total);
}

CP_API int32_t run_staged(Context& cx, Route route, const Copy& copy) {
  Stage stage(copy, host_end(route), is_pinned(route));
  return stage.reserve(cx) ? run_stage(cx, stage, copy.span(stage.host)) : run_memcpy(cx, route, copy);
}

CP_API int32_t run_staged(Context& cx, Route route, const Reshape& reshape) {
  Stage stage(reshape, host_end(route), is_pinned(route));
  return stage.reserve(cx) ? run_stage(cx, stage, reshape.ends[stage.host].span(stage.host)) : transfer_segments(cx, route, reshape);
}

}  // namespace
}  // namespace cp
#endif
