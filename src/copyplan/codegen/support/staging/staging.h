// Running a stream. The calling thread issues the transfers, and packs in between.
#ifndef COPYPLAN_STAGING_H
#define COPYPLAN_STAGING_H
#include "copy/tiles.h"
#include "staging/ring.h"
#include "staging/shared_upload.h"

namespace cp {
inline namespace CP_SUPPORT {

// The device end of one copy, for `Transfers`.
struct CopyBoxes {
  const Stage& stage;

  bool boxed() const { return stage.boxed(); }
  char* place() const { return boxed() ? stage.scratch->box.data : stage.device_half.base[stage.device]; }
  int64_t size_at(int64_t position) const { return boxed() ? stage.box_at(position).size : stage.total; }
  int32_t reorder(Context& cx, int64_t position) const { return launch_best(cx, kDevice, stage.box_at(position).copy); }
};

// The device's side of the stream. The copy engine moves it to or from `place`, where a kernel reorders each box.
template <class Boxes>
class Transfers {
 public:
  Transfers(Context& cx, const Stream& stream, Boxes boxes) : cx_(cx), stream_(stream), boxes_(boxes) {}

  // Queues the transfer of the stream's next `size` bytes from or to `buffer`. Without one, they are a gap.
  int32_t cross(char* buffer, int64_t size) {
    const bool upload = stream_.host == kSrc, boxed = boxes_.boxed();
    for (int64_t done = 0; done < size;) {
      if (position_ == box_end_) {
        box_start_ = position_;
        box_end_ = position_ + boxes_.size_at(position_);
        if (boxed && !upload) CP_TRY(boxes_.reorder(cx_, box_start_));
      }
      const int64_t part = min(size - done, box_end_ - position_);
      char* const device = boxes_.place() + (position_ - box_start_);
      if (buffer && upload) CP_CUDA(cudaMemcpyAsync(device, buffer + done, part, cudaMemcpyHostToDevice, cx_.stream));
      if (buffer && !upload) CP_CUDA(cudaMemcpyAsync(buffer + done, device, part, cudaMemcpyDeviceToHost, cx_.stream));
      position_ += part, done += part;
      if (boxed && upload && position_ == box_end_) CP_TRY(boxes_.reorder(cx_, box_start_));
    }
    return kOk;
  }

  int32_t skip_to(int64_t position) { return cross(nullptr, position - position_); }

  // Ends an upload whose remaining bytes, if any, have reached the device another way.
  int32_t finish() { return boxes_.boxed() && position_ < stream_.total ? boxes_.reorder(cx_, box_start_) : kOk; }

 private:
  Context& cx_;
  const Stream& stream_;
  const Boxes boxes_;
  int64_t position_ = 0, box_start_ = 0, box_end_ = 0;
};

template <class AnyTransfers>
int32_t upload(Context& cx, const Stream& stream, AnyTransfers& transfers, SharedUpload shared) {
  for (const Part* part = stream.parts; part < stream.parts + stream.part_count; ++part) CP_TRY(cx.before_host(part->span, kRead));
  cudaEvent_t& last_upload = stream.scratch->last_upload;
  if (last_upload) CP_TRY(wait_for_event(last_upload));
  cx.uses_own_memory = true;
  CP_TRY(shared.mark_bus());
  Ring ring(stream);
  ring.allow(stream.slots);
  Backoff backoff;
  for (int64_t sent = 0, freed = 0; sent < ring.pieces();) {
    if (ring.collect(sent)) {
      CP_TRY(transfers.cross(ring.data(sent), ring.size(sent)));
      // Only a slot that is filled again, and the last piece, need an event.
      if (sent + stream.slots < ring.pieces() || sent + 1 == ring.pieces()) {
        CP_CUDA(cudaEventRecord(last_upload = ring.event(sent), cx.stream));
      }
      CP_TRY(shared.mark_bus());
      ++sent;
      continue;
    }
    bool reached = false;
    if (freed < sent && freed + stream.slots < ring.pieces()) CP_TRY(poll(ring.event(freed), reached));
    if (reached) ring.allow(++freed + stream.slots);
    if (shared.open()) CP_TRY(shared.grow(ring, reached));
    reached || (!shared.growing() && ring.work()) ? backoff.reset() : backoff.pause();
  }
  CP_TRY(transfers.finish());
  return shared.finish();
}

// A piece is unpacked only after its transfer, so after all earlier work on the stream.
template <class AnyTransfers>
int32_t download(Context& cx, const Stream& stream, AnyTransfers& transfers) {
  const auto request = [&](char* buffer, int64_t size, cudaEvent_t event) -> int32_t {
    CP_TRY(transfers.cross(buffer, size));
    CP_CUDA(cudaEventRecord(event, cx.stream));
    return kOk;
  };
  // The first piece is on its way while the helpers wake.
  CP_TRY(request(stream.scratch->ring.data, min(stream.piece, stream.total), stream.scratch->slot_done[0]));
  Ring ring(stream);
  Backoff backoff;
  for (int64_t asked = 1, arrived = 0, unpacked = 0; unpacked < ring.pieces();) {
    const bool asks = asked < min(ring.pieces(), unpacked + stream.slots);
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
  stream.scratch->last_upload = nullptr;
  cx.drained();
  return kOk;
}

inline int32_t run_stage(Context& cx, const Stage& stage) {
  Transfers transfers(cx, stage, CopyBoxes{stage});
  if (stage.packs) return stage.host == kSrc ? upload(cx, stage, transfers, SharedUpload(cx, stage)) : download(cx, stage, transfers);
  cx.uses_own_memory = true;
  CP_TRY(cx.queued(stage.parts->span, access_to(stage.host)));
  return transfers.cross(stage.parts->base, stage.total);
}

CP_API int32_t run_staged(Context& cx, Route route, const Copy& copy) {
  Stage stage(copy, host_end(route), is_pinned(route));
  if (cx.capturing) CP_TRY(cx.require_pinned(copy.span(stage.host)));
  return stage.reserve(cx) ? run_stage(cx, stage) : run_memcpy(cx, route, copy);
}

CP_API int32_t run_staged(Context& cx, Route route, const Reshape& reshape) {
  Stage stage(reshape, host_end(route), is_pinned(route));
  if (cx.capturing) CP_TRY(cx.require_pinned(reshape.ends[stage.host].span(stage.host)));
  return stage.reserve(cx) ? run_stage(cx, stage) : transfer_segments(cx, route, reshape);
}

}  // namespace
}  // namespace cp
#endif
