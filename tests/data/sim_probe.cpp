// Small programs that each do one thing right or wrong, to show that the simulator notices.
#include <stdint.h>
#include <string.h>

#define PROBE(name) extern "C" int name(char* device, char* pinned, char* pageable)
#define LAUNCH(kernel, blocks, threads, ...) launch(CP_KERNEL_ADDRESS(kernel), blocks, threads, __VA_ARGS__)

// Each of the three buffers has 256 bytes and is aligned to 16.
const cudaMemcpyKind up = cudaMemcpyHostToDevice, down = cudaMemcpyDeviceToHost;

template <class... Arguments>
static int launch(const void* kernel, dim3 blocks, dim3 threads, Arguments... arguments) {
    void* pointers[] = {&arguments...};
    return cudaLaunchKernel(kernel, blocks, threads, pointers, 0, nullptr);
}

template <class T>
static T load(const void* address) {
    CP_ACCESS(address, sizeof(T), alignof(T), false);
    return *static_cast<const T*>(address);
}

template <class T>
static void store(void* address, T value) {
    CP_ACCESS(address, sizeof(T), alignof(T), true);
    *static_cast<T*>(address) = value;
}

extern "C" __global__ void __launch_bounds__(64) number(char* out, char first, int64_t stride) {
    char own[1];
    store<char>(own, first + blockIdx.x * blockDim.x + threadIdx.x);
    store(out + (blockIdx.x * blockDim.x + threadIdx.x) * stride, load<char>(own));
}

extern "C" __global__ void word(char* out) { store<int64_t>(out, 0); }

// Reverses 64 bytes `rounds` times through a tile. `barriers` has a bit for each of the two.
extern "C" __global__ void reverse(char* data, int rounds, int barriers, int shift) {
    __shared__ __align__(16) char tile[64];
    __shared__ __align__(16) char neighbour[64];
    store<char>(neighbour + threadIdx.x, 0);
    for (int round = 0; round < rounds; ++round) {
        char* own = data + 64 * blockIdx.x + threadIdx.x;
        store(tile + threadIdx.x + shift, load<char>(own));
        if (barriers & 1) __syncthreads();
        store(own, load<char>(tile + 63 - threadIdx.x));
        if (barriers & 2) __syncthreads();
    }
}

extern "C" __global__ void leftover(char* out) {
    __shared__ __align__(16) char tile[1];
    store(out + blockIdx.x, load<char>(tile));
    store<char>(tile, 1);
}

// Each trip reads its neighbour's byte of the tile, or its own of a private array, before writing it.
extern "C" __global__ void redeclare(char* out, bool shared) {
    for (int trip = 0; trip < 2; ++trip) {
        __shared__ __align__(16) char tile[2];
        CP_FRESH(tile);
        char own[2];
        CP_FRESH(own);
        char* const at = (shared ? tile : own) + threadIdx.x;
        store(out + 4 * trip + threadIdx.x, load<char>(at));
        store<char>(at, 1);
        if (shared) __syncthreads();
        store(out + 4 * trip + 2 + threadIdx.x, load<char>(shared ? tile + 1 - threadIdx.x : at));
        if (shared) __syncthreads();
    }
}

extern "C" __global__ void diverge(bool others_return) {
    if (threadIdx.x < 3) {
        __syncthreads();
    } else if (!others_return) {
        __syncthreads();
    }
}

extern "C" const void* probe_linked_kernel(int index) { return index ? nullptr : CP_KERNEL_ADDRESS(number); }

static int copy3d(char* dst, char* src, size_t pitch, size_t ysize, cudaExtent extent) {
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = {src, pitch, 0, ysize};
    copy.dstPtr = {dst, extent.width, 0, extent.height};
    copy.extent = extent;
    copy.kind = up;
    return cudaMemcpy3DAsync(&copy, nullptr);
}

PROBE(flat) { return cudaMemcpyAsync(device, pinned, 256, up, nullptr); }
PROBE(pitched_to_the_last_byte) { return cudaMemcpy2DAsync(device, 6, pageable, 125, 6, 3, up, nullptr); }
PROBE(sliced) { return copy3d(device, pinned, 8, 4, {2, 3, 2}); }
PROBE(interleaved) { return cudaMemcpy2DAsync(device, 2, device + 1, 2, 1, 128, cudaMemcpyDefault, nullptr); }
PROBE(nothing) { return cudaMemcpyAsync(device, pinned, 0, up, nullptr) | cudaMemcpy2DAsync(device, 4, pinned, 4, 4, 0, up, nullptr); }
PROBE(numbered) { return LAUNCH(number, 4, 64, device, char(3), int64_t(1)); }
PROBE(numbered_pinned) { return LAUNCH(number, 4, 64, pinned, char(3), int64_t(1)); }
PROBE(reversed) { return LAUNCH(reverse, 4, 64, device, 3, 3, 0); }
PROBE(poisoned) { return LAUNCH(leftover, 256, 1, device); }

PROBE(private_redeclared) { return LAUNCH(redeclare, 1, 2, device, false); }
PROBE(shared_redeclared) { return LAUNCH(redeclare, 1, 2, device, true); }

PROBE(host_writes_between_rows) {
    cudaMemcpy2DAsync(device, 4, pinned, 8, 4, 2, up, nullptr);
    store<int32_t>(pinned + 4, load<int32_t>(pinned));
    return 0;
}

// The second stream waits for the first, and polling its event makes both run.
PROBE(relay) {
    cudaStream_t first, second;
    cudaEvent_t uploaded, downloaded;
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    cudaEventCreateWithFlags(&uploaded, 0), cudaEventCreateWithFlags(&downloaded, 0);
    cudaMemcpyAsync(device, pinned, 256, up, first);
    cudaEventRecord(uploaded, first);
    cudaStreamWaitEvent(second, uploaded, 0);
    cudaMemcpyAsync(pageable, device, 256, down, second);
    cudaEventRecord(downloaded, second);
    cudaMemcpyAsync(pinned, device + 1, 1, down, second);
    int polls = 1;
    while (cudaEventQuery(downloaded) == cudaErrorNotReady) ++polls;
    const bool exactly_that_far = memcmp(pageable, pinned, 256) == 0;
    cudaEventDestroy(uploaded), cudaEventDestroy(downloaded);
    cudaStreamDestroy(first), cudaStreamDestroy(second);
    return polls > 1 && exactly_that_far ? 0 : -1;
}

PROBE(only_pinned_has_a_device_pointer) {
    void* mapped = nullptr;
    const bool refused = cudaHostGetDevicePointer(&mapped, pageable, 0) && cudaGetLastError() && !cudaGetLastError();
    return refused && !cudaHostGetDevicePointer(&mapped, pinned + 9, 0) && mapped == pinned + 9 ? 0 : -1;
}

PROBE(allocate_and_keep) { return cudaMalloc((void**)pageable, 8); }
PROBE(release_kept) { return cudaFree(*(void**)pageable); }

PROBE(wrong_kind) { return cudaMemcpyAsync(device, pinned, 8, down, nullptr); }
PROBE(flat_overrun) { return cudaMemcpyAsync(device + 1, pinned, 256, up, nullptr); }
PROBE(flat_underrun) { return cudaMemcpyAsync(device, pageable - 1, 8, up, nullptr); }
PROBE(row_overrun) { return cudaMemcpy2DAsync(device, 7, pageable, 125, 7, 3, up, nullptr); }
PROBE(pitch_below_width) { return cudaMemcpy2DAsync(device, 8, pinned, 7, 8, 1, up, nullptr); }
PROBE(pitch_too_large) { return cudaMemcpy2DAsync(device, size_t(1) << 31, pinned, 8, 8, 1, up, nullptr); }
PROBE(negative_pitch) { return cudaMemcpy2DAsync(device, 8, pinned + 8, size_t(-8), 8, 2, up, nullptr); }
PROBE(negative_height) { return cudaMemcpy2DAsync(device, 8, pinned, 8, 8, size_t(-1), up, nullptr); }
PROBE(height_above_ysize) { return copy3d(device, pinned, 8, 2, {2, 3, 2}); }
PROBE(slice_overrun) { return copy3d(device, pinned, 8, 16, {2, 3, 3}); }
PROBE(overlapping_ends) { return cudaMemcpy2DAsync(device, 4, device + 1, 4, 2, 8, cudaMemcpyDefault, nullptr); }
PROBE(empty_grid) { return LAUNCH(word, 0, 1, device); }
PROBE(tall_grid) { return LAUNCH(word, dim3(1, 65536), 1, device); }
PROBE(long_grid) { return LAUNCH(word, 1u << 31, 1, device); }
PROBE(large_block) { return LAUNCH(word, 1, 1025, device); }
PROBE(above_launch_bound) { return LAUNCH(number, 1, 65, device, char(0), int64_t(1)); }
PROBE(unknown_kernel) { return launch((void*)word, 1, 1, device); }
PROBE(misaligned_word) { return LAUNCH(word, 1, 1, device + 4); }
PROBE(kernel_overrun) { return LAUNCH(number, 4, 64, device + 1, char(0), int64_t(1)); }
PROBE(kernel_touches_pageable) { return LAUNCH(word, 1, 1, pageable); }
PROBE(global_race) { return LAUNCH(number, 1, 2, device, char(0), int64_t(0)); }
PROBE(no_barrier_after_write) { return LAUNCH(reverse, 1, 64, device, 1, 2, 0); }
PROBE(no_barrier_before_reuse) { return LAUNCH(reverse, 1, 64, device, 2, 1, 0); }
PROBE(shared_overrun) { return LAUNCH(reverse, 1, 64, device, 1, 3, 1); }
PROBE(barrier_skipped) { return LAUNCH(diverge, 1, 8, true); }
PROBE(two_barriers) { return LAUNCH(diverge, 1, 8, false); }
PROBE(host_touches_device) { return load<char>(device); }
PROBE(host_overrun) { return CP_HOST_ACCESS(pinned + 1, 256, false), 0; }
PROBE(host_misaligned) { return CP_ACCESS(pinned + 1, 4, 4, false), 0; }
PROBE(read_before_download) { return cudaMemcpyAsync(pinned, device, 8, down, nullptr), load<char>(pinned + 7); }
PROBE(write_before_upload) { return cudaMemcpyAsync(device, pinned, 8, up, nullptr), store<char>(pinned, 0), 0; }
PROBE(stale_stream) { return cudaStreamSynchronize((cudaStream_t)64); }
PROBE(stale_event) { return cudaEventRecord((cudaEvent_t)64, nullptr); }
PROBE(free_of_an_argument) { return cudaFree(device); }

struct OnDevice {
    explicit OnDevice(int device) { cudaSetDevice(device); }
    ~OnDevice() { cudaSetDevice(0); }
};

PROBE(kernel_on_other_device) {
    OnDevice other(1);
    return LAUNCH(word, 1, 1, device) | cudaDeviceSynchronize();
}

PROBE(stream_of_other_device) {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    OnDevice other(1);
    void* arguments[] = {&pinned};
    return cudaLaunchKernel(CP_KERNEL_ADDRESS(word), 1, 1, arguments, 0, stream) | cudaStreamDestroy(stream);
}

PROBE(event_of_other_device) {
    cudaEvent_t event;
    cudaEventCreateWithFlags(&event, 0);
    OnDevice other(1);
    return cudaEventRecord(event, nullptr) | cudaEventDestroy(event);
}

// Digits for the type and the device of each buffer and of an allocation on device 1.
PROBE(attributes) {
    OnDevice other(1);
    char* own;
    cudaMalloc((void**)&own, 8);
    int digits = 0;
    char* const pointers[] = {device, pinned + 200, pageable, own + 7};
    for (char* pointer : pointers) {
        cudaPointerAttributes found;
        cudaPointerGetAttributes(&found, pointer);
        digits = 100 * digits + 10 * found.type + (found.type ? found.device : 0);
    }
    cudaFree(own);
    return digits;
}

PROBE(rows_of_pinned) { return cudaMemcpy2DAsync(device, 8, pinned, 128, 8, 2, up, nullptr); }

PROBE(filled) { return cudaMemsetAsync(device, 7, 3, nullptr) | cudaMemset2DAsync(device + 4, 4, 9, 2, 2, nullptr); }
PROBE(memset_overrun) { return cudaMemset2DAsync(device, 255, 0, 2, 2, nullptr); }
PROBE(memset_of_pageable) { return cudaMemsetAsync(pageable, 0, 1, nullptr); }
PROBE(memset_pitch_below_width) { return cudaMemset2DAsync(device, 3, 0, 4, 2, nullptr); }
PROBE(read_before_memset) { return cudaMemsetAsync(pinned, 0, 1, nullptr), load<char>(pinned); }

extern "C" int multiprocessors(char*, char*, char*, int device) {
    int count = 0;
    const int error = cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
    return error ? -error : count;
}

template <int size>
struct Table {
    char bytes[size];
};

extern "C" __global__ void table_last(char* out, const __grid_constant__ Table<32756> table) {
    store(out, load<char>(table.bytes + 32755));
}

// The pointer's alignment takes it past the limit.
extern "C" __global__ void table_first(Table<32756>, char*) {}

PROBE(largest_arguments) {
    Table<32756> table = {};
    table.bytes[32755] = 5;
    return LAUNCH(table_last, 1, 1, device, table);
}

PROBE(too_many_arguments) { return LAUNCH(table_first, 1, 1, Table<32756>{}, device); }

extern "C" __global__ void count_bits(char* out) {
    const int counts[] = {__popc(0x70), __clz(0), __clz(16), __ffs(0), __ffs(16)};
    for (int at = 0; at < 5; ++at) store<char>(out + at, counts[at]);
    const unsigned picked = __byte_perm(0x44332211, 0x88776655, 0x4370);
    memcpy(out + 5, &picked, 4);
}

PROBE(intrinsics) { return LAUNCH(count_bits, 1, 1, device); }

PROBE(source_freed_early) {
    void* source = CP_HOST_ALLOC(8);
    cudaMemcpyAsync(device, source, 8, up, nullptr);
    CP_HOST_FREE(source);
    return 0;
}
