// Overlapping the steps of a call on several streams. Lane 0 is the caller's.
//
// A lane runs its tasks in order. Each task names the boxes that it touches of the arrays that lanes share, and
// follows the latest task of each other lane that it conflicts with. Distinct arrays are known to be apart.
#ifndef COPYPLAN_LANES_H
#define COPYPLAN_LANES_H
#include "handle/capture.h"

namespace cp {
inline namespace CP_SUPPORT {

constexpr int kMostLanes = 3, kTouchAxes = 3;

struct Touch {
  const char* array;
  Access access;
  int64_t box[kTouchAxes][2];  // The least and the greatest index along some axes, the same for each touch of an array.

  bool conflicts(const Touch& other) const {
    bool meets = array == other.array && (access == kWrite || other.access == kWrite);
    for (int at = 0; meets && at < kTouchAxes; ++at) meets = box[at][0] <= other.box[at][1] && other.box[at][0] <= box[at][1];
    return meets;
  }
};

// What the tasks of one lane have touched since the fork. Tasks count from 1.
struct History {
  static constexpr int kRecent = 16;
  struct Entry {
    Touch touch;
    int64_t task;
  };
  int64_t tasks;
  List<Entry> recent, older;  // The older ones are merged: a box around those of each array and access.

  void clear() { tasks = recent.size = older.size = 0; }

  // The latest task that conflicts with `touch`, or a later one. `known` if there is none after that.
  int64_t latest(const Touch& touch, int64_t known) const {
    for (const List<Entry>* list : {&recent, &older}) {
      for (const Entry& entry : *list) {
        if (entry.task > known && entry.touch.conflicts(touch)) known = entry.task;
      }
    }
    return known;
  }

  bool add(std::initializer_list<Touch> touches) {
    ++tasks;
    int64_t aged = 0;
    for (; aged < recent.size && recent[aged].task <= tasks - kRecent; ++aged) {
      if (!merge(recent[aged])) return false;
    }
    if (aged) memmove(recent.items, recent.items + aged, (recent.size -= aged) * sizeof(Entry));
    for (const Touch& touch : touches) {
      if (!recent.add({touch, tasks})) return false;
    }
    return true;
  }

 private:
  bool merge(const Entry& entry) {
    for (Entry& hull : older) {
      if (hull.touch.array != entry.touch.array || hull.touch.access != entry.touch.access) continue;
      for (int at = 0; at < kTouchAxes; ++at) {
        hull.touch.box[at][0] = min(hull.touch.box[at][0], entry.touch.box[at][0]);
        hull.touch.box[at][1] = max(hull.touch.box[at][1], entry.touch.box[at][1]);
      }
      hull.task = entry.task;
      return true;
    }
    return older.add(entry);
  }
};

struct Lane {
  cudaStream_t stream;
  Attachment scratch;  // The context holds that of the current lane.
  // A recent task's is its own. An older task's has passed to a later one, which is as good to wait for.
  cudaEvent_t done[History::kRecent], end;
  History history;
  int64_t follows[kMostLanes];  // The last task of each lane that this one has waited for.
  bool started, unmarked;       // Since the fork; and whether the last task's event is yet to be recorded.
};

// A stream that has joined a capture stays in it until it ends, so each capture under way has streams of its own.
struct SideStreams {
  cudaStream_t streams[kMostLanes - 1], origin;
  pthread_t thread;
};

// Further buffers for a transient, which the trips of a loop use in turn.
struct Rotation {
  static constexpr int kSpares = 2;
  Buffer spares[kSpares];
  int turn;
};

// Starts as all zeros.
struct Lanes {
  Lane lanes[kMostLanes];
  int current;
  cudaEvent_t forked;
  SideStreams eager;
  List<SideStreams> captured;
  List<Rotation> rotations;

  SideStreams* side_streams(const Context& cx) {
    if (!cx.capturing) return &eager;
    for (SideStreams& sides : captured) {
      bool taken = false;
      for (cudaStream_t stream : sides.streams) {
        if (stream && !taken && is_capturing(stream, taken)) taken = true;
      }
      if (!taken || (sides.origin == cx.stream && pthread_equal(sides.thread, pthread_self()))) return &sides;
    }
    return captured.add(SideStreams{}) ? &captured.last() : nullptr;
  }

  void switch_to(Context& cx, int lane) {
    lanes[current].scratch = cx.scratch;
    cx.scratch = lanes[current = lane].scratch;
    lanes[lane].scratch = {};
    cx.stream = lanes[lane].stream;
  }

  // The side lanes that could not be joined stay `started`.
  cudaError_t join(Context& cx) {
    switch_to(cx, 0);
    cudaError_t first = cudaSuccess;
    for (Lane* side = lanes + 1; side < lanes + kMostLanes; ++side) {
      if (!side->started) continue;
      cudaError_t error = cudaEventRecord(side->end, side->stream);
      if (succeeded(error)) succeeded(error = cudaStreamWaitEvent(cx.stream, side->end, 0));
      side->started = error != cudaSuccess;
      if (first == cudaSuccess) first = error;
    }
    return first;
  }

  void close() {
    const auto destroy = [](cudaEvent_t event) { event && succeeded(cudaEventDestroy(event)); };
    const auto destroy_streams = [](const SideStreams& sides) {
      for (cudaStream_t stream : sides.streams) stream && succeeded(cudaStreamDestroy(stream));
    };
    for (Lane& lane : lanes) {
      lane.scratch.release();
      lane.history.recent.release();
      lane.history.older.release();
      for (cudaEvent_t event : lane.done) destroy(event);
      destroy(lane.end);
    }
    destroy(forked);
    destroy_streams(eager);
    for (const SideStreams& sides : captured) destroy_streams(sides);
    for (Rotation& rotation : rotations) {
      for (Buffer& spare : rotation.spares) spare.release();
    }
    captured.release();
    rotations.release();
  }
};

inline cudaError_t make_event(cudaEvent_t& event) { return event ? cudaSuccess : cudaEventCreateWithFlags(&event, cudaEventDisableTiming); }

inline void abandon_lanes(Context& cx) {
  Lanes& all = *cx.lanes.get<Lanes>();
  all.join(cx);
  cx.abandon_lanes = nullptr;
  for (Lane* side = all.lanes + 1; side < all.lanes + kMostLanes; ++side) {
    if (side->started && !cx.capturing) succeeded(cudaStreamSynchronize(side->stream));
  }
}

// Opens `count` lanes. If they cannot be had, the tasks up to the join run in order on the caller's stream.
CP_API int32_t fork_lanes(Context& cx, int count) {
  Lanes* const all = cx.rehearsing ? nullptr : cx.lanes.get<Lanes>();
  SideStreams* const sides = all ? all->side_streams(cx) : nullptr;
  if (!sides || !succeeded(make_event(all->forked))) return kOk;
  sides->origin = all->lanes[0].stream = cx.stream;
  sides->thread = pthread_self();
  for (int side = 1; side < count; ++side) {
    cudaStream_t& stream = sides->streams[side - 1];
    if (!stream && !succeeded(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking))) return kOk;
    if (!succeeded(make_event(all->lanes[side].end))) return kOk;
    all->lanes[side].stream = stream;
  }
  for (Lane& lane : all->lanes) {
    lane.history.clear();
    memset(lane.follows, 0, sizeof lane.follows);
    lane.started = lane.unmarked = false;
  }
  CP_CUDA(cudaEventRecord(all->forked, cx.stream));
  cx.abandon_lanes = abandon_lanes;
  return kOk;
}

// Ends the current task, and starts one on lane `number`.
CP_API int32_t start_task(Context& cx, int number, std::initializer_list<Touch> touches) {
  if (!cx.abandon_lanes) return kOk;
  Lanes& all = *cx.lanes.get<Lanes>();
  if (Lane& last = all.lanes[all.current]; last.unmarked) {
    cudaEvent_t& done = last.done[last.history.tasks % History::kRecent];
    CP_CUDA(make_event(done));
    CP_CUDA(cudaEventRecord(done, last.stream));
    last.unmarked = false;
  }
  all.switch_to(cx, number);
  Lane& lane = all.lanes[number];
  if (number > 0 && !lane.started) CP_CUDA(cudaStreamWaitEvent(lane.stream, all.forked, 0));
  lane.started = true;
  for (int other = 0; other < kMostLanes; ++other) {
    if (other == number) continue;
    int64_t task = lane.follows[other];
    for (const Touch& touch : touches) task = all.lanes[other].history.latest(touch, task);
    if (task == lane.follows[other]) continue;
    const int64_t oldest_event = all.lanes[other].history.tasks - History::kRecent + 1;
    lane.follows[other] = task = max(task, oldest_event);
    CP_CUDA(cudaStreamWaitEvent(lane.stream, all.lanes[other].done[task % History::kRecent], 0));
  }
  lane.unmarked = touches.size() > 0;
  return !lane.unmarked || lane.history.add(touches) ? kOk : fail(kOutOfMemory, "", "cannot allocate a list of tasks");
}

// Makes the caller's stream follow every lane.
CP_API int32_t join_lanes(Context& cx) {
  if (!cx.abandon_lanes) return kOk;
  CP_TRY(cuda_status(cx.lanes.get<Lanes>()->join(cx), "joining the streams"));
  cx.abandon_lanes = nullptr;
  return kOk;
}

// The pointer under which the next trip uses a transient: its own, or that of a spare within the scratch budget.
CP_API char* rotated(Context& cx, int number, char* array, Span span) {
  if (!cx.abandon_lanes || span.empty()) return array;
  List<Rotation>& rotations = cx.lanes.get<Lanes>()->rotations;
  while (rotations.size <= number) {
    if (!rotations.add(Rotation{})) return array;
  }
  Rotation& rotation = rotations[number];
  const int64_t bytes = span.high - span.low;
  rotation.turn = int((rotation.turn + 1) % (min(cx.options[kDeviceScratch] / bytes, Rotation::kSpares) + 1));
  if (rotation.turn == 0) return array;
  Buffer& spare = rotation.spares[rotation.turn - 1];
  if (spare.size < bytes && cx.reallocate(spare, Memory::kDevice, bytes)) return array;
  return cx.use(spare) ? array : spare.data - span.low;
}

}  // namespace
}  // namespace cp
#endif
