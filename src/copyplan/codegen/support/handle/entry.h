// A generated entry point, and the checks that its calls share.
#ifndef COPYPLAN_ENTRY_H
#define COPYPLAN_ENTRY_H
#include "handle/apart.h"
#include "handle/call.h"

namespace cp {
inline namespace CP_SUPPORT {

// An array's address, as it lies among a call's words.
typedef char* __attribute__((may_alias)) Address;
#define CP_ADDRESS(word) reinterpret_cast<const ::cp::Address&>(word)

// An array that a call passes. A list of them ends with one that has no name.
struct Argument {
  const char *name, *pointer;
  Span reach;  // From its address, if no symbol decides it.
  Sharing sharing = kMayShare;
  int alignment = 1;  // That the optimised version relies on.
};

struct Entry {
  int number, word_count;
  const Argument* arguments;
  const DeviceArray* on_device;
  // Checks what depends on the words alone. It completes `spans`, which has one for each argument.
  int32_t (*check)(const int64_t* words, Span* spans, int& pairs_reached);
  // Checks the first `count` rows of a table of views that must be apart. `check` counts those that it has come past.
  int32_t (*check_pairs)(const int64_t* words, const Span* spans, int count);
  // Checks what can change behind the same addresses. May be null.
  int32_t (*check_memory)(const int64_t* words);
  int32_t (*steps)(Context& cx, const int64_t* words, bool arguments_apart);
};

// The words of the last few calls of each entry point that passed `Entry::check`. Starts as all zeros.
class CheckedCalls {
 public:
  int32_t check(const Entry& entry, const int64_t* words, Apart& apart) {
    if (const int64_t missing = entry.number + 1 - by_entry_.size; missing > 0) {
      Recent* const added = by_entry_.extend(missing);
      if (!added) return no_memory();
      memset(static_cast<void*>(added), 0, missing * sizeof(Recent));
    }
    Recent& recent = by_entry_[entry.number];
    for (const Passed& call : recent.calls) {
      if (call.words.items && call.words.equals(words, entry.word_count)) return apart = call.apart, kOk;
    }
    CP_TRY(derive(entry, words, apart));
    Passed& oldest = recent.calls[recent.next++ % kKept];
    oldest.words.size = 0;
    oldest.apart = apart;
    if (!oldest.words.add(words, entry.word_count)) oldest.words.release();
    return kOk;
  }

  void close() {
    for (Recent& recent : by_entry_) {
      for (Passed& call : recent.calls) call.words.release();
    }
    by_entry_.release();
    spans_.release();
    sorted_.release();
  }

  static int32_t no_memory() { return fail(kOutOfMemory, "", "cannot allocate the records of the checks"); }

 private:
  static constexpr unsigned kKept = 4;  // Callers often take turns among a few sets of buffers.
  struct Passed {
    List<int64_t> words;
    Apart apart;
  };
  struct Recent {
    Passed calls[kKept];
    unsigned next;
  };

  int32_t derive(const Entry& entry, const int64_t* words, Apart& apart) {
    spans_.size = sorted_.size = 0;
    if (!spans_.extend(entry.word_count) || !sorted_.extend(entry.word_count)) return no_memory();
    for (int at = 0; entry.arguments[at].name; ++at) {
      const Argument& argument = entry.arguments[at];
      Span& span = spans_[at] = {0, 0};
      if (argument.reach.empty()) continue;
      if (!words[at]) return fail(kInvalidArgument, argument.pointer, "array `%s` is null", argument.name);
      if (__builtin_add_overflow(words[at], argument.reach.low, &span.low) || __builtin_add_overflow(words[at], argument.reach.high, &span.high)) {
        return fail_overflow(argument.pointer);
      }
    }
    int pairs = 0;
    int32_t status = entry.check(words, spans_.items, pairs);
    if (status == kOk && overflowed()) status = fail_overflow("");
    overflowed() = false;
    // These come before the check that failed, if one did, and the first fault is the one to report.
    if (pairs) CP_TRY(entry.check_pairs(words, spans_.items, pairs));
    CP_TRY(status);
    int count = 0;
    bool aligned = true;
    for (; entry.arguments[count].name; ++count) {
      const Argument& argument = entry.arguments[count];
      sorted_[count] = {spans_[count], argument.sharing, false};
      aligned &= !(words[count] & (argument.alignment - 1));
    }
    for (const DeviceArray* array = entry.on_device; array->name; ++array) sorted_[array->word].on_device = true;
    apart = find_apart(sorted_.items, count);
    apart.arguments &= aligned;
    return kOk;
  }

  List<Recent> by_entry_;
  List<Span> spans_;
  List<ArgumentSpan> sorted_;
};

CP_API int32_t call_entry(void* handle, const Entry& entry, const int64_t* words, void* stream) {
  if (entry.word_count && !words) return fail(kInvalidArgument, "", "the array of arguments is null");
  Apart apart = {};
  const auto check = [&]() -> int32_t {
    CheckedCalls* const checked = static_cast<Context*>(handle)->checked_calls.get<CheckedCalls>();
    if (!checked) return CheckedCalls::no_memory();
    CP_TRY(checked->check(entry, words, apart));
    return entry.check_memory ? entry.check_memory(words) : kOk;
  };
  const auto steps = [&](Context& cx) {
    cx.records_pageable = true;
    cx.sides_meet = !apart.sides;
    return entry.steps(cx, words, apart.arguments);
  };
  return call(handle, stream, words, entry.on_device, check, steps);
}

}  // namespace
}  // namespace cp
#endif
