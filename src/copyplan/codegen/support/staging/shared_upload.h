// Sharing an upload of sparse pinned rows between the host's threads and the copy engine.
//
// Either takes a fixed time for each row, and which is faster depends on the host and its load. So
// the threads pack from the front of the stream, and whenever the bus would wait for them, a
// pitched call fetches rows from the back.
#ifndef COPYPLAN_SHARED_UPLOAD_H
#define COPYPLAN_SHARED_UPLOAD_H
#include "staging/ring.h"
#include "staging/stage.h"
#include "copy/transfer.h"

namespace cp {
inline namespace CP_SUPPORT {

class SharedUpload {
 public:
  // One that shares nothing.
  explicit SharedUpload(Context& cx) : cx_(cx), rest_(nullptr, nullptr, 0), bus_done_(nullptr), open_(false) {}

  SharedUpload(Context& cx, const Stage& stage) : cx_(cx), rest_(stage.host_half), bus_done_(stage.scratch->bus_done) {
    const bool boxed = stage.boxed();
    const bool sparse = rest_.rank > 0 && rest_.run <= kLongestRow && rest_.axes[0].stride[kSrc] >= kCacheLine;
    // The stream must have one place on the device, and each part of it take one call.
    open_ = stage.pinned && sparse && rest_.rows() >= kShare * kLeastRows && (!boxed || stage.total <= stage.box_room) &&
            widest_call(rest_).rows == rest_.rows() && device_address(rest_.base[kSrc], rest_.span(kSrc));
    rest_.base[kDst] = boxed ? stage.scratch->box.data : stage.device_half.base[kDst];
  }

  bool open() const { return open_; }

  // Whether the caller must stay free to keep the bus busy. It need not while earlier work holds the stream.
  bool growing() const { return open_ && used_; }

  // Notes what is queued on the stream so far.
  int32_t mark_bus() {
    if (open_) CP_CUDA(cudaEventRecord(bus_done_, cx_.stream));
    return kOk;
  }

  // If the bus is idle, gives it a share of what no thread has claimed.
  int32_t grow(Ring& ring, bool& grew) {
    Axis& outer = rest_.axes[rest_.rank - 1];
    const int64_t step = outer.stride[kDst], rows_each = step / rest_.run;
    const int64_t count = min((outer.extent - ring.claimed() / step) / kShare, kMostRows / rows_each);
    if (!(open_ = count * rows_each >= kLeastRows)) return kOk;
    bool idle = false;
    CP_TRY(poll(bus_done_, idle));
    if (!idle) return kOk;
    const int64_t kept = outer.extent - count;
    Copy part = rest_;
    for (End end : {kSrc, kDst}) part.base[end] += kept * outer.stride[end];
    part.axes[part.rank - 1].extent = count;
    const bool fetched = transfer(cx_, part, cudaMemcpyHostToDevice) == kOk;
    grew = used_ = true;
    CP_TRY(mark_bus());
    // If CUDA refused some of the rows, the threads can still pack them all.
    if (!(open_ = fetched)) return kOk;
    outer.extent = kept;
    open_ = ring.end_at(kept * step);
    return kOk;
  }

  // The host array is the caller's again once this returns.
  int32_t finish() {
    if (used_) CP_TRY(wait_for_event(bus_done_));
    return kOk;
  }

 private:
  static constexpr int64_t kLongestRow = 128, kShare = 8;
  // Fewer rows are not worth a call, and more would hold up a packed piece.
  static constexpr int64_t kLeastRows = 4 << 10, kMostRows = 32 << 10;

  Context& cx_;
  Copy rest_;  // The part that is left to the threads.
  cudaEvent_t bus_done_;
  bool open_, used_ = false;
};

}  // namespace
}  // namespace cp
#endif
