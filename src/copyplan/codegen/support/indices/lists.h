// Bringing index arrays to the side that uses them.
#ifndef COPYPLAN_INDEX_LISTS_H
#define COPYPLAN_INDEX_LISTS_H
#include "common/element_walk.h"
#include "copy/transfer.h"
#include "indices/entries.h"
#include "staging/stream.h"

namespace cp {
inline namespace CP_SUPPORT {

inline bool same_entries(const Entries& a, const Entries& b) { return a.first == b.first && a.width == b.width && a.count == b.count && a.step == b.step; }

// Queues a copy of `entries` across the bus, to `packed`, and gives them as they lie there.
inline int32_t move_entries(Context& cx, Route route, Entries& entries, char* packed) {
  const int64_t count = entries.step ? entries.count : 1, last = entries.step < 0 ? count - 1 : 0;
  const Copy copy(entries.first + last * entries.step, packed, entries.width, {{count, {magnitude(entries.step), entries.width}}});
  entries.first = packed + last * entries.width;
  entries.step = ((entries.step > 0) - (entries.step < 0)) * entries.width;
  return run_memcpy(cx, route, copy);
}

// Index arrays that the host can read, for as long as this lives.
class HostLists {
 public:
  ~HostLists() {
    for (Fetched& each : fetched_) each.buffer.release();
  }

  // Waits for the work that may write them, and fetches those on the device.
  int32_t reach(Context& cx, Entries& entries, bool on_host) {
    if (on_host) return cx.before_host(entries.covered(), kRead);
    for (int64_t at = max(fetched_.size - kRemembered, 0); at < fetched_.size; ++at) {
      if (!same_entries(fetched_[at].on_device, entries)) continue;
      entries.first = fetched_[at].on_host.first, entries.step = fetched_[at].on_host.step;
      return kOk;
    }
    CP_TRY(cx.host_work());
    if (!fetched_.add({entries, entries, {}})) return fail(kOutOfMemory, "", "cannot allocate a list of index arrays");
    Fetched& fresh = fetched_.last();
    CP_TRY(fresh.buffer.reallocate(Memory::kPageable, entries.count * entries.width));
    const int32_t status = move_entries(cx, kPageableDownload, fresh.on_host, fresh.buffer.data);
    CP_TRY(cx.wait());
    entries = fresh.on_host;
    return status;
  }

 private:
  static constexpr int64_t kRemembered = 8;
  struct Fetched {
    Entries on_device, on_host;
    Buffer buffer;
  };
  LocalList<Fetched> fetched_;
};

// The index arrays of some launches. Starts as all zeros.
class DeviceLists {
 public:
  void clear() { lists_.size = 0; }
  void release() { lists_.release(); }

  // The number of the list, or -1 if there is no memory.
  int64_t number_of(const Entries& entries, bool on_host) {
    for (int64_t at = max(lists_.size - kRemembered, 0); at < lists_.size; ++at) {
      if (same_entries(lists_[at].entries, entries) && lists_[at].on_host == on_host) return at;
    }
    return lists_.add({entries, on_host, {int64_t(entries.first), entries.step, entries.width}}) ? lists_.size - 1 : -1;
  }

  // Sends those in host memory on their way: a few entries with each launch, and the rest by way of scratch.
  // Recorded work must read them at each replay, so it takes none along.
  int32_t send(Context& cx) {
    int64_t bytes = 0;
    carried_ = 0;
    for (Held& held : lists_) {
      if (!held.on_host) continue;
      if (cx.capturing) CP_TRY(cx.require_pinned(held.entries.covered()));
      held.found.width = held.entries.width;
      if (!cx.capturing && carried_ + held.entries.count <= kInlineEntries) CP_TRY(carry(cx, held));
      if (held.found.width) bytes += room_for(held.entries);
    }
    if (!bytes) return kOk;
    Scratch* const scratch = cx.scratch.get<Scratch>();
    if (!scratch) return fail(kOutOfMemory, "", "cannot allocate scratch for index arrays");
    if (scratch->indices.size < bytes) CP_TRY(cx.reallocate(scratch->indices, Memory::kDevice, power_of_two_at_most(2 * bytes - 1)));
    CP_TRY(cx.use(scratch->indices));
    char* next = scratch->indices.data;
    for (Held& held : lists_) {
      if (!held.on_host || !held.found.width) continue;
      Entries moved = held.entries;
      CP_TRY(move_entries(cx, kPageableUpload, moved, next));
      held.found = {int64_t(moved.first), moved.step, moved.width};
      next += room_for(moved);
    }
    return kOk;
  }

  // These two are for after `send`.
  const IndexList& operator[](int64_t number) const { return lists_[number].found; }
  void put_entries(ElementBatch& batch) const { memcpy(batch.entries, entries_, carried_ * sizeof *entries_); }

 private:
  static constexpr int64_t kRemembered = 8;
  struct Held {
    Entries entries;
    bool on_host;
    IndexList found;
  };

  static int64_t room_for(const Entries& entries) { return divide_up(entries.count * entries.width, kWidestWord) * kWidestWord; }

  int32_t carry(Context& cx, Held& held) {
    CP_TRY(cx.before_host(held.entries.covered(), kRead));
    for (int64_t at = 0; at < held.entries.count; ++at) {
      const int64_t index = held.entries[at];
      if ((entries_[carried_ + at] = int32_t(index)) != index) return kOk;
    }
    held.found = {carried_, 1, 0};
    carried_ += held.entries.count;
    return kOk;
  }

  List<Held> lists_;
  int64_t carried_;
  int32_t entries_[kInlineEntries];
};

}  // namespace
}  // namespace cp
#endif
