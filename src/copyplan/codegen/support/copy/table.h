// Many copies as data, and the routines that do them.
#ifndef COPYPLAN_TABLE_H
#define COPYPLAN_TABLE_H
#include "copy/routines.h"
#include "handle/list.h"

namespace cp {
inline namespace CP_SUPPORT {

// How a row is done by itself: the values of `Method`, then the cost model's choice.
enum Way { kByMemcpy, kByKernel, kByTiles, kByZeroCopy, kByStaged, kByFastest, kByFastestWithoutZeroCopy };

// One copy of a table, as 9 words and then 3 for each axis:
//   route, way, variant, source slot and offset, destination slot and offset, run, rank,
//   extent, source stride, destination stride, ...
// Offsets, run and strides count bytes. Axes may come in any order. `variant` is 0 for a plain copy, and else
// the number of further words, which variants/row.h describes.
struct Row {
  int64_t route, way, variant;
  struct {
    int64_t slot, offset;
  } ends[2];
  int64_t run, rank;

  const Axis* axes() const { return reinterpret_cast<const Axis*>(this + 1); }
  const int64_t* more() const { return reinterpret_cast<const int64_t*>(axes() + rank); }
  const Row* next() const { return reinterpret_cast<const Row*>(more() + variant); }

  // A run or an extent below 1 makes it so. Its other words then mean nothing, but for `rank` and `variant`.
  bool empty() const {
    bool none = run < 1;
    for (int at = 0; at < rank; ++at) none |= axes()[at].extent < 1;
    return none;
  }
};

// `size` words of rows, and the `slots` pointers that their offsets count from.
struct Table {
  const int64_t* words;
  int64_t size;
  char* const* bases;
  int64_t slots;

  const Row* first() const { return reinterpret_cast<const Row*>(words); }
  const Row* end() const { return reinterpret_cast<const Row*>(words + size); }

  // Of a row that is not empty.
  Copy copy(const Row& row) const {
    const auto address = [&](End end) { return reinterpret_cast<char*>(int64_t(bases[row.ends[end].slot]) + row.ends[end].offset); };
    Copy described(address(kSrc), address(kDst), row.run);
    for (int at = 0; at < row.rank; ++at) described.add(row.axes()[at]);
    described.order_by(kDst);
    return described;
  }
};

// The words that the last execution of each batch computed, and the values that decided them. Starts as all zeros.
struct KeptWords {
  struct Site {
    List<int64_t> values, words;
    const void* whole_of;  // The identity of the table, if these are all of its words.
  };
  List<Site> sites;

  // Null if there is no memory.
  Site* of(int site) {
    while (sites.size <= site) {
      if (!sites.add(Site{})) return nullptr;
    }
    return &sites[site];
  }

  void close() {
    for (Site& site : sites) site.values.release(), site.words.release();
    sites.release();
  }
};

// The words of a table whose rows are computed at the call.
class GrowingTable {
 public:
  GrowingTable() = default;
  // For a batch, whose words depend on `values` alone. While those stay the same, it starts `whole`.
  // Tables may share a site, but not an identity.
  GrowingTable(Context& cx, int site, const void* identity, std::initializer_list<int64_t> values) : identity_(identity) {
    KeptWords* const all = cx.kept_words.get<KeptWords>();
    if (!(kept_ = all ? all->of(site) : nullptr)) return;
    words_ = kept_->words;
    if ((whole_ = kept_->whole_of == identity && kept_->values.equals(values.begin(), values.size()))) return;
    words_.size = kept_->values.size = 0;
    partial_ = !kept_->values.add(values.begin(), values.size());
  }
  GrowingTable(const GrowingTable&) = delete;
  ~GrowingTable() {
    if (kept_) kept_->words = words_, kept_->whole_of = whole_ && !partial_ ? identity_ : nullptr;
    else words_.release();
  }

  bool whole() const { return whole_; }

  // Adds whole rows.
  int32_t add(const int64_t* words, int64_t size) {
    return words_.add(words, size) ? kOk : fail(kOutOfMemory, "", "cannot allocate a table of copies");
  }
  int32_t add(std::initializer_list<int64_t> words) { return add(words.begin(), words.size()); }

  // A loop runs what it has added by then, so that any number of trips takes bounded memory.
  bool full() const { return words_.size >= 1 << 20; }
  void clear() { words_.size = 0, partial_ = true; }
  // Says that every row has been added.
  void finish() { whole_ = true; }
  Table over(char* const* bases, int64_t slots) const { return {words_.items, words_.size, bases, slots}; }

 private:
  List<int64_t> words_ = {};
  const void* identity_ = nullptr;
  KeptWords::Site* kept_ = nullptr;
  bool whole_ = false, partial_ = false;
};

// Does the rows in order, each in its own way.
CP_API int32_t run_in_turn(Context& cx, const Table& table);
// Does rows that are independent and share a route, in any order and together where that is faster.
// The handle keeps what it prepared for the last few tables of each `site`, a small number from 0.
// Without `zero_copy`, no kernel touches host memory.
CP_API int32_t run_batch(Context& cx, int site, const Table& table, bool zero_copy);
// Gives the bytes of `run_in_turn`, and batches the rows that are independent at these addresses.
// Its batches take the sites from `8 * site` to `8 * site + 7`.
CP_API int32_t run_where_independent(Context& cx, int site, const Table& table, bool zero_copy);

}  // namespace
}  // namespace cp
#endif
