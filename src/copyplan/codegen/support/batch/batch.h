// Independent copies that go together.
#ifndef COPYPLAN_BATCH_H
#define COPYPLAN_BATCH_H
#include "batch/prepared.h"

namespace cp {
inline namespace CP_SUPPORT {

// What a handle has prepared. Starts as all zeros.
struct Batches {
  static constexpr int kKept = 8;
  // The last few tables of a site, the latest first. Those that are not made yet are null.
  struct Site {
    PreparedBatch* tables[kKept];
  };
  List<Site> sites;
  int64_t resident_bytes;

  // Null if there is no memory.
  PreparedBatch* prepared(const Context& cx, int site, const Table& table, bool zero_copy) {
    while (sites.size <= site) {
      if (!sites.add(Site{})) return nullptr;
    }
    PreparedBatch** const tables = sites[site].tables;
    int at = 0;
    for (; at < kKept && tables[at]; ++at) {
      if (tables[at]->has_pointers_of(table) && tables[at]->resembles(cx, table, zero_copy)) return to_front(tables, at);
    }
    const PreparedBatch* similar = nullptr;
    for (int known = 0; known < at && !similar; ++known) {
      if (tables[known]->resembles(cx, table, zero_copy)) similar = tables[known];
    }
    if (at < kKept && !(tables[at] = static_cast<PreparedBatch*>(calloc(1, sizeof(PreparedBatch))))) return nullptr;
    PreparedBatch* const made = to_front(tables, min(at, kKept - 1));
    return made->prepare(cx, table, zero_copy, similar) ? made : nullptr;
  }

  void close() {
    for (const Site& site : sites) {
      for (PreparedBatch* const table : site.tables) {
        if (table) table->release();
        free(table);
      }
    }
    sites.release();
  }

 private:
  static PreparedBatch* to_front(PreparedBatch** tables, int at) {
    PreparedBatch* const table = tables[at];
    memmove(tables + 1, tables, at * sizeof *tables);
    return tables[0] = table;
  }
};

// Whatever cannot be had, the rows can still go one at a time.
CP_API int32_t run_batch(Context& cx, int site, const Table& table, bool zero_copy) {
  const bool may_join = table.size > 0 && table.first()->route != kWithinHost && Descriptors::available(cx);
  Batches* const batches = may_join ? cx.batches.get<Batches>() : nullptr;
  PreparedBatch* const batch = batches ? batches->prepared(cx, site, table, zero_copy) : nullptr;
  if (!batch) return run_rows(cx, table, zero_copy);
  bool stale = false;
  CP_TRY(batch->run(cx, table, batches->resident_bytes, stale));
  if (!stale) return kOk;
  return batch->prepare(cx, table, zero_copy, nullptr) ? batch->run(cx, table, batches->resident_bytes, stale) : run_rows(cx, table, zero_copy);
}

}  // namespace
}  // namespace cp
#endif
