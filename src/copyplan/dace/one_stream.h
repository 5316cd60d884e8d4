// Makes all of a DaCe program's streams one for the length of a loop, whose states then need no waits.
#ifndef COPYPLAN_DACE_ONE_STREAM_H
#define COPYPLAN_DACE_ONE_STREAM_H
#include <algorithm>
#include <atomic>
#include <vector>

namespace copyplan_dace {

// GT4Py's cartesian back end runs no init code: it has no context, and only the default stream.
static std::atomic<bool> has_streams{false};
// The caller may have set streams of its own.
static thread_local std::vector<cudaStream_t> own_streams;

template <class State>
static void merge_streams(State* state) {
  if (!has_streams) return;
  auto& context = *state->gpu_context;
  own_streams.assign(context.streams, context.streams + context.num_streams);
  std::fill_n(context.streams, context.num_streams, own_streams[0]);
}

template <class State>
static cudaError_t part_streams(State* state) {
  if (!has_streams) return cudaSuccess;
  std::copy(own_streams.begin(), own_streams.end(), state->gpu_context->streams);
  return cudaStreamSynchronize(own_streams[0]);
}

}  // namespace copyplan_dace
#endif
