// The kernels that a handle can launch: those of the support code in fixed slots, then the program's own.
#ifndef COPYPLAN_KERNELS_H
#define COPYPLAN_KERNELS_H
#include "common/prelude.h"

namespace cp {
inline namespace CP_SUPPORT {

enum class Family { kWords, kGather, kRows, kCompact, kTiles, kPacks, kQuads, kPlanes, kBatch, kInlineBatch, kElements, kWide };

// A kernel of some rank serves every copy of at most that many axes.
constexpr int kKernelRanks[] = {1, 2, 3, 4, 6, 8, 32};
constexpr int kRankCount = sizeof kKernelRanks / sizeof(int), kWordCount = 5;

// `word` and `rank` are 0 for a kernel that takes any.
constexpr int copy_kernel(Family family, int word, int rank) {
  int ranks_below = 0;
  while (kKernelRanks[ranks_below] < rank) ++ranks_below;
  return (int(family) * kWordCount + (word ? __builtin_ctz(word) : 0)) * kRankCount + ranks_below;
}

constexpr int kFirstOwnKernel = copy_kernel(Family::kWide, 0, 0) + 1;

// A list of these ends with one that has no name.
struct KernelName {
  int slot;
  const char* name;
};

// The kernels of one device unit. `linked` gives them by position, if nvcc linked them in.
struct KernelList {
  const KernelName* names;
  const void* (*linked)(int);
};

// Several images as one. It starts with `kBundle`, and then has a place for each kernel of the list.
constexpr char kBundle[16] = "copyplan-bundle";
struct Bundle {
  const char* start;

  const char* image(int kernel) const { return part(2 * kernel); }
  const char* symbol(int kernel) const { return part(2 * kernel + 1); }
  const char* part(int at) const { return start + reinterpret_cast<const int64_t*>(start + sizeof kBundle)[at]; }
};

}  // namespace
}  // namespace cp
#endif
