// The features that the cost model reads, measured at call time as cost/shape.py defines them.
#ifndef COPYPLAN_SHAPE_H
#define COPYPLAN_SHAPE_H
#include "copy/packs.h"
#include "copy/pitches.h"

#include <math.h>

namespace cp {
inline namespace CP_SUPPORT {

struct Shape {
  double bytes, rows, calls, deep, same_line_rows, partial_word_rows, words, unaligned_rows, tiled, packed, scattered;
  double src_chunks, src_touched, src_gaps;
  double dst_chunks, dst_touched, dst_gaps;
};

inline void measure_end(Copy copy, End end, double& chunks, double& touched, double& gaps) {
  constexpr int64_t kLineSlack = 56;
  copy.order_by(end);
  int64_t chunk = copy.run, pitch = 0;
  for (int at = 0; at < copy.rank && (pitch = copy.axes[at].stride[end]) == chunk; ++at) chunk *= copy.axes[at].extent;
  chunks = double(copy.run * copy.rows() / chunk);
  touched = chunks * double(min(max(pitch, chunk), chunk + kLineSlack));
  gaps = chunks > 1;
}

inline Shape measure(const Copy& copy) {
  const CallAxes call = widest_call(copy);
  Shape shape;
  shape.rows = double(copy.rows());
  shape.bytes = double(copy.run) * shape.rows;
  shape.calls = double(copy.rows() / call.rows);
  shape.deep = call.depth >= 0;
  shape.words = double(copy.run * copy.rows() / (copy.run >= kLongRow ? kWidestWord : copy.word()));
  shape.unaligned_rows = copy.run >= kCacheLine && copy.aligned_word() < kWidestWord ? shape.rows : 0;
  const int64_t scattered = scattered_bytes(copy);
  shape.scattered = double(scattered);
  shape.tiled = worth_tiling(copy, scattered);
  shape.packed = turns_in_packs(copy);
  measure_end(copy, kSrc, shape.src_chunks, shape.src_touched, shape.src_gaps);
  measure_end(copy, kDst, shape.dst_chunks, shape.dst_touched, shape.dst_gaps);
  shape.same_line_rows = floor(shape.rows / max(floor(shape.src_touched / shape.rows), 1));
  int64_t dst_bits = copy.run | int64_t(copy.base[kDst]);
  for (int at = 0; at < copy.rank; ++at) dst_bits |= copy.axes[at].stride[kDst];
  shape.partial_word_rows = copy.rank > 0 && copy.run > kWidestWord && dst_bits % kWidestWord ? shape.rows : 0;
  return shape;
}

}  // namespace
}  // namespace cp
#endif
