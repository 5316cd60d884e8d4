// What is worked out once for a table, and serves every call with the same words and pointers.
#ifndef COPYPLAN_PREPARED_H
#define COPYPLAN_PREPARED_H
#include "batch/choice.h"
#include "batch/in_turn.h"
#include "batch/pinned_ranges.h"
#include "batch/streamed.h"

namespace cp {
inline namespace CP_SUPPORT {

// Starts as all zeros, which serves no table.
class PreparedBatch {
 public:
  // Whether the table differs at most in its pointers.
  bool resembles(const Context& cx, const Table& table, bool zero_copy) const {
    return ready_ && zero_copy == zero_copy_ && cx.capturing == capturing_ && words_.equals(table.words, table.size);
  }

  bool has_pointers_of(const Table& table) const { return bases_.equals(table.bases, table.slots); }

  // Takes the choice of `similar`, if there is one, which may be this. False if there is no memory.
  bool prepare(const Context& cx, const Table& table, bool zero_copy, const PreparedBatch* similar) {
    const bool chosen = similar && similar->unpinned_.empty();
    ready_ = false, zero_copy_ = zero_copy, capturing_ = cx.capturing;
    route_ = Route(table.first()->route), unpinned_ = {0, 0}, calls_ = 0;
    words_.size = bases_.size = 0;
    if (!words_.add(table.words, table.size) || !bases_.add(table.bases, table.slots)) return false;
    if (!(chosen ? take_choice(similar->choice_) : BatchChooser(cx, route_, zero_copy).choose(table, choice_))) return false;
    if (reaches_host()) {
      pinned_.clear();
      if (!each_member(table, [&](const Copy& copy) { return pinned_.add(copy.span(host_end(route_))); })) return false;
      unpinned_ = pinned_.map();
      if (!unpinned_.empty() && !BatchChooser(cx, route_ = as_pageable(route_), zero_copy).choose(table, choice_)) return false;
    }
    return ready_ = describe(table);
  }

  // `stale` says that the host memory is not pinned as it was, and that the batch must be prepared and run again.
  int32_t run(Context& cx, const Table& table, int64_t& resident_bytes, bool& stale) {
    const bool repeated = calls_++ > 0;
    if ((stale = repeated && !unpinned_.empty() && PinnedRanges::reached_at(unpinned_))) return kOk;
    if (choice_.way == BatchWay::kInTurn) return run_rows(cx, table, zero_copy_);
    // Device memory is never given back, so the more tables have some, the more calls the next one must see.
    if (!descriptors_.resident() && calls_ == (cx.capturing ? 1 : 2) + (cx.capturing ? 0 : cx.captures.constants.size / kEagerTables)) {
      descriptors_.make_resident(cx, resident_bytes);
    }
    if (choice_.way != BatchWay::kKernel) {
      bool ran = false;
      CP_TRY(streamed_.run(cx, descriptors_, zero_copy_, ran));
      return ran ? run_alone(cx, table) : run_rows(cx, table, zero_copy_);
    }
    // These keep the bus busy while CUDA is asked about the others. To do them twice does no harm.
    CP_TRY(run_alone(cx, table));
    if (route_ == kDevice) return descriptors_.launch_members(cx, 0, descriptors_.members(), false);
    const int64_t early = repeated ? early_members_ : descriptors_.members();
    if ((stale = repeated && !pinned_.unchanged(true))) return kOk;
    CP_TRY(descriptors_.launch_members(cx, 0, early, true));
    if (!(stale = repeated && !pinned_.unchanged(false))) CP_TRY(descriptors_.launch_members(cx, early, descriptors_.members(), true));
    return pinned_.note_queued(cx, access_to(host_end(route_)));
  }

  void release() {
    words_.release();
    bases_.release();
    choice_.alone.release();
    pinned_.release();
    descriptors_.release();
    streamed_.release();
  }

 private:
  static constexpr int64_t kEagerTables = 16;
  // Asking CUDA about a range takes as long as these bytes do on the bus, and one more launch as long as these questions.
  static constexpr int64_t kBytesPerCheck = 24 << 10, kChecksPerLaunch = 12;

  bool reaches_host() const { return choice_.way == BatchWay::kKernel && route_ != kDevice; }

  bool take_choice(const BatchChoice& made) {
    if (&made == &choice_) return true;
    choice_.way = made.way;
    choice_.alone.size = 0;
    return choice_.alone.add(made.alone.items, made.alone.size);
  }

  // Visits the copies that go together, until `visit` returns false.
  template <class Visit>
  bool each_member(const Table& table, Visit visit) const {
    const int64_t* alone = choice_.alone.begin();
    for (const Row* row = table.first(); row < table.end(); row = row->next()) {
      if (alone < choice_.alone.end() && reinterpret_cast<const int64_t*>(row) == table.words + *alone) {
        ++alone;
      } else if (!row->empty()) {
        Copy copy = table.copy(*row);
        if (!visit(copy)) return false;
      }
    }
    return true;
  }

  bool describe(const Table& table) {
    if (choice_.way == BatchWay::kInTurn) return true;
    descriptors_.clear();
    if (route_ == kDevice) return each_member(table, [&](const Copy& copy) { return descriptors_.add(copy, kDst, false); });
    const End host = host_end(route_);
    if (choice_.way != BatchWay::kKernel) {
      return streamed_.start(host, choice_.way == BatchWay::kStaged, table.size / 3) &&
             each_member(table, [&](const Copy& copy) { return streamed_.add(copy, descriptors_); });
    }
    bool early = true;
    return each_member(table, [&](Copy& copy) {
      copy.base[host] = pinned_.on_device(copy.base[host], copy.span(host).low, early);
      // The host end is walked in order, so that requests on the bus coalesce.
      if (host != kDst) copy.order_by(host);
      if (!descriptors_.add(copy, host, false)) return false;
      if (early) early_members_ = descriptors_.members();
      early &= capturing_ || pinned_.late() < kChecksPerLaunch || descriptors_.bytes() < kBytesPerCheck * pinned_.late();
      return true;
    });
  }

  int32_t run_alone(Context& cx, const Table& table) const {
    for (const int64_t word : choice_.alone) CP_TRY(run_row(cx, table, *reinterpret_cast<const Row*>(table.words + word), zero_copy_));
    return kOk;
  }

  List<int64_t> words_;
  List<char*> bases_;
  bool ready_, zero_copy_, capturing_;
  int64_t calls_;

  Route route_;
  Span unpinned_;  // A member's host end, if the route is pageable only because of it.
  BatchChoice choice_;
  PinnedRanges pinned_;
  int64_t early_members_;  // They are launched first, and cross the bus while CUDA is asked about the ranges of the others.
  Descriptors descriptors_;
  StreamedBatch streamed_;
};

}  // namespace
}  // namespace cp
#endif
