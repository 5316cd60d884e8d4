// A batch whose bytes cross the bus as one stream. The batch kernel scatters or gathers it on the device.
#ifndef COPYPLAN_STREAMED_H
#define COPYPLAN_STREAMED_H
#include "batch/descriptors.h"
#include "staging/staging.h"

namespace cp {
inline namespace CP_SUPPORT {

// Kernels that reach the ring themselves save a call and its latency. They write to it as fast as the copy
// engine does, unless their words are narrow, but read it more slowly. Up to this size they gain in any case.
constexpr int64_t kLargestDirect = 1 << 20;

// The device end of a batch, for `Transfers`.
struct BatchBoxes {
  const Stream& stream;
  const Descriptors& descriptors;

  bool boxed() const { return true; }
  char* place() const { return stream.scratch->box.data; }
  int64_t size_at(int64_t position) const { return min(stream.box_room, stream.total - position); }
  int32_t reorder(Context& cx, int64_t position) const {
    return descriptors.launch_part(cx, stream.host, position, position + size_at(position), place(), false);
  }
};

// In the place of `Transfers`: kernels that read or write the ring.
class DirectTransfers {
 public:
  DirectTransfers(Context& cx, const Stream& stream, const Descriptors& descriptors) : cx_(cx), stream_(stream), descriptors_(descriptors) {}

  int32_t cross(char* buffer, int64_t size) {
    void* on_device = nullptr;
    CP_CUDA(cudaHostGetDevicePointer(&on_device, buffer, 0));
    position_ += size;
    return descriptors_.launch_part(cx_, stream_.host, position_ - size, position_, static_cast<char*>(on_device), true);
  }

  int32_t finish() { return kOk; }

 private:
  Context& cx_;
  const Stream& stream_;
  const Descriptors& descriptors_;
  int64_t position_ = 0;
};

// The host end of a batch, as the parts of a stream. Starts as all zeros.
class StreamedBatch {
 public:
  // Without `packs`, every member must be dense on the host. `most_axes` bounds those of all members.
  bool start(End host, bool packs, int64_t most_axes) {
    host_ = host, packs_ = packs;
    parts_.size = axes_.size = total_ = work_ = 0;
    plain_cost_ = 0;
    // Parts point to their axes, which therefore must not move.
    const bool has_room = axes_.extend(most_axes);
    axes_.size = 0;
    return has_room;
  }

  void release() {
    parts_.release();
    axes_.release();
  }

  // Appends a member, and describes its device end. False if there is no memory.
  bool add(Copy copy, Descriptors& descriptors) {
    plain_cost_ += cost_of_calls(copy, false);
    copy.order_by(host_);
    const Copy on_host = paired_with_stream(copy, host_, copy.run);
    Copy on_device = paired_with_stream(copy, other(host_), copy.run);
    const int64_t size = copy.run * copy.rows();
    const bool follows = !packs_ && parts_.size && parts_.last().base + parts_.last().size == on_host.base[host_];
    const int64_t alignment = follows ? 1 : size >= 4 * kBusLine ? kBusLine : kWidestWord;
    const int64_t position = divide_up(total_, alignment) * alignment;
    total_ = position + size;
    on_device.base[host_] = reinterpret_cast<char*>(position);
    if (!descriptors.add(on_device, host_, true)) return false;
    if (follows) {
      Part& last = parts_.last();
      last.run = last.size += size;
      last.span.high += size;
      return true;
    }
    const Part part = {on_host.base[host_], position, size, on_host.run, on_host.rank, axes_.end(), on_host.span(host_)};
    work_ += packing_work(part, host_);
    return axes_.add(on_host.axes, on_host.rank) && parts_.add(part);
  }

  // `ran` stays false if the scratch memory or the threads cannot be had.
  int32_t run(Context& cx, const Descriptors& descriptors, bool zero_copy, bool& ran) const {
    Stream stream(host_);
    stream.parts = parts_.items, stream.part_count = parts_.size;
    stream.total = total_, stream.work = work_, stream.plain_cost = plain_cost_;
    const bool direct = packs_ && zero_copy && (total_ <= kLargestDirect || (host_ == kDst && descriptors.has_wide_words()));
    if (!(ran = stream.reserve(cx, packs_, !direct))) return kOk;
    const auto run_packed = [&](auto transfers) {
      return host_ == kSrc ? upload(cx, stream, transfers, SharedUpload(cx)) : download(cx, stream, transfers);
    };
    if (direct) return run_packed(DirectTransfers(cx, stream, descriptors));
    Transfers transfers(cx, stream, BatchBoxes{stream, descriptors});
    if (packs_) return run_packed(transfers);
    for (const Part& part : parts_) {
      CP_TRY(cx.queued(part.span, access_to(host_)));
      CP_TRY(transfers.skip_to(part.position));
      CP_TRY(transfers.cross(part.base, part.size));
    }
    return kOk;
  }

 private:
  End host_;
  bool packs_;
  List<Part> parts_;
  List<Axis> axes_;
  int64_t total_, work_;
  double plain_cost_;
};

}  // namespace
}  // namespace cp
#endif
