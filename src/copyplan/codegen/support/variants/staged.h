// Variants whose elements cross the bus as one stream, in the narrower of their two dtypes.
//
// Each is two variants: host array to stream, and stream to device array (or the reverse).
#ifndef COPYPLAN_VARIANT_STAGED_H
#define COPYPLAN_VARIANT_STAGED_H
#include "staging/staging.h"
#include "variants/by_calls.h"
#include "variants/launches.h"

namespace cp {
inline namespace CP_SUPPORT {

// Recorded work cannot convert on the host.
inline bool converts_on_host(const Context& cx, const Pairing& pairing, End host) {
  return !cx.capturing && pairing.ends[host].size() > pairing.ends[other(host)].size();
}

// Whether host threads have work. `pairing` is in the order of the host end.
inline bool needs_packing(const Context& cx, Route route, const Pairing& pairing) {
  return !is_pinned(route) || !pairing.ends[host_end(route)].dense() || converts_on_host(cx, pairing, host_end(route));
}

class VariantStream : Stream {
 public:
  // Every member `packs`, or none does.
  VariantStream(Context& cx, const Table& table, End host, bool packs) : Stream(host), cx_(cx), table_(table), packs_(packs) {
    own_blocks = [](const Stream& self, int64_t position, int64_t size, char* buffer) {
      static_cast<const VariantStream&>(self).exchange_block(position, size, buffer);
    };
  }
  ~VariantStream() { launches_.release(), on_device_.release(); }

  int32_t add(const Row& row) {
    Variant whole(table_, row);
    whole.order_by(host);
    // The half that writes could not know which elements the other has skipped.
    Side source = whole.side(kSrc);
    CP_TRY(reach_indices(cx_, on_host_, source));
    if (source.indexed() && !source.entries.all_fit()) return by_calls(row);
    if (host == kSrc) whole.side(kSrc) = source;
    if (host == kDst) CP_TRY(reach_indices(cx_, on_host_, whole.side(kDst)));
    const Side& far = whole.side(other(host));
    Member* const member = members_.extend(1);
    if (!member || (far.indexed() && on_device_.number_of(far.entries, far.entries_on_host) < 0)) return no_memory();

    whole.pair(member->host_half);
    const EndWalk& near = member->host_half.ends[host];
    const int dtype = converts_on_host(cx_, member->host_half, host) ? far.dtype : near.dtype;
    const int64_t count = member->host_half.count, position = divide_up(total, kCacheLine) * kCacheLine;
    if (cx_.capturing) CP_TRY(cx_.require_pinned(near.span()));
    member->row = &row, member->element = size_of(dtype);
    total = position + count * member->element;
    work += count * near.size() + (near.contiguous() ? count / near.axes[0].extent : count) * kCacheLine;
    if (!parts_.add({near.base, position, total - position, 0, 0, nullptr, near.span()})) return no_memory();

    Variant half = whole;
    half.stream_for(other(host), dtype);
    half.pair(member->host_half);
    // The kernel walks the destination in order, within groups of elements that no box divides.
    const auto group = [&](int axes) {
      const int64_t bytes = whole.count(axes) * member->element;
      return bytes * (kWidestWord / min(bytes & -bytes, kWidestWord));
    };
    int inner = whole.rank();
    while (inner > 0 && group(inner) > min(cx_.options[kDeviceScratch], kLargestGroup)) --inner;
    member->group = group(inner);
    whole.stream_for(host, dtype);
    whole.order_by(kDst, inner);
    whole.interleave(inner);
    whole.pair(member->device_half);
    return members_.size < kMostMembers ? kOk : run();
  }

  // Does the members so far, and starts anew.
  int32_t run() {
    parts = parts_.items, part_count = parts_.size;
    if (members_.size && reserve(cx_, packs_, true)) {
      CP_TRY(cross());
    } else {
      for (const Member& member : members_) CP_TRY(by_calls(*member.row));
    }
    members_.size = parts_.size = total = work = 0;
    on_device_.clear();
    return kOk;
  }

 private:
  static constexpr int64_t kMostMembers = 256, kLargestGroup = 8 << 20;

  struct Member {
    const Row* row;
    int64_t element, group;  // In bytes of the stream.
    Pairing host_half, device_half;
  };

  // The device end, for `Transfers`.
  struct Boxes {
    VariantStream& stream;

    bool boxed() const { return true; }
    char* place() const { return stream.scratch->box.data; }
    int64_t size_at(int64_t position) const { return stream.box_end(position) - position; }
    int32_t reorder(Context&, int64_t position) const { return stream.launch_box(position); }
  };

  static int32_t no_memory() { return fail(kOutOfMemory, "", "cannot allocate a list of copies"); }

  int32_t by_calls(const Row& row) {
    Variant variant(table_, row);
    Pairing pairing;
    variant.order_by(kDst);
    variant.pair(pairing);
    return run_by_calls(cx_, Route(row.route), pairing, on_host_);
  }

  int32_t cross() {
    CP_TRY(on_device_.send(cx_));
    Transfers transfers(cx_, static_cast<const Stream&>(*this), Boxes{*this});
    if (packs_) return host == kSrc ? upload(cx_, *this, transfers, SharedUpload(cx_)) : download(cx_, *this, transfers);
    for (const Part& part : parts_) {
      CP_TRY(cx_.queued(part.span, access_to(host)));
      CP_TRY(transfers.skip_to(part.position));
      CP_TRY(transfers.cross(part.base, part.size));
    }
    return kOk;
  }

  int64_t member_at(int64_t position) const { return last_at_most(parts_.size, position, [&](int64_t at) { return parts_[at].position; }); }

  // Visits each member that has bytes from `low` up to `high`, with those elements and its start in the stream.
  template <class Visit>
  bool each_member(int64_t low, int64_t high, Visit visit) const {
    for (int64_t at = member_at(low); at < parts_.size && parts_[at].position < high; ++at) {
      const Part& part = parts_[at];
      const int64_t first = max(low - part.position, 0), stop = min(high - part.position, part.size), element = members_[at].element;
      if (first < stop && !visit(members_[at], first / element, stop / element, part.position)) return false;
    }
    return true;
  }

  int64_t box_end(int64_t start) const {
    const int64_t end = start + box_room;
    if (end >= total) return total;
    const int64_t at = member_at(end), within = end - parts_[at].position;
    return within >= parts_[at].size ? end : end - within % members_[at].group;
  }

  int32_t launch_box(int64_t start) {
    launches_.clear();
    const bool described = each_member(start, box_end(start), [&](Member& member, int64_t low, int64_t high, int64_t position) {
      char*& base = member.device_half.ends[host].base;
      char* const in_stream = base;
      base = reinterpret_cast<char*>(int64_t(in_stream) + int64_t(scratch->box.data) + position - start);
      const bool added = launches_.add(member.device_half, kDst, low, high, on_device_);
      base = in_stream;
      return added;
    });
    return described ? launches_.run(cx_, on_device_, false) : no_memory();
  }

  void exchange(int64_t start, int64_t size, char* buffer, bool streams) const {
    each_member(start, start + size, [&](const Member& member, int64_t low, int64_t high, int64_t position) {
      int64_t origins[2] = {0, 0};
      origins[other(host)] = int64_t(buffer) + position - start;
      return move_on_host(member.host_half, low, high, origins, streams), true;
    });
  }

  void exchange_block(int64_t start, int64_t size, char* buffer) const {
    const Member& first = members_[member_at(start)];
    const EndWalk& near = first.host_half.ends[host];
    if (streaming && host == kSrc && !(near.contiguous() && suits_streaming(buffer, near.axes[0].extent * first.element))) {
      alignas(kCacheLine) char gathered[kLargestBlock];
      exchange(start, size, gathered, false);
      CP_HOST_ACCESS(buffer, size, true);
      stream_bytes(buffer, gathered, size);
    } else {
      exchange(start, size, buffer, streaming);
    }
    finish_streaming();
  }

  Context& cx_;
  const Table& table_;
  const bool packs_;
  LocalList<Member> members_;
  LocalList<Part> parts_;  // One for each member.
  HostLists on_host_;
  DeviceLists on_device_ = {};
  ElementLaunches launches_ = {};
};

}  // namespace
}  // namespace cp
#endif
