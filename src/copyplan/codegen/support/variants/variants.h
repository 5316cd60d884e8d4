// Choosing how each variant of a table goes, and keeping that for the calls with the same words and pointers.
#ifndef COPYPLAN_VARIANTS_H
#define COPYPLAN_VARIANTS_H
#include "variants/staged.h"

namespace cp {
inline namespace CP_SUPPORT {

// From this many bytes on, a transfer is worth a call of its own, or waking threads.
constexpr int64_t kLargeTransfer = 256 << 10;
// A smaller fill joins the launch of its neighbours.
constexpr int64_t kLargeFill = 16 << 20;

// As `fastest` in implementations/variants.py. On the device, `kByMemcpy` is a memset.
inline Way fastest_way(const Context& cx, Route route, const Pairing& pairing, bool zero_copy, bool alone) {
  const EndWalk& dst = pairing.ends[kDst];
  if (route == kDevice) return pairing.fills_bytes() && dst.dense() && (alone || pairing.count * dst.size() >= kLargeFill) ? kByMemcpy : kByKernel;
  const End host = host_end(route);
  const EndWalk& near = pairing.ends[host];
  const bool large = cx.may_use_scratch() && pairing.converts() && pairing.count * near.size() >= kLargeTransfer;
  if (is_pinned(route) && zero_copy) {
    const bool by_copy_engine = !pairing.ends[kSrc].indexed() && !needs_packing(cx, route, pairing);
    return large && (converts_on_host(cx, pairing, host) || by_copy_engine) ? kByStaged : kByZeroCopy;
  }
  const auto is_long = [](const EndWalk& end) { return end.contiguous() && end.axes[0].extent * end.size() >= kLargeTransfer; };
  return is_pinned(route) && !cx.capturing && !pairing.converts() && is_long(pairing.ends[kSrc]) && is_long(dst) ? kByMemcpy : kByStaged;
}

// Starts as all zeros, which serves no table.
class PreparedVariants {
 public:
  // Memory may have been freed or unregistered since, and other memory put at its address.
  bool serves(const Context& cx, const Table& table, bool zero_copy) const {
    if (!ready_ || zero_copy != zero_copy_ || cx.capturing != capturing_) return false;
    if (!bases_.equals(table.bases, table.slots) || !words_.equals(table.words, table.size)) return false;
    for (const Mapped& each : mapped_) {
      if (device_address(each.array, each.span) != each.on_device) return false;
    }
    return true;
  }

  // False if there is no memory.
  bool prepare(const Context& cx, const Table& table, bool zero_copy) {
    ready_ = false, zero_copy_ = zero_copy, capturing_ = cx.capturing;
    words_.size = bases_.size = mapped_.size = others_.size = 0;
    launches_.clear(), lists_.clear();
    for (const Row* row = table.first(); row < table.end(); row = row->next()) {
      if (!row->empty() && !add(cx, table, *row)) return false;
    }
    return ready_ = words_.add(table.words, table.size) && bases_.add(table.bases, table.slots);
  }

  int32_t run(Context& cx, const Table& table) {
    const Route route = Route(table.first()->route);
    CP_TRY(lists_.send(cx));
    for (const Mapped& each : mapped_) {
      if (each.on_device) CP_TRY(cx.queued(each.span, access_to(host_end(route))));
    }
    CP_TRY(launches_.run(cx, lists_, route != kDevice));
    if (!others_.size) return kOk;
    HostLists on_host;
    VariantStream packed(cx, table, host_end(route), true), dense(cx, table, host_end(route), false);
    for (const Other& each : others_) {
      const Row& row = *reinterpret_cast<const Row*>(table.words + each.word);
      CP_TRY(each.way == kByStaged ? (each.packs ? packed : dense).add(row) : run_alone(cx, table, row, on_host));
    }
    CP_TRY(dense.run());
    return packed.run();
  }

  void release() { words_.release(), bases_.release(), mapped_.release(), others_.release(), launches_.release(), lists_.release(); }

 private:
  // A host end that a kernel was to reach. It is not pinned after all if `on_device` is null.
  struct Mapped {
    const char* array;
    Span span;
    char* on_device;
  };

  // A row that is not part of the launches.
  struct Other {
    int64_t word;
    Way way;
    bool packs;
  };

  bool add(const Context& cx, const Table& table, const Row& row) {
    const Route route = Route(row.route);
    const int64_t word = reinterpret_cast<const int64_t*>(&row) - table.words;
    if (route == kWithinHost) return others_.add({word, kByKernel, false});
    const End lead = route == kDevice ? kDst : host_end(route);
    Variant variant(table, row);
    Pairing pairing;
    variant.order_by(lead);
    if (route == kDevice) variant.interleave(variant.rank());
    variant.pair(pairing);
    const bool alone = table.first()->next() == table.end();
    Way way = row.way < kByFastest ? Way(row.way) : fastest_way(cx, route, pairing, zero_copy_ && row.way == kByFastest, alone);
    if (way == kByZeroCopy) {
      EndWalk& near = pairing.ends[lead];
      if (!mapped_.add({near.base, near.span(), device_address(near.base, near.span())})) return false;
      mapped_.last().on_device ? void(near.base = mapped_.last().on_device) : void(way = kByStaged);
    }
    if (way == kByKernel || way == kByZeroCopy) return launches_.add(pairing, lead, 0, pairing.count, lists_);
    return others_.add({word, way, way == kByStaged && needs_packing(cx, route, pairing)});
  }

  static int32_t run_alone(Context& cx, const Table& table, const Row& row, HostLists& on_host) {
    Variant variant(table, row);
    Pairing pairing;
    variant.order_by(kDst);
    variant.pair(pairing);
    if (row.route == kWithinHost) return run_on_host(cx, pairing);
    if (row.route != kDevice) return run_by_calls(cx, Route(row.route), pairing, on_host);
    CP_CUDA(cudaMemsetAsync(pairing.ends[kDst].base, int(pairing.value.low & 0xff), pairing.count * pairing.ends[kDst].size(), cx.stream));
    return kOk;
  }

  List<int64_t> words_;
  List<char*> bases_;
  bool ready_, zero_copy_, capturing_;
  List<Mapped> mapped_;
  List<Other> others_;
  ElementLaunches launches_;
  DeviceLists lists_;
};

// What a handle has prepared, by a hash of the pointers and the first row. Starts as all zeros.
struct Variants {
  static constexpr int kSlotBits = 7;
  PreparedVariants slots[1 << kSlotBits];

  PreparedVariants& slot_of(const Table& table) {
    uint64_t hash = table.size;
    const auto mix = [&](int64_t word) { hash = ((hash << 7 | hash >> 57) ^ word) * 0x9e3779b97f4a7c15; };
    for (int64_t at = 0; at < table.slots; ++at) mix(int64_t(table.bases[at]));
    for (const int64_t* word = table.words; word < reinterpret_cast<const int64_t*>(table.first()->next()); ++word) mix(*word);
    return slots[hash >> (64 - kSlotBits)];
  }

  void close() {
    for (PreparedVariants& each : slots) each.release();
  }
};

CP_API int32_t run_variants(Context& cx, const Table& table, bool zero_copy) {
  if (!table.size) return kOk;
  Variants* const known = cx.variants.get<Variants>();
  PreparedVariants* const prepared = known ? &known->slot_of(table) : nullptr;
  if (!prepared || !(prepared->serves(cx, table, zero_copy) || prepared->prepare(cx, table, zero_copy))) {
    return fail(kOutOfMemory, "", "cannot allocate the descriptors of a copy");
  }
  return prepared->run(cx, table);
}

}  // namespace
}  // namespace cp
#endif
