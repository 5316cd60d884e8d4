// Makes generated device and host code plain C++. Force-include it before either unit.
#ifndef COPYPLAN_SIM_H
#define COPYPLAN_SIM_H

#include <utility>

#include "copyplan_sim_kernel.h"

#define CP_SIM_JOIN_(a, b) a##b
#define CP_SIM_JOIN(a, b) CP_SIM_JOIN_(a, b)
#if __has_attribute(no_reorder)
#define CP_SIM_IN_SHARED __attribute__((section("cp_sim_shared"), used, no_reorder))
#else
#define CP_SIM_IN_SHARED __attribute__((section("cp_sim_shared"), used))
#endif

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...)
#define __grid_constant__
#define __syncthreads() cp_sim_barrier(__LINE__)
// One block runs at a time, so a static array serves. The guards give the simulator its bounds.
#define __shared__                                                                                       \
    static CP_SIM_IN_SHARED __align__(1) char CP_SIM_JOIN(cp_sim_guard, __COUNTER__)[] = CP_SIM_SHARED_GUARD; \
    static CP_SIM_IN_SHARED

#define CP_ACCESS(address, bytes, alignment, write) cp_sim_access(address, bytes, alignment, write)
#define CP_HOST_ACCESS(address, bytes, write) cp_sim_access(address, bytes, 1, write)
#define CP_FRESH(storage) cp_sim_fresh(storage, sizeof storage)
#define CP_START_LOAD(shared, global, bytes) cp_sim_start_load(shared, global, bytes)
#define CP_AWAIT_LOADS() cp_sim_await_loads()
#define CP_DYNAMIC_SHARED() cp_sim_dynamic_shared()
#define CP_HOST_ALLOC(bytes) cp_sim_host_alloc(bytes)
#define CP_HOST_FREE(pointer) cp_sim_host_free(pointer)
#define CP_KERNEL_ADDRESS(kernel) cp_sim::Kernel<&kernel>::address(#kernel)
#define pthread_create cp_sim_pthread_create

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned)((unsigned long long)a * b >> 32); }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned long long)((unsigned __int128)a * b >> 64);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (unsigned)(((unsigned long long)high << 32 | low) >> (shift & 31));
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned result = 0;
    for (int at = 0; at < 4; ++at) {
        const unsigned byte = selectors >> 4 * at & 7;
        result |= ((byte < 4 ? low : high) >> byte % 4 * 8 & 0xFF) << 8 * at;
    }
    return result;
}

// The linker defines these around the section, which this guard keeps from being absent.
extern "C" __attribute__((visibility("hidden"))) char __start_cp_sim_shared[], __stop_cp_sim_shared[];
static CP_SIM_IN_SHARED char cp_sim_first_guard[] = CP_SIM_SHARED_GUARD;

namespace cp_sim {

template <auto kernel>
struct Kernel;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Kernel<kernel> {
    template <size_t... at>
    static void unpack(void* const* arguments, std::index_sequence<at...>) {
        kernel(*static_cast<Parameters*>(arguments[at])...);
    }

    // Calls the kernel with arguments given as cudaLaunchKernel gives them.
    static void call(void* const* arguments) { unpack(arguments, std::index_sequence_for<Parameters...>()); }

    static const void* address(const char* name) {
        const size_t bytes[] = {sizeof(Parameters)..., 0}, alignments[] = {alignof(Parameters)..., 0};
        const cp_sim_kernel description = {name, call, bytes, alignments, __start_cp_sim_shared, __stop_cp_sim_shared};
        return cp_sim_register_kernel(&description);
    }
};

}  // namespace cp_sim
#endif
