// A growable array that needs no C++ library and throws nothing.
#ifndef COPYPLAN_LIST_H
#define COPYPLAN_LIST_H
#include "common/prelude.h"

#include <stdlib.h>

namespace cp {
inline namespace CP_SUPPORT {

// All zeros is an empty list. Items move as bytes. The owner calls `release`.
template <class Item>
struct List {
  Item* items;
  int64_t size, room;

  Item* begin() const { return items; }
  Item* end() const { return items + size; }
  Item& operator[](int64_t at) const { return items[at]; }
  Item& last() const { return items[size - 1]; }

  // Room for `count` more items at the end, which are not set. Null if there is no memory.
  Item* extend(int64_t count) {
    if (!items || size + count > room) {
      const int64_t more = max(2 * room, size + count + 16);
      void* const moved = realloc(static_cast<void*>(items), more * sizeof(Item));
      if (!moved) return nullptr;
      items = static_cast<Item*>(moved);
      room = more;
    }
    return items + (size += count) - count;
  }

  bool add(const Item* first, int64_t count) {
    Item* const place = extend(count);
    if (place && count) memcpy(static_cast<void*>(place), first, count * sizeof(Item));
    return place;
  }
  bool add(const Item& item) { return add(&item, 1); }

  bool equals(const Item* first, int64_t count) const { return size == count && (!count || !memcmp(items, first, count * sizeof(Item))); }

  void release() {
    free(items);
    *this = {};
  }
};

// A list that is released with its scope.
template <class Item>
struct LocalList : List<Item> {
  LocalList() : List<Item>{} {}
  LocalList(const LocalList&) = delete;
  ~LocalList() { this->release(); }
};

}  // namespace
}  // namespace cp
#endif
