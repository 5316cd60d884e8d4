// Bad indices that were met where they are used, and how a handle reports them.
#ifndef COPYPLAN_ALARMS_H
#define COPYPLAN_ALARMS_H
#include "common/lookup.h"
#include "handle/context.h"

namespace cp {
inline namespace CP_SUPPORT {

// A node with an index array: its JSON pointer and its name in messages. It must outlive the handle.
struct IndexedNode {
  const char *pointer, *subject;
};

// Queued work and captured graphs hold the addresses of the alarms, so they never move.
struct Alarms {
  struct Alarm {
    const IndexedNode* node;
    BadIndex* bad;
  };
  static constexpr int64_t kPerPage = 256;
  List<Alarm> alarms;
  List<Buffer> pages;
  int64_t next;  // Each call asks for the same nodes in the same order.

  void close() {
    for (Buffer& page : pages) page.release();
    pages.release();
    alarms.release();
  }
};

// Where the work of `node`, on either side, notes a bad index.
CP_API int32_t alarm_for(Context& cx, const IndexedNode& node, BadIndex** bad) {
  const auto no_memory = [] { return fail(kOutOfMemory, "", "cannot allocate a list of index arrays"); };
  Alarms* const own = cx.alarms.get<Alarms>();
  if (!own) return no_memory();
  cx.uses_own_memory = true;
  const int64_t count = own->alarms.size;
  for (int64_t tried = 0; tried < count; ++tried) {
    const Alarms::Alarm& alarm = own->alarms[own->next++ % count];
    if (alarm.node == &node) return *bad = alarm.bad, kOk;
  }
  if (count == own->pages.size * Alarms::kPerPage) {
    Buffer page = {};
    CP_TRY(page.reallocate(Memory::kPinned, Alarms::kPerPage * sizeof(BadIndex)));
    if (!own->pages.add(page)) return page.release(), no_memory();
    memset(page.data, 0, page.size);
  }
  *bad = reinterpret_cast<BadIndex*>(own->pages.last().data) + count % Alarms::kPerPage;
  return own->alarms.add({&node, *bad}) ? kOk : no_memory();
}

// Fails if an alarm went off, and resets it. Before a wait, only those of the host count: the device's may
// be of an earlier call.
CP_API int32_t report_alarms(Context& cx, bool waited) {
  int32_t status = kOk;
  const Alarms* const own = static_cast<Alarms*>(cx.alarms.state);
  for (int64_t at = own ? own->alarms.size : 0; at-- > 0;) {
    const auto& [node, bad] = own->alarms[at];
    if (bad->found == BadIndex::kOnHost || (bad->found && waited)) {
      bad->found = 0;
      status = fail(kOutOfBounds, node->pointer, "%s met the index %lld, which is outside its axis, and skipped that entry",
                    node->subject, static_cast<long long>(bad->index));
    }
  }
  return status;
}

}  // namespace
}  // namespace cp
#endif
