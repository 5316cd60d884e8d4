// How a staged copy is cut up.
//
// The bytes cross the bus as one flat stream, in the host end's own order. Two copies describe
// it: host array to stream, and stream to device array (or the reverse). The host moves the
// stream in pieces through a ring of pinned memory; the device reorders it in boxes, each a
// sub-array that fits its scratch. An end that is already dense needs no scratch.
#ifndef COPYPLAN_STAGE_H
#define COPYPLAN_STAGE_H
#include "copy/pitches.h"
#include "copy/routines.h"
#include "handle/pool.h"

namespace cp {
inline namespace CP_SUPPORT {

constexpr int kMostSlots = 16;
constexpr int64_t kLeastScratch = 256;
constexpr int64_t kLargestBlock = 16 << 10;  // What a thread moves at a time.
constexpr int64_t kLongStream = 1024;        // Shorter runs leave too many cache lines half written.

// Kept between calls. Starts as all zeros.
struct Scratch {
  Buffer ring, box;
  cudaEvent_t slot_done[kMostSlots], bus_done;
  cudaEvent_t last_upload;  // One of `slot_done`, while a transfer may still read the ring.

  void close() {
    ring.release();
    box.release();
    for (cudaEvent_t event : slot_done) {
      if (event) succeeded(cudaEventDestroy(event));
    }
    if (bus_done) succeeded(cudaEventDestroy(bus_done));
  }
};

// A sub-array of the device end, and the part of the stream that it covers.
struct Box {
  Copy copy;
  int64_t size;
};

inline int64_t power_of_two_at_most(int64_t n) { return int64_t(1) << (63 - __builtin_clzll(n)); }

struct Stage {
  End host, device;
  bool pinned;
  // The two halves. In each, the end that is the stream counts from null.
  Copy host_half{nullptr, nullptr, 0}, device_half{nullptr, nullptr, 0};
  int64_t total = 0;
  bool packs = false;
  double plain_cost = INFINITY;  // Of memcpy calls for the same copy; see `cost_of_calls`.

  int64_t piece = 0, block = 0, box_room = 0;
  int slots = 0, threads = 1;
  bool streaming = false;
  Scratch* scratch = nullptr;
  Pool* pool = nullptr;

  Stage(Copy copy, End host, bool pinned) : host(host), device(host == kSrc ? kDst : kSrc), pinned(pinned) {
    plain_cost = cost_of_calls(copy);
    copy.order_by(host);
    // An upload may carry a narrow gap between short runs along, which is cheaper than packing.
    const int64_t gap = copy.rank ? copy.axes[0].stride[host] - copy.run : 0;
    split(copy, copy, host == kSrc && pinned && copy.rank == 1 && gap > 0 && 2 * gap <= copy.run);
  }

  Stage(const Reshape& reshape, End host, bool pinned) : host(host), device(host == kSrc ? kDst : kSrc), pinned(pinned) {
    split(reshape.ends[host], reshape.ends[device], false);
  }

  // Gets the scratch memory and the threads. False if they cannot be had.
  bool reserve(Context& cx) {
    if (packs && (cx.capturing || !(pool = cx.pool.get<Pool>()) || too_few_cores(cx))) return false;
    if (!(scratch = cx.scratch.get<Scratch>())) return false;
    if (device_half.rank > 0) {
      if (cx.options[kDeviceScratch] < kLeastScratch) return false;
      box_room = cx.options[kDeviceScratch] / kWidestWord * kWidestWord;
      if (!grow(cx, scratch->box, Memory::kDevice, min(total, box_room), box_room)) return false;
    }
    if (!packs) return true;
    const int64_t room = cx.options[kPinnedScratch];
    if (room < kLeastScratch) return false;
    cut(room, pool->capacity(cx.options[kThreads]));
    const auto made = [](cudaEvent_t& event) { return event || succeeded(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)); };
    for (int slot = 0; slot < slots; ++slot) {
      if (!made(scratch->slot_done[slot])) return false;
    }
    if (pinned && !made(scratch->bus_done)) return false;
    return grow(cx, scratch->ring, Memory::kPinned, min(total, slots * piece), room);
  }

  // The box that starts at `position` of the stream.
  Box box_at(int64_t position) const {
    Box box = {device_half, 0};
    Copy& copy = box.copy;
    int64_t size[kMostAxes + 1] = {copy.run};  // Of the run with the first few axes.
    for (int at = 0; at < copy.rank; ++at) size[at + 1] = (copy.axes[at].extent - 1) * copy.axes[at].stride[host] + size[at];
    copy.base[host] = scratch->box.data;
    for (; copy.rank > 0; --copy.rank) {
      Axis& axis = copy.axes[copy.rank - 1];
      const int64_t step = axis.stride[host], index = position / step;
      position -= index * step;
      copy.base[device] += index * axis.stride[device];
      if (step > box_room) continue;
      axis.extent = min(axis.extent - index, box_room / step);
      box.size = min(axis.extent * step, size[copy.rank] - index * step);
      if (axis.extent == 1) --copy.rank;
      copy.order_by(kDst);
      return box;
    }
    copy.base[device] += position;
    box.size = copy.run = min(copy.run - position, box_room);
    return box;
  }

 private:
  static constexpr int64_t kWorkPerThread = 80 << 10;

  // The bytes that packing is worth. A short run costs about as much as the cache line that holds it.
  int64_t work() const {
    const int64_t pitch = host_half.rank ? host_half.axes[0].stride[host] : 0;
    return total + host_half.rows() * min(max(magnitude(pitch) - host_half.run, 8), 64);
  }

  // Costs count the pageable bytes that the driver moves in the same time, as rounded from cost/h100.json.
  double cost_of_calls(const Copy& copy) const {
    const CallAxes call = widest_call(copy);
    const double rows = double(copy.rows()), calls = rows / double(call.rows), bytes = rows * double(copy.run);
    return pinned ? bytes / 5 + 20 * rows + 25e3 * calls : bytes + 96 * rows + (call.depth < 0 ? 50e3 : 1e6) * calls;
  }

  // The plan chose staging for a host with all the cores that it can use. Whether, with those that
  // this process has, plain calls are faster. A number of threads that the caller set is taken as meant.
  bool too_few_cores(Context& cx) const {
    constexpr double kPackingCost = 1.6, kWakingCost = 256 << 10;
    const int cores = pool->capacity(cx.options[kThreads]);
    if (cx.options[kThreads] > 0 || cores >= min(work() / kWorkPerThread + 1, Pool::kMostByDefault)) return false;
    return kPackingCost * double(work()) / cores + (cores > 1 ? kWakingCost : 0) >= plain_cost;
  }

  void split(const Copy& on_host, const Copy& on_device, bool with_gap) {
    // A box must hold a run with its gap, so only short ones are carried.
    const int64_t first_step = with_gap && on_host.axes[0].stride[host] <= kLeastScratch ? on_host.axes[0].stride[host] : on_host.run;
    pair_with_stream(host_half, on_host, host, first_step);
    pair_with_stream(device_half, on_device, device, first_step);
    if (first_step != on_host.run) {
      host_half.run = total;
      host_half.rank = 0;
    }
    packs = !pinned || host_half.rank > 0;
  }

  void pair_with_stream(Copy& half, const Copy& copy, End end, int64_t step) {
    const End stream = end == kSrc ? kDst : kSrc;
    half.base[end] = copy.base[end];
    total = half.run = copy.run;
    for (int at = 0; at < copy.rank; ++at) {
      Axis axis = copy.axes[at];
      axis.stride[stream] = step;
      half.add(axis);
      step = total += (axis.extent - 1) * step;
    }
    half.order_by(stream);
  }

  void cut(int64_t room, int most_threads) {
    constexpr int64_t kTransferCost = 300 << 10;
    block = min(power_of_two_at_most(room / 4), kLargestBlock);
    // Each piece costs the bus as much as kTransferCost bytes, and one piece's packing overlaps
    // with nothing. The sum is least at the geometric mean.
    const int64_t count = max(int64_t(sqrt(double(total) / kTransferCost) + 0.5), 1);
    piece = min((total - 1) / (count * block) + 1, room / 4 / block) * block;
    slots = int(min(min(room / piece, kMostSlots), (total - 1) / piece + 1));
    threads = int(min(work() / kWorkPerThread + 1, most_threads));
    // The bus reads the ring faster from memory than from many cores' caches. A download that is
    // small enough to stay in the cache is better left there.
    streaming = host == kSrc ? threads > 1 : total >= (32 << 20) && host_half.run >= kLongStream;
  }

  static bool grow(Context& cx, Buffer& buffer, Memory memory, int64_t bytes, int64_t most) {
    if (buffer.size < bytes && cx.reallocate(buffer, memory, min(power_of_two_at_most(2 * bytes - 1), most))) return false;
    return cx.use(buffer) == kOk;
  }
};

}  // namespace
}  // namespace cp
#endif
