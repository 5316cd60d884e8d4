// Statuses, and the calling thread's last failure.
#ifndef COPYPLAN_STATUS_H
#define COPYPLAN_STATUS_H
#include "common/prelude.h"

#include <cuda_runtime_api.h>
#include <stdarg.h>
#include <stdio.h>

#define CP_TRY(...) \
  do { if (const int32_t cp_status = (__VA_ARGS__)) return cp_status; } while (0)
#define CP_CUDA(call) CP_TRY(::cp::cuda_status((call), #call))

namespace cp {
inline namespace CP_SUPPORT {

enum Status : int32_t {
  kOk,
  kOutOfBounds,
  kShapeMismatch,
  kOverlap,
  kWrongSideAccess,
  kInvalidGraph,
  kInvalidArgument,
  kCudaError,
  kOutOfMemory,
  kWrongArchitecture,
  kNotCapturable,
};

struct Failure {
  char message[1024];
  const char* pointer;
};

CP_API Failure& last_failure() {
  static thread_local Failure failure = {"", ""};
  return failure;
}

// `pointer` is the JSON pointer of the node at fault, as a literal.
CP_API int32_t fail(Status status, const char* pointer, const char* format, ...) {
  Failure& failure = last_failure();
  va_list values;
  va_start(values, format);
  vsnprintf(failure.message, sizeof failure.message, format, values);
  va_end(values);
  failure.pointer = pointer;
  return status;
}

// Takes a handled error out of CUDA's record, where the caller's next check would find it.
inline bool succeeded(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
  return error == cudaSuccess;
}

// A program that stays on the host runs all the same. The last is what the child of a process that used CUDA gets.
inline bool lacks_cuda(cudaError_t error) {
  return error == cudaErrorNoDevice || error == cudaErrorInsufficientDriver || error == cudaErrorInitializationError;
}

CP_API int32_t cuda_status(cudaError_t error, const char* call) {
  if (succeeded(error)) return kOk;
  constexpr int kLoaderTooOld = 227;  // Only CUDA's newer headers name it.
  const bool no_image = error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion ||
                        error == cudaErrorInvalidKernelImage || error == cudaErrorInvalidPtx || int(error) == kLoaderTooOld ||
                        error == cudaErrorJitCompilerNotFound || error == cudaErrorJitCompilationDisabled;
  const Status status = no_image ? kWrongArchitecture : error == cudaErrorMemoryAllocation ? kOutOfMemory : kCudaError;
  return fail(status, "", "%s%.*s failed: %s (%s)%s", no_image ? "the kernels were not built for this device: " : "",
              int(strcspn(call, "(")), call, cudaGetErrorString(error), cudaGetErrorName(error),
              error == cudaErrorInitializationError ? "; a process that was forked after its parent had used CUDA cannot use it" : "");
}

}  // namespace
}  // namespace cp
#endif
