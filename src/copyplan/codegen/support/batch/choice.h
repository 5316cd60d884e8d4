// Choosing how a batch goes by the cost model, as cost/batch.py does for sizes that it knows.
#ifndef COPYPLAN_CHOICE_H
#define COPYPLAN_CHOICE_H
#include "batch/descriptors.h"
#include "copy/dispatch.h"
#include "copy/table.h"

#include <math.h>

namespace cp {
inline namespace CP_SUPPORT {

// One at a time; one launch; the copy engine and a launch over device scratch; a stream that threads pack.
enum class BatchWay { kInTurn, kKernel, kBoxed, kStaged };

inline Route as_pageable(Route route) {
  return route == kPinnedUpload ? kPageableUpload : route == kPinnedDownload ? kPageableDownload : route;
}

// Starts as all zeros.
struct BatchChoice {
  BatchWay way;
  List<int64_t> alone;  // The rows that go by themselves, in order, as the numbers of their first words.
};

class BatchChooser {
 public:
  BatchChooser(const Context& cx, Route route, bool zero_copy) : cx_(cx), route_(route), zero_copy_(zero_copy) {
    Shape one_call = {};
    one_call.calls = 1;
    launch_ = single(kDevice, Method::kMemcpy, one_call) - single(kDevice, Method::kMemcpy, {});
  }
  BatchChooser(const BatchChooser&) = delete;
  ~BatchChooser() { rows_.release(); }

  // False if there is no memory.
  bool choose(const Table& table, BatchChoice& choice) {
    if (!measure_rows(table)) return false;
    choice.way = BatchWay::kInTurn;
    choice.alone.size = 0;
    double least = time(choice.way);
    for (const BatchWay way : {BatchWay::kKernel, BatchWay::kBoxed, BatchWay::kStaged}) {
      const double predicted = allows(way) ? time(way) : INFINITY;
      if (predicted < least) choice.way = way, least = predicted;
    }
    for (const Measured& row : rows_) {
      if (choice.way != BatchWay::kInTurn && row.alone[int(choice.way)] && !choice.alone.add(row.first_word)) return false;
    }
    return true;
  }

 private:
  // A member whose ends touch fewer bytes is never worth a call of its own.
  static constexpr double kLeastAlone = 64 << 10;

  struct Measured {
    int64_t first_word;
    Shape shape;    // As a member.
    double queued;  // What it adds by itself.
    bool fits, may_leave, host_gaps;
    bool follows;   // In host memory it starts where the one before ends, so one call can serve both.
    bool alone[4];  // By way.
  };

  static void add(Shape& total, const Shape& shape, double times) {
    double sums[sizeof(Shape) / sizeof(double)], terms[sizeof(Shape) / sizeof(double)];
    memcpy(sums, &total, sizeof sums);
    memcpy(terms, &shape, sizeof terms);
    for (size_t at = 0; at < sizeof sums / sizeof *sums; ++at) sums[at] += times * terms[at];
    memcpy(&total, sums, sizeof sums);
  }

  double single(Route route, Method method, const Shape& shape) const { return predicted(cx_.profile, route, method, shape); }

  // What a copy adds behind other work, which hides its latency unless the host has to pack.
  double queued(Route route, Method method, const Shape& shape) const {
    if (method == Method::kStaged) return single(route, method, shape);
    return single(route, method, shape) - single(route, method, {}) + (method == Method::kMemcpy ? 0 : launch_);
  }

  double together(BatchWay way, Shape total) const {
    switch (way) {
      case BatchWay::kKernel:
        return single(route_, route_ == kDevice ? Method::kKernel : Method::kZeroCopy, total) + single(route_, Method::kBatch, total);
      case BatchWay::kBoxed: {
        Shape more_calls = {};
        more_calls.calls = total.calls - 1;
        (host_end(route_) == kSrc ? total.dst_gaps : total.src_gaps) = 1;
        return single(route_, Method::kStaged, total) + queued(route_, Method::kMemcpy, more_calls);
      }
      case BatchWay::kStaged:
        total.src_gaps = total.dst_gaps = 1;
        return single(as_pageable(route_), Method::kStaged, total) + single(as_pageable(route_), Method::kBatch, total);
      case BatchWay::kInTurn: break;
    }
    return single(route_, Method::kMemcpy, {});
  }

  bool allows(BatchWay way) const {
    if (route_ == kDevice) return way == BatchWay::kKernel;
    if (way == BatchWay::kStaged) return !cx_.capturing;
    return is_pinned(route_) && (way == BatchWay::kBoxed ? cx_.may_use_scratch() : zero_copy_);
  }

  bool measure_rows(const Table& table) {
    const End host = host_end(route_);
    const char* next = nullptr;
    for (const Row* row = table.first(); row < table.end(); row = row->next()) {
      if (row->empty()) continue;
      Measured* const own = rows_.extend(1);
      if (!own) return false;
      const Copy copy = table.copy(*row);
      Shape& shape = own->shape = measure(copy);
      const Method method = fastest_method(cx_, route_, copy, shape, zero_copy_);
      own->first_word = reinterpret_cast<const int64_t*>(row) - table.words;
      own->queued = queued(route_, method, shape);
      own->fits = fits_a_batch(copy);
      own->may_leave = method != Method::kStaged && shape.src_touched + shape.dst_touched >= kLeastAlone;
      own->host_gaps = host == kSrc ? shape.src_gaps : shape.dst_gaps;
      own->follows = copy.base[host] == next;
      next = own->host_gaps ? nullptr : copy.base[host] + int64_t(shape.bytes);
      shape.calls = 1;
      shape.deep = shape.tiled = shape.packed = shape.src_gaps = shape.dst_gaps = 0;
    }
    return true;
  }

  // Notes which rows go by themselves: those that cannot join, and those that add less time so.
  double time(BatchWay way) {
    const auto join = [&](Shape& total, const Measured& row, double times) {
      add(total, row.shape, times);
      if (way == BatchWay::kBoxed && row.follows) total.calls -= times;
    };
    Shape all = {}, joined = {};
    for (Measured& row : rows_) {
      row.alone[int(way)] = way == BatchWay::kInTurn || !row.fits || (way == BatchWay::kBoxed && row.host_gaps);
      if (!row.alone[int(way)]) join(all, row, 1);
    }
    const double whole = together(way, all);
    double apart = 0;
    int64_t members = 0;
    for (Measured& row : rows_) {
      bool& alone = row.alone[int(way)];
      if (!alone && row.may_leave) {
        Shape others = all;
        join(others, row, -1);
        alone = row.queued < whole - together(way, others);
      }
      alone ? void(apart += row.queued) : join(joined, row, 1);
      members += !alone;
    }
    return way == BatchWay::kInTurn || members > 1 ? together(way, joined) + apart : INFINITY;
  }

  const Context& cx_;
  const Route route_;
  const bool zero_copy_;
  double launch_;
  List<Measured> rows_ = {};
};

}  // namespace
}  // namespace cp
#endif
