// The rows of a table that fill, convert or have an index array, and the routines that do them.
#ifndef COPYPLAN_VARIANT_ROW_H
#define COPYPLAN_VARIANT_ROW_H
#include "common/dtypes.h"
#include "copy/table.h"

namespace cp {
inline namespace CP_SUPPORT {

// What follows the axes of a variant's row. After it come `indexed` times a `RowIndices`, each followed by the
// entries that a step along each axis passes. The row's run counts the destination's bytes.
struct RowVariant {
  int64_t dtype[2];
  int64_t fills, value[2];  // The element's bytes, as two little-endian words.
  int64_t knot[2];          // So many of the first axes are the source's alone, and then the destination's alone.
  int64_t indexed;
};

// An end's offset is that of index 0. `alarm` is the slot of a `BadIndex`.
struct RowIndices {
  int64_t end, on_host, slot, offset, width, count, step;
  int64_t extent, stride;  // Of the indexed axis.
  int64_t entry, alarm;    // `entry` is that of the first element.
};

inline const RowVariant& variant_of(const Row& row) { return *reinterpret_cast<const RowVariant*>(row.more()); }

// Whether a row's run and axes say all that it touches.
inline bool is_affine(const Row& row) { return !row.variant || !(variant_of(row).indexed || variant_of(row).knot[kSrc]); }
inline bool is_fill(const Row& row) { return row.variant && variant_of(row).fills; }
inline int64_t run_of(const Row& row, End end) {
  return row.variant ? row.run / size_of(int(variant_of(row).dtype[kDst])) * size_of(int(variant_of(row).dtype[end])) : row.run;
}

// Does independent variants of one route, in any order and together where they can.
CP_API int32_t run_variants(Context& cx, const Table& table, bool zero_copy);
// These two are as their twins in copy/table.h, for rows of any kind.
CP_API int32_t run_any_in_turn(Context& cx, const Table& table, bool zero_copy);
CP_API int32_t run_any_where_independent(Context& cx, int site, const Table& table, bool zero_copy);

}  // namespace
}  // namespace cp
#endif
