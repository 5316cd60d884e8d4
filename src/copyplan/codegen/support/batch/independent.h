// The rows of a table with the result of their order, in batches where the call's addresses allow.
#ifndef COPYPLAN_INDEPENDENT_H
#define COPYPLAN_INDEPENDENT_H
#include "batch/batch.h"
#include "batch/conflicts.h"

namespace cp {
inline namespace CP_SUPPORT {

// A table's rows in groups. Each group is independent and has one route and kind, and follows those that it depends on.
class Schedule {
 public:
  bool is_for(const Table& table) const { return table.size && words_.equals(table.words, table.size) && bases_.equals(table.bases, table.slots); }

  // Returns false if there is no memory.
  bool make(const Table& table) {
    words_.size = bases_.size = grouped_.size = group_ends_.size = 0;
    LocalList<Place> places;
    for (const Row* row = table.first(); row < table.end(); row = row->next()) {
      if (!row->empty() && !places.add({row, places.size, 0})) return false;
    }
    sides_apart_ = false;
    if (!find_levels(table, places)) {
      for (Place& place : places) place.level = place.number;
    }
    sort_by<Place, position>(places.begin(), places.end());
    for (const Place& place : places) {
      const int64_t* const words = reinterpret_cast<const int64_t*>(place.row);
      if (!grouped_.add(words, reinterpret_cast<const int64_t*>(place.row->next()) - words)) return false;
      if ((&place == &places.last() || group(place) != group((&place)[1])) && !group_ends_.add(grouped_.size)) return false;
    }
    return bases_.add(table.bases, table.slots) && words_.add(table.words, table.size);
  }

  // `run_variants` does the groups that are not plain.
  int32_t run(Context& cx, int site, bool zero_copy, int32_t (*run_variants)(Context&, const Table&, bool) = nullptr) const {
    int64_t start = 0, batches = 0;
    for (const int64_t end : group_ends_) {
      const Table group = {grouped_.items + start, end - start, bases_.items, bases_.size};
      const bool alone = group.first()->next() == group.end();
      if (group.first()->variant) {
        CP_TRY(run_variants(cx, group, zero_copy));
      } else {
        CP_TRY(alone ? run_rows(cx, group, zero_copy) : run_batch(cx, int(kSitesEach * site + batches++ % kSitesEach), group, zero_copy));
      }
      start = end;
    }
    return kOk;
  }

  // Whether it is proved that no host end conflicts with a device end.
  bool sides_apart() const { return sides_apart_; }

  void release() { words_.release(), bases_.release(), grouped_.release(), group_ends_.release(); }

 private:
  static constexpr int kSitesEach = 8;

  // A row's level is one more than the highest of the earlier rows that it conflicts with.
  struct Place {
    const Row* row;
    int64_t number, level;
  };
  static int64_t group(const Place& place) { return (place.level * (kWithinHost + 1) + place.row->route) * 2 + (place.row->variant > 0); }
  static int64_t position(const Place& place) { return group(place) << 30 | place.number; }
  static int64_t later(const Conflict& conflict) { return conflict.later; }

  bool find_levels(const Table& table, List<Place>& places) {
    LocalList<Footprint> footprints;
    LocalList<Conflict> conflicts;
    for (const Place& place : places) {
      if (!is_affine(*place.row)) return false;
      for (const End end : {kSrc, kDst}) {
        if (end == kSrc && is_fill(*place.row)) continue;
        if (!footprints.add(Footprint(table, *place.row, end, place.number))) return false;
      }
    }
    if (!ConflictSearch(conflicts, places.size).among(footprints.begin(), footprints.end())) return false;
    sort_by<Conflict, later>(conflicts.begin(), conflicts.end());
    sides_apart_ = true;
    for (const Conflict& each : conflicts) {
      places[each.later].level = max(places[each.later].level, places[each.earlier].level + 1);
      sides_apart_ &= !each.across;
    }
    return true;
  }

  List<int64_t> words_, grouped_, group_ends_;
  List<char*> bases_;
  bool sides_apart_;
};

// The schedules of the last few tables of each site.
struct Schedules {
  static constexpr int kKept = 8;
  struct Site {
    Schedule kept[kKept];
    int oldest;
  };
  List<Site> sites;

  // Null if there is no memory.
  const Schedule* of(int site, const Table& table) {
    while (sites.size <= site) {
      if (!sites.add(Site{})) return nullptr;
    }
    Site& own = sites[site];
    for (const Schedule& schedule : own.kept) {
      if (schedule.is_for(table)) return &schedule;
    }
    Schedule& fresh = own.kept[own.oldest];
    own.oldest = (own.oldest + 1) % kKept;
    return fresh.make(table) ? &fresh : nullptr;
  }

  void close() {
    for (Site& site : sites) {
      for (Schedule& schedule : site.kept) schedule.release();
    }
    sites.release();
  }
};

// Null if there is no memory.
inline const Schedule* schedule_of(Context& cx, int site, const Table& table) {
  Schedules* const schedules = cx.schedules.get<Schedules>();
  return schedules ? schedules->of(site, table) : nullptr;
}

CP_API int32_t run_where_independent(Context& cx, int site, const Table& table, bool zero_copy) {
  const Schedule* const schedule = schedule_of(cx, site, table);
  return schedule ? schedule->run(cx, site, zero_copy) : run_rows(cx, table, zero_copy);
}

}  // namespace
}  // namespace cp
#endif
