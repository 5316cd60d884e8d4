// What generated code and the simulator library share: kernel descriptions and access hooks.
#ifndef COPYPLAN_SIM_KERNEL_H
#define COPYPLAN_SIM_KERNEL_H

#include <pthread.h>

#include "cuda_runtime_api.h"

// The text that precedes each __shared__ array in the section that holds them all.
#define CP_SIM_SHARED_GUARD "copyplan simulator: the guard bytes between two shared arrays..."

struct cp_sim_kernel {
    const char* name;
    void (*call)(void* const* arguments);
    const size_t* argument_bytes;  // Ends with 0.
    const size_t* argument_alignments;
    char* shared_begin;
    char* shared_end;
};

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

const void* cp_sim_register_kernel(const cp_sim_kernel* kernel);
void cp_sim_barrier(int line);
void cp_sim_fresh(void* storage, size_t bytes);
void cp_sim_access(const void* address, size_t bytes, size_t alignment, bool write);
void cp_sim_start_load(void* shared, const void* global, size_t bytes);
void cp_sim_await_loads();
char* cp_sim_dynamic_shared();
void* cp_sim_host_alloc(size_t bytes);
void cp_sim_host_free(void* pointer);
int cp_sim_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*), void* data);
}

#endif
