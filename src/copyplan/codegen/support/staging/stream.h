// Bytes that cross the bus as one flat stream, and how that is cut up.
//
// The stream holds the host ends of one copy or of many, each in its own order. The host moves it in
// pieces through a ring of pinned memory; the device reorders it in boxes that fit its scratch.
#ifndef COPYPLAN_STREAM_H
#define COPYPLAN_STREAM_H
#include "copy/pitches.h"
#include "copy/routines.h"
#include "handle/pool.h"
#include "staging/pack.h"

#include <math.h>

namespace cp {
inline namespace CP_SUPPORT {

constexpr int kMostSlots = 16;
constexpr int64_t kLeastScratch = 256;
constexpr int64_t kLargestBlock = 16 << 10;  // What a thread moves at a time.
constexpr int64_t kLongStream = 1024;        // Shorter runs leave too many cache lines half written.
constexpr int64_t kWorkPerThread = 80 << 10;
constexpr int64_t kTransferCost = 300 << 10;  // A piece costs the bus as much as this many bytes.

// Kept between calls. Starts as all zeros.
struct Scratch {
  Buffer ring, box, indices;
  cudaEvent_t slot_done[kMostSlots], bus_done;
  cudaEvent_t last_upload;  // One of `slot_done`, while a transfer may still read the ring.

  void close() {
    ring.release();
    box.release();
    indices.release();
    for (cudaEvent_t event : slot_done) {
      if (event) succeeded(cudaEventDestroy(event));
    }
    if (bus_done) succeeded(cudaEventDestroy(bus_done));
  }
};

inline bool has_event(cudaEvent_t& event) { return event || succeeded(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)); }
inline int64_t power_of_two_at_most(int64_t n) { return int64_t(1) << (63 - __builtin_clzll(n)); }

// The copy between `end` of `copy` and a stream that counts from null, in which the first two runs are `step` apart.
inline Copy paired_with_stream(const Copy& copy, End end, int64_t step) {
  Copy half(nullptr, nullptr, copy.run);
  half.base[end] = copy.base[end];
  int64_t size = copy.run;
  for (int at = 0; at < copy.rank; ++at) {
    Axis axis = copy.axes[at];
    axis.stride[other(end)] = step;
    half.add(axis);
    step = size += (axis.extent - 1) * step;
  }
  half.order_by(other(end));
  return half;
}

// The bytes that packing is worth. A short run costs about as much as the cache line that holds it.
inline int64_t packing_work(const Part& part, End host) {
  const int64_t pitch = part.rank ? part.axes[0].stride[host] : 0;
  return part.size + part.size / part.run * min(max(magnitude(pitch) - part.run, 8), 64);
}

// Costs count the pageable bytes that the driver moves in the same time, as rounded from cost/h100.json.
inline double cost_of_calls(const Copy& copy, bool pinned) {
  const CallAxes call = widest_call(copy);
  const double rows = double(copy.rows()), calls = rows / double(call.rows), bytes = rows * double(copy.run);
  return pinned ? bytes / 5 + 20 * rows + 25e3 * calls : bytes + 96 * rows + (call.depth < 0 ? 50e3 : 1e6) * calls;
}

// Every thread reads it for every block, so it shares no cache line with what the caller writes.
struct alignas(kCacheLine) Stream {
  End host;
  const Part* parts = nullptr;  // In the order of their positions. The first starts the stream, and there may be gaps.
  int64_t part_count = 0;
  int64_t total = 0, work = 0;
  double plain_cost = INFINITY;  // Of memcpy calls for the same copies.

  int64_t piece = 0, block = 0, box_room = 0;
  int slots = 0, threads = 1;
  bool streaming = false;
  Scratch* scratch = nullptr;
  Pool* pool = nullptr;
  void (*own_blocks)(const Stream&, int64_t, int64_t, char*) = nullptr;  // If set, it stands in for `exchange_block`.

  explicit Stream(End host) : host(host) {}

  // Gets the ring and the threads if it `packs`, and the device's scratch if it is `boxed`. False if they cannot be had.
  bool reserve(Context& cx, bool packs, bool boxed) {
    if (packs && (cx.capturing || !(pool = cx.pool.get<Pool>()) || too_few_cores(cx))) return false;
    if (!(scratch = cx.scratch.get<Scratch>())) return false;
    if (boxed) {
      if (cx.options[kDeviceScratch] < kLeastScratch) return false;
      box_room = cx.options[kDeviceScratch] / kWidestWord * kWidestWord;
      if (!grow(cx, scratch->box, Memory::kDevice, min(total, box_room), box_room)) return false;
    }
    if (!packs) return true;
    const int64_t room = cx.options[kPinnedScratch];
    if (room < kLeastScratch) return false;
    cut(room, pool->capacity(cx.options[kThreads]));
    for (int slot = 0; slot < slots; ++slot) {
      if (!has_event(scratch->slot_done[slot])) return false;
    }
    return grow(cx, scratch->ring, Memory::kPinned, min(total, slots * piece), room);
  }

  // Moves at most a block, from `position` on, between the host's arrays and `buffer`.
  void exchange_block(int64_t position, int64_t size, char* buffer) const {
    if (own_blocks) return own_blocks(*this, position, size, buffer);
    const Part* const first = parts + last_at_most(part_count, position, [&](int64_t at) { return parts[at].position; });
    if (streaming && host == kSrc && (first->run < kLongStream || first->position + first->size < position + size)) {
      alignas(kCacheLine) char gathered[kLargestBlock];
      exchange_parts(first, position, size, gathered, false);
      CP_HOST_ACCESS(buffer, size, true);
      stream_bytes(buffer, gathered, size);
    } else {
      exchange_parts(first, position, size, buffer, streaming);
    }
    finish_streaming();
  }

 private:
  void exchange_parts(const Part* part, int64_t position, int64_t size, char* buffer, bool streams) const {
    for (; part < parts + part_count && part->position < position + size; ++part) {
      const int64_t low = max(position, part->position), high = min(position + size, part->position + part->size);
      if (low < high) exchange(*part, host, low - part->position, high - low, buffer + (low - position), streams && part->run >= kLongStream);
    }
  }

  // The plan chose staging for a host with all the cores that it can use. Whether, with those that
  // this process has, plain calls are faster. A number of threads that the caller set is taken as meant.
  bool too_few_cores(Context& cx) const {
    constexpr double kPackingCost = 1.6, kWakingCost = 256 << 10;
    const int cores = pool->capacity(cx.options[kThreads]);
    if (cx.options[kThreads] > 0 || cores >= min(work / kWorkPerThread + 1, Pool::kMostByDefault)) return false;
    return kPackingCost * double(work) / cores + (cores > 1 ? kWakingCost : 0) >= plain_cost;
  }

  void cut(int64_t room, int most_threads) {
    block = min(power_of_two_at_most(room / 4), kLargestBlock);
    // Each piece has its cost, and one piece's packing overlaps with nothing. The sum is least at the geometric mean.
    const int64_t count = max(int64_t(sqrt(double(total) / kTransferCost) + 0.5), 1);
    piece = min((total - 1) / (count * block) + 1, room / 4 / block) * block;
    slots = int(min(min(room / piece, kMostSlots), (total - 1) / piece + 1));
    threads = int(min(work / kWorkPerThread + 1, most_threads));
    // The bus reads the ring faster from memory than from many cores' caches. A download that is
    // small enough to stay in the cache is better left there.
    streaming = host == kSrc ? threads > 1 : total >= (32 << 20);
  }

  static bool grow(Context& cx, Buffer& buffer, Memory memory, int64_t bytes, int64_t most) {
    if (buffer.size < bytes && cx.reallocate(buffer, memory, min(power_of_two_at_most(2 * bytes - 1), most))) return false;
    return cx.use(buffer) == kOk;
  }
};

}  // namespace
}  // namespace cp
#endif
