// Arithmetic that notices overflow, for the checks that run before any byte moves.
#ifndef COPYPLAN_CHECKED_H
#define COPYPLAN_CHECKED_H
#include "handle/status.h"

#include <initializer_list>

// Inlined into every check, these would double the time that a large graph takes to compile.
#define CP_NOINLINE __attribute__((noinline)) inline

#define CP_REQUIRE(test, status, pointer, ...)                        \
  do {                                                                \
    const bool cp_holds = (test);                                     \
    if (::cp::overflowed()) return ::cp::fail_overflow(pointer);      \
    if (!cp_holds) return ::cp::fail(status, pointer, __VA_ARGS__);   \
  } while (0)

namespace cp {
inline namespace CP_SUPPORT {

// Set by any `Int` operation whose result is wrong, until the next call starts.
CP_API bool& overflowed() {
  static thread_local bool flag = false;
  return flag;
}

inline int32_t fail_overflow(const char* pointer) {
  return fail(kInvalidGraph, pointer, "a size or offset overflows 64 bits with these symbol values");
}

struct Int {
  int64_t value;
  Int(int64_t value = 0) : value(value) {}
};

inline Int unless(bool overflow, int64_t result) {
  if (overflow) overflowed() = true;
  return overflow ? 0 : result;
}

CP_NOINLINE Int operator+(Int a, Int b) { const bool o = __builtin_add_overflow(a.value, b.value, &a.value); return unless(o, a.value); }
CP_NOINLINE Int operator-(Int a, Int b) { const bool o = __builtin_sub_overflow(a.value, b.value, &a.value); return unless(o, a.value); }
CP_NOINLINE Int operator*(Int a, Int b) { const bool o = __builtin_mul_overflow(a.value, b.value, &a.value); return unless(o, a.value); }
inline Int operator-(Int a) { return Int(0) - a; }
inline bool operator<(Int a, Int b) { return a.value < b.value; }
inline bool operator>=(Int a, Int b) { return a.value >= b.value; }
inline bool operator==(Int a, Int b) { return a.value == b.value; }
inline bool operator!=(Int a, Int b) { return a.value != b.value; }
inline Int trunc_mod(Int a, Int b) { return cp::trunc_mod(a.value, b.value); }
inline Int floor_mod(Int a, Int b) { return cp::floor_mod(a.value, b.value); }
inline Int floor_div(Int a, Int b) { return b == -1 ? -a : Int(cp::floor_div(a.value, b.value)); }

CP_API Int power(Int base, Int exponent) {
  Int result = unless(exponent < 0, 1);
  if (base >= -1 && base < 2) return result * cp::power(base.value, exponent.value);
  for (int64_t n = 0; n < exponent.value && !overflowed(); ++n) result = result * base;
  return result;
}

inline long long shown(Int n) { return n.value; }
inline bool representable(std::initializer_list<Int>) { return !overflowed(); }

// The values of a map parameter that a check visits.
struct Visits {
  Int start, step;
  int64_t at, count, jump;
  Visits begin() const { return *this; }
  Visits end() const { return *this; }
  bool operator!=(const Visits&) const { return at < count && !overflowed(); }
  void operator++() { at = at < count - jump ? at + jump : count; }
  Int operator*() const { return start + step * at; }
};

inline Visits every_value(Int start, Int count, Int step) { return {start, step, 0, count.value, 1}; }
inline Visits first_and_last(Int start, Int count, Int step) {
  return {start, step, 0, count.value, count.value > 1 ? count.value - 1 : 1};
}

struct Dim {
  Int extent, stride;
};
using Dims = std::initializer_list<Dim>;

// The addresses from `low` up to `high`.
struct Span {
  int64_t low, high;
  bool empty() const { return low >= high; }
};

template <class AnyDims>
Span span_over(const void* array, Int offset, int64_t itemsize, AnyDims dims) {
  for (const auto& dim : dims) {
    if (Int(dim.extent) < 1) return {0, 0};
  }
  Int low = Int(int64_t(array)) + offset, high = low + itemsize;
  for (const auto& dim : dims) {
    const Int reach = (Int(dim.extent) - 1) * dim.stride;
    (reach < 0 ? low : high) = (reach < 0 ? low : high) + reach;
  }
  return {low.value, (low + (high - low)).value};
}

CP_API Span span(const void* array, Int offset, int64_t itemsize, Dims dims) { return span_over(array, offset, itemsize, dims); }

inline bool meet(Span a, Span b) { return !a.empty() && !b.empty() && a.low < b.high && b.low < a.high; }

}  // namespace
}  // namespace cp
#endif
