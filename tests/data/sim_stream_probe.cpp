// Probes of several streams and of capture. This text follows sim_probe.cpp.

#define STREAM_PROBE(name) extern "C" int name(char* device, char* pinned, char* pageable, cudaStream_t stream, int choice)

struct Event {
    cudaEvent_t handle;

    Event() { cudaEventCreateWithFlags(&handle, cudaEventDisableTiming); }
    ~Event() { cudaEventDestroy(handle); }
    operator cudaEvent_t() const { return handle; }
};

struct Side {
    cudaStream_t handle;

    explicit Side(unsigned flags = cudaStreamNonBlocking) { cudaStreamCreateWithFlags(&handle, flags); }
    ~Side() { cudaStreamDestroy(handle); }
    operator cudaStream_t() const { return handle; }
};

static int follow(cudaStream_t later, cudaStream_t earlier) {
    Event event;
    return cudaEventRecord(event, earlier) | cudaStreamWaitEvent(later, event, 0);
}

// Writes `first`, `first` + 1, ... to 64 bytes.
static int number_on(cudaStream_t stream, char* out, char first, int64_t stride = 1) {
    void* arguments[] = {&out, &first, &stride};
    return cudaLaunchKernel(CP_KERNEL_ADDRESS(number), 1, 64, arguments, 0, stream);
}

static int reverse_on(cudaStream_t stream, char* data) {
    int rounds = 1, barriers = 3, shift = 0;
    void* arguments[] = {&data, &rounds, &barriers, &shift};
    return cudaLaunchKernel(CP_KERNEL_ADDRESS(reverse), 1, 64, arguments, 0, stream);
}

// Two streams that outlive a capture, as a program's do.
static cudaStream_t kept_stream(int number) {
    static cudaStream_t kept[2];
    if (!kept[number]) cudaStreamCreateWithFlags(&kept[number], cudaStreamNonBlocking);
    return kept[number];
}

// Reverses each 64 bytes of `pinned`, with uploads, kernels and downloads on three streams and two
// device buffers. `choice` names a dependence to leave out.
STREAM_PROBE(pipeline) {
    const cudaStream_t uploads = kept_stream(0), downloads = kept_stream(1);
    Event emptied[2];
    follow(uploads, stream), follow(downloads, stream);
    for (int trip = 0; trip < 4; ++trip) {
        char* const buffer = device + trip % 2 * 64;
        if (choice != 1) cudaStreamWaitEvent(uploads, emptied[trip % 2], 0);
        cudaMemcpyAsync(buffer, pinned + 64 * trip, 64, up, uploads);
        if (choice != 2) follow(stream, uploads);
        reverse_on(stream, buffer);
        if (choice != 3) follow(downloads, stream);
        cudaMemcpyAsync(pinned + 64 * trip, buffer, 64, down, downloads);
        cudaEventRecord(emptied[trip % 2], downloads);
    }
    follow(stream, uploads);
    return choice == 4 ? 0 : follow(stream, downloads);
}

// Two streams write every second byte, the later one from `choice` on, and both read `pinned`.
STREAM_PROBE(interleaving) {
    Side side;
    number_on(side, device, 0, 2);
    cudaMemcpyAsync(device + 200, pinned, 8, up, side);
    cudaMemset2DAsync(device + choice, 2, 99, 1, 32, stream);
    cudaMemcpyAsync(device + 208, pinned, 8, up, stream);
    return cudaStreamSynchronize(side);
}

STREAM_PROBE(ordered_by_the_host) {
    Side side;
    cudaMemsetAsync(device + 1, 3, 1, stream);
    cudaMemsetAsync(device, 1, 1, side);
    int polls = 1;
    while (cudaStreamQuery(side) == cudaErrorNotReady) ++polls;
    cudaMemsetAsync(device, 2, 1, stream);
    return polls == 2 && device[0] == 1 && device[1] == 0 ? 0 : -1;
}

STREAM_PROBE(beside_the_legacy_stream) {
    Side side(choice);
    cudaMemsetAsync(device, 1, 3, nullptr);
    cudaMemsetAsync(device, 2, 2, side);
    cudaMemsetAsync(device, 3, 1, nullptr);
    return cudaDeviceSynchronize();
}

// The kernels hand out tickets behind the simulator's back, which shows the order in which they ran.
extern "C" __global__ void take_ticket(char* tickets, int own) { tickets[own] = ++tickets[4]; }

PROBE(tickets) {
    Side sides[4];
    for (int own = 0; own < 4; ++own) {
        void* arguments[] = {&device, &own};
        cudaLaunchKernel(CP_KERNEL_ADDRESS(take_ticket), 1, 1, arguments, 0, sides[own]);
    }
    return cudaDeviceSynchronize();
}

STREAM_PROBE(number_from) { return number_on(stream, device, choice); }

static int exchange(int mode) {
    cudaStreamCaptureMode swapped = cudaStreamCaptureMode(mode);
    cudaThreadExchangeStreamCaptureMode(&swapped);
    return swapped;
}

// Allocates with `choice` as the thread's mode.
STREAM_PROBE(allocate_in_mode) {
    const int before = exchange(choice);
    void* memory = nullptr;
    const int error = cudaMalloc(&memory, 8);
    if (!error) cudaFree(memory);
    exchange(before);
    return error;
}

// Calls that only the strict modes forbid. They are refused before their arguments are looked at.
STREAM_PROBE(free_device) { return cudaFree(nullptr); }
STREAM_PROBE(free_pinned) { return cudaFreeHost(nullptr); }
STREAM_PROBE(allocate_pinned) { return cudaHostAlloc((void**)pageable, 0, 0); }
STREAM_PROBE(register_range) { return cudaHostRegister(pageable, 8, 0) | cudaHostUnregister(pageable); }
STREAM_PROBE(wait_for_other_stream) { return cudaStreamSynchronize(Side()); }
STREAM_PROBE(query_other_stream) { return cudaStreamQuery(Side()); }
STREAM_PROBE(wait_for_event) { return cudaEventSynchronize(Event()); }
STREAM_PROBE(query_event) { return cudaEventQuery(Event()); }
STREAM_PROBE(blocking_memcpy) { return cudaMemcpy(device, pinned, 8, up); }
STREAM_PROBE(unload) { return cudaLibraryUnload(nullptr); }

// What every mode forbids.
STREAM_PROBE(wait_for_stream) { return cudaStreamSynchronize(stream); }
STREAM_PROBE(query_stream) { return cudaStreamQuery(stream); }
STREAM_PROBE(destroy_stream) { return cudaStreamDestroy(stream); }
STREAM_PROBE(wait_for_device) { return cudaDeviceSynchronize(); }
STREAM_PROBE(use_legacy_stream) { return cudaMemsetAsync(device, 1, 1, nullptr); }

STREAM_PROBE(query_captured_event) {
    Event event;
    return cudaEventRecord(event, stream) | cudaEventQuery(event);
}

STREAM_PROBE(follow_outside_work) { return follow(stream, Side()); }
STREAM_PROBE(fork_to_legacy_stream) { return follow(nullptr, stream); }

STREAM_PROBE(merge_captures) {
    Side side;
    cudaGraph_t graph;
    return cudaStreamBeginCapture(side, cudaStreamCaptureModeRelaxed) | follow(side, stream) | cudaStreamEndCapture(side, &graph);
}

STREAM_PROBE(end_on_fork) {
    cudaGraph_t graph;
    return follow(kept_stream(0), stream) | cudaStreamEndCapture(kept_stream(0), &graph);
}

STREAM_PROBE(begin_capture) { return cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); }

STREAM_PROBE(end_capture) {
    cudaGraph_t graph;
    return cudaStreamEndCapture(stream, &graph);
}

STREAM_PROBE(ask_legacy_stream) {
    cudaStreamCaptureStatus status;
    cudaStreamIsCapturing(nullptr, &status);
    return cudaGetLastError();
}

// An event and an allocation that last over several probes.
static cudaEvent_t kept_event;
static char* kept_memory;

PROBE(keep) { return cudaEventCreateWithFlags(&kept_event, 0) | cudaMalloc((void**)&kept_memory, 64); }
PROBE(drop_event) { return cudaEventDestroy(kept_event); }
PROBE(drop_memory) { return cudaFree(kept_memory); }
STREAM_PROBE(record_kept) { return cudaEventRecordWithFlags(kept_event, stream, choice); }
STREAM_PROBE(follow_kept) { return cudaStreamWaitEvent(stream, kept_event, choice); }
STREAM_PROBE(wait_for_kept) { return cudaEventSynchronize(kept_event); }

STREAM_PROBE(use_kept_memory) {
    if (choice == 0) return cudaMemcpyAsync(kept_memory, pinned, 64, up, stream);
    return choice == 1 ? cudaMemsetAsync(kept_memory, 0, 64, stream) : number_on(stream, kept_memory, 0);
}
