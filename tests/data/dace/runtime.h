// Stands in for DaCe's runtime headers, so that the code of a small DaCe program runs in the simulator.
#pragma once
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>

#include <new>
#include <type_traits>

#define DACE_EXPORTED extern "C"
#define DACE_DFI inline
#define DACE_ALIGN(bytes) __attribute__((aligned(bytes)))
#define DACE_GPU_CHECK(call) dace::record(__state->gpu_context, (call))
#define DACE_KERNEL_LAUNCH_CHECK(error, ...) DACE_GPU_CHECK(error)
#define gpuGetErrorString cudaGetErrorString

using gpuError_t = cudaError_t;
using gpuStream_t = cudaStream_t;

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

template <class T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes) {
  return cudaMallocHost(reinterpret_cast<void**>(pointer), bytes);
}

inline int64_t int_ceil(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t Max(int64_t a, int64_t b) { return a > b ? a : b; }

namespace dace {

// The simulator must know all memory that a copy reaches.
template <class T>
T* aligned_new_array(size_t count, size_t) {
  T* array = nullptr;
  cudaMallocHost(&array, count * sizeof(T));
  return array;
}

template <class T>
void aligned_delete_array(T* array, size_t) {
  cudaFreeHost(array);
}

namespace math {
inline int64_t ipow(int64_t base, int exponent) { return exponent ? base * ipow(base, exponent - 1) : 1; }
}  // namespace math

namespace cuda {
struct Context {
  Context(int count, int) : num_streams(count) {}
  int num_streams;
  cudaStream_t streams[64], internal_streams[64];
  cudaEvent_t events[64];
  cudaError_t lasterror = cudaSuccess;
};
}  // namespace cuda

inline void record(cuda::Context* context, cudaError_t error) {
  if (error != cudaSuccess && context && context->lasterror == cudaSuccess) context->lasterror = error;
}

}  // namespace dace
