// What DaCe 1.0 takes from CUB, and CUDA 13 lacks.
#if defined(__CUDACC__) && __CUDACC_VER_MAJOR__ >= 13
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

namespace cub {
template <class T>
using CountingInputIterator = thrust::counting_iterator<T>;
template <class T, class Function, class Iterator>
using TransformInputIterator = thrust::transform_iterator<Function, Iterator>;

inline __device__ void CTA_SYNC() { __syncthreads(); }
}  // namespace cub
#endif
