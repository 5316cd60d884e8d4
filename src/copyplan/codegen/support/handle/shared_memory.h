// Kernels with more shared memory than they may declare.
#ifndef COPYPLAN_SHARED_MEMORY_H
#define COPYPLAN_SHARED_MEMORY_H
#include "handle/context.h"

namespace cp {
inline namespace CP_SUPPORT {

inline int32_t allow_shared(Context& cx, int kernel, int bytes) {
  const cudaError_t error = cudaFuncSetAttribute(cx.kernels[kernel], cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  if (error != cudaErrorInvalidValue) return cuda_status(error, "cudaFuncSetAttribute");
  succeeded(error);
  return fail(kWrongArchitecture, "", "a kernel needs %d bytes of shared memory, which this device lacks: plan for its architecture", bytes);
}

}  // namespace
}  // namespace cp
#endif
