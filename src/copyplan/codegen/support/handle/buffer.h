// Memory that a handle allocates.
#ifndef COPYPLAN_BUFFER_H
#define COPYPLAN_BUFFER_H
#include "handle/driver.h"

#include <stdlib.h>

#ifndef CP_HOST_ALLOC
#define CP_HOST_ALLOC(bytes) malloc(bytes)
#define CP_HOST_FREE(address) free(address)
#endif

namespace cp {
inline namespace CP_SUPPORT {

enum class Memory { kPageable, kPinned, kDevice };

struct Buffer {
  char* data;
  int64_t size;
  Memory memory;
  bool kept;  // For a captured graph. The handle frees it, and `release` only lets go.

  void release() {
    if (data && !kept) {
      const RelaxedCapture relaxed;
      if (memory == Memory::kDevice) succeeded(cudaFree(data));
      if (memory == Memory::kPinned) succeeded(cudaFreeHost(data)), found_pinned().found = 0;
      if (memory == Memory::kPageable) CP_HOST_FREE(data);
    }
    *this = {};
  }

  // No queued work may use the old memory.
  int32_t reallocate(Memory kind, int64_t bytes) {
    release();
    const RelaxedCapture relaxed;
    void* fresh = nullptr;
    if (kind == Memory::kDevice) CP_CUDA(cudaMalloc(&fresh, bytes));
    if (kind == Memory::kPinned) CP_CUDA(cudaHostAlloc(&fresh, bytes, cudaHostAllocDefault));
    if (kind == Memory::kPageable && !(fresh = CP_HOST_ALLOC(bytes))) {
      return fail(kOutOfMemory, "", "cannot allocate %lld bytes of host memory", shown(bytes));
    }
    *this = {static_cast<char*>(fresh), bytes, kind, false};
    return kOk;
  }
};

}  // namespace
}  // namespace cp
#endif
