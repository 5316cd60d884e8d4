// Exact overlap tests. Whether two strided views meet is a bounded linear equation in integers.
#ifndef COPYPLAN_OVERLAP_H
#define COPYPLAN_OVERLAP_H
#include "handle/checked.h"

// For a function that only fills a long table. The time to optimise it grows with the square of its length.
#ifdef __clang__
#define CP_UNOPTIMISED __attribute__((optnone, noinline))
#else
#define CP_UNOPTIMISED __attribute__((optimize("O0")))
#endif

namespace cp {
inline namespace CP_SUPPORT {

class Equation {
 public:
  // After `steps` steps the search gives up, and the equation counts as solvable.
  Equation(Int target, int64_t steps = INT64_MAX) : target_(target), steps_(steps) {}

  // Adds `coefficient * x` for an unknown x from `low` to `high`.
  void add(Int coefficient, Int low, Int high) {
    target_ = target_ - coefficient * (coefficient < 0 ? high : low);
    const Int size = coefficient < 0 ? -coefficient : coefficient, most = high - low;
    if (size == 0 || most < 1) return;
    int at = 0;
    while (at < count_ && terms_[at].size < size.value) ++at;
    if (at == count_ || terms_[at].size != size.value) {
      for (int move = count_++; move > at; --move) terms_[move] = terms_[move - 1];
      terms_[at] = {size.value, 0, 0, 0};
    }
    terms_[at].most = (most + terms_[at].most).value;
  }

  bool solvable() {
    for (int at = 0; at < count_; ++at) {
      Term& term = terms_[at];
      term.reach = (Int(term.size) * term.most + (at ? terms_[at - 1].reach : 0)).value;
      term.divisor = at ? terms_[at - 1].divisor : term.size;
      for (int64_t other = term.size; other != 0;) {
        const int64_t rest = term.divisor % other;
        term.divisor = other;
        other = rest;
      }
    }
    return !overflowed() && reaches(count_, target_.value);
  }

 private:
  // `reach` is the greatest sum, and `divisor` divides every sum, of this term and the smaller ones.
  struct Term {
    int64_t size, most, reach, divisor;
  };

  bool reaches(int terms, int64_t rest) {
    if (rest == 0 || terms == 0) return rest == 0;
    const Term& top = terms_[terms - 1];
    if (rest < 0 || rest > top.reach || rest % top.divisor != 0) return false;
    const int64_t below = terms > 1 ? terms_[terms - 2].reach : 0;
    for (int64_t x = min(top.most, rest / top.size); x >= 0 && rest - x * top.size <= below; --x) {
      if (--steps_ < 0 || reaches(terms - 1, rest - x * top.size)) return true;
    }
    return false;
  }

  Int target_;
  int64_t steps_;
  Term terms_[2 * 64 + 1];
  int count_ = 0;
};

// Whether two non-empty views share no byte.
template <class AnyDims>
bool views_apart(const void* a, Int a_offset, int64_t a_itemsize, AnyDims a_dims,
                 const void* b, Int b_offset, int64_t b_itemsize, AnyDims b_dims, int64_t steps) {
  if (!meet(span_over(a, a_offset, a_itemsize, a_dims), span_over(b, b_offset, b_itemsize, b_dims))) return true;
  Equation equation(Int(int64_t(b)) - int64_t(a) + b_offset - a_offset, steps);
  for (const auto& dim : a_dims) equation.add(dim.stride, 0, Int(dim.extent) - 1);
  for (const auto& dim : b_dims) equation.add(-Int(dim.stride), 0, Int(dim.extent) - 1);
  equation.add(1, 1 - b_itemsize, a_itemsize - 1);
  return !equation.solvable();
}

CP_API bool disjoint(const void* a, Int a_offset, int64_t a_itemsize, Dims a_dims,
                     const void* b, Int b_offset, int64_t b_itemsize, Dims b_dims, int64_t steps = INT64_MAX) {
  return views_apart(a, a_offset, a_itemsize, a_dims, b, b_offset, b_itemsize, b_dims, steps);
}

// Two views, of the arguments with these numbers, that must share no byte if `applies`. They lie within their arrays.
struct ViewPair {
  struct Dim {
    int64_t extent, stride;
  };
  struct View {
    int argument;
    int64_t offset, itemsize;
    std::initializer_list<Dim> dims;
  };
  const char *pointer, *message;
  bool applies;
  View first, second;
};

CP_API int32_t check_disjoint(const ViewPair* pairs, int count, const int64_t* words, const Span* spans) {
  const auto array = [&](const ViewPair::View& view) { return reinterpret_cast<const void*>(words[view.argument]); };
  for (const ViewPair* pair = pairs; pair < pairs + count; ++pair) {
    const ViewPair::View &a = pair->first, &b = pair->second;
    if (!pair->applies || !meet(spans[a.argument], spans[b.argument])) continue;
    CP_REQUIRE(views_apart(array(a), a.offset, a.itemsize, a.dims, array(b), b.offset, b.itemsize, b.dims, INT64_MAX), kOverlap,
               pair->pointer, "%s", pair->message);
  }
  return kOk;
}

// False only if two views certainly share no byte. They are estimates, so their overflow is no error.
CP_API bool may_meet(const void* a, Int a_offset, int64_t a_itemsize, Dims a_dims,
                     const void* b, Int b_offset, int64_t b_itemsize, Dims b_dims) {
  const bool apart = disjoint(a, a_offset, a_itemsize, a_dims, b, b_offset, b_itemsize, b_dims, 1 << 22);
  const bool certain = !overflowed();
  overflowed() = false;
  return !(apart && certain);
}

// Whether the elements of a non-empty view all have different addresses.
CP_API bool distinct(Dims dims) {
  // Of two elements with one address, take the first index that differs to differ upwards.
  for (const Dim* first = dims.begin(); first != dims.end(); ++first) {
    if (first->extent < 2) continue;
    Equation equation(0);
    equation.add(first->stride, 1, first->extent - 1);
    for (const Dim* dim = first + 1; dim != dims.end(); ++dim) equation.add(dim->stride, 1 - dim->extent, dim->extent - 1);
    if (equation.solvable()) return false;
  }
  return true;
}

}  // namespace
}  // namespace cp
#endif
