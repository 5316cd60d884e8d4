// Kernel tables, libraries, and the checks on a launch.
#include <cstring>
#include <map>

#include "simulator.h"

namespace sim {
namespace {

constexpr size_t largest_arguments = 32764;

// What stands for a cubin: this text, the address of the program's table of linked kernels, and
// each kernel's launch bound as text, " NAME=THREADS".
constexpr char image_magic[16] = "copyplan-sim";
using KernelTable = const void* (*)(int index);

// A kernel's handle is the address of its thunk.
std::map<const void*, Kernel> kernels;
std::map<char*, std::shared_ptr<std::vector<SharedArray>>> shared_sections;
std::map<cudaLibrary_t, std::vector<const void*>> libraries;
uintptr_t next_library = 0x100;

std::vector<SharedArray> between_guards(char* begin, char* end) {
    constexpr char guard[] = CP_SIM_SHARED_GUARD;
    std::vector<SharedArray> arrays;
    while (begin < end) {
        char* next = static_cast<char*>(memmem(begin, end - begin, guard, sizeof guard));
        arrays.push_back({uintptr_t(begin), uintptr_t(next ? next : end)});
        begin = next ? next + sizeof guard : end;
    }
    return arrays;
}

struct Launch : Work {
    struct alignas(16) Word {
        char bytes[16];
    };

    const Kernel& kernel;
    int device = current_device;
    bool from_library = kernel.libraries > 0;
    dim3 grid, block;
    size_t dynamic_shared;
    std::vector<std::vector<Word>> values;

    Launch(const Kernel& launched, dim3 blocks, dim3 threads, size_t shared_bytes, void** arguments)
        : kernel(launched), grid(blocks), block(threads), dynamic_shared(shared_bytes) {
        for (size_t bytes : kernel.argument_bytes) {
            memcpy(values.emplace_back(bytes / sizeof(Word) + 1).data(), *arguments++, bytes);
        }
    }

    std::string name() const override { return "kernel " + kernel.name; }

    std::string replay_problem() const override {
        return from_library && !kernel.libraries ? "the library of " + name() + " was unloaded" : "";
    }

    void run() override {
        std::vector<void*> arguments;
        for (auto& value : values) arguments.push_back(value.data());
        count(name());
        count("blocks", long(grid.x) * grid.y * grid.z);
        run_kernel(kernel, device, grid, block, dynamic_shared, arguments.data());
    }
};

std::string launch_problem(const Kernel& kernel, dim3 grid, dim3 block, size_t shared_bytes) {
    if (!grid.x || !grid.y || !grid.z || grid.x > 0x7FFFFFFFu || grid.y > 65535 || grid.z > 65535) {
        return format("bad grid %u x %u x %u", grid.x, grid.y, grid.z);
    }
    const double threads = double(block.x) * block.y * block.z;
    if (threads < 1 || threads > kernel.most_threads || block.z > 64) {
        return format("bad block %u x %u x %u, for at most %u threads", block.x, block.y, block.z, kernel.most_threads);
    }
    if (shared_bytes > kernel.most_dynamic_shared) return format("%zu bytes of shared memory", shared_bytes);
    return kernel.parameter_bytes > largest_arguments ? format("%zu bytes of arguments", kernel.parameter_bytes) : "";
}

}  // namespace

size_t live_libraries() { return libraries.size(); }

}  // namespace sim

using namespace sim;

extern "C" {

const void* cp_sim_register_kernel(const cp_sim_kernel* description) {
    std::lock_guard<std::mutex> guard(state_lock);
    const void* handle = reinterpret_cast<const void*>(description->call);
    if (kernels.count(handle)) return handle;
    auto& shared = shared_sections[description->shared_begin];
    if (!shared) {
        shared = std::make_shared<std::vector<SharedArray>>(
            between_guards(description->shared_begin, description->shared_end));
    }
    Kernel& kernel = kernels[handle] = {description->name, description->call, {}, shared};
    for (size_t at = 0; const size_t bytes = description->argument_bytes[at]; ++at) {
        const size_t alignment = description->argument_alignments[at];
        kernel.argument_bytes.push_back(bytes);
        kernel.parameter_bytes = (kernel.parameter_bytes + alignment - 1) / alignment * alignment + bytes;
    }
    return handle;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
    const char* bytes = static_cast<const char*>(image);
    const bool ours = bytes && strncmp(bytes, image_magic, sizeof image_magic) == 0;
    // Reading the table registers its kernels, which takes the lock.
    std::vector<const void*> handles;
    if (ours) {
        KernelTable table;
        memcpy(&table, bytes + sizeof image_magic, sizeof table);
        while (const void* handle = table(int(handles.size()))) handles.push_back(handle);
    }
    ApiCall call("cudaLibraryLoadData");
    SIM_TRY(refuse_if_unsafe(call));
    if (call.injected()) return call.fail();
    if (!ours) return call.fail(cudaErrorNoKernelImageForDevice);
    for (const void* handle : handles) {
        ++kernels[handle].libraries;
        const std::string key = " " + kernels[handle].name + "=";
        const char* bound = strstr(bytes + sizeof image_magic + sizeof(KernelTable), key.c_str());
        if (bound) kernels[handle].most_threads = std::min(1024, atoi(bound + key.size()));
    }
    *library = cudaLibrary_t(next_library++);
    libraries[*library] = handles;
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
    ApiCall call("cudaLibraryGetKernel");
    if (call.injected()) return call.fail();
    if (!libraries.count(library)) return call.no_such("library");
    for (const void* handle : libraries[library]) {
        if (kernels[handle].name == name) {
            *kernel = cudaKernel_t(handle);
            return cudaSuccess;
        }
    }
    return call.fail(cudaErrorSymbolNotFound);
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    ApiCall call("cudaLibraryUnload");
    SIM_TRY(refuse_if_unsafe(call));
    if (!libraries.count(library)) return call.no_such("library");
    for (const void* handle : libraries[library]) --kernels[handle].libraries;
    libraries.erase(library);
    return call.done();
}

cudaError_t cudaFuncSetAttribute(const void* handle, cudaFuncAttribute, int value) {
    ApiCall call("cudaFuncSetAttribute");
    if (call.injected()) return call.fail();
    if (!kernels.count(handle)) return call.reject(cudaErrorInvalidDeviceFunction, "the kernel does not exist");
    if (size_t(value) > largest_shared) return call.fail(cudaErrorInvalidValue);
    kernels[handle].most_dynamic_shared = value;
    return call.done();
}

cudaError_t cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
    ApiCall call("cudaLaunchKernel");
    if (!kernels.count(handle)) return call.reject(cudaErrorInvalidDeviceFunction, "the kernel does not exist");
    const Kernel& kernel = kernels[handle];
    const std::string problem = launch_problem(kernel, grid, block, shared_bytes);
    if (!problem.empty()) return call.reject(cudaErrorInvalidConfiguration, kernel.name + ": " + problem);
    if (const int device = device_of(stream); device >= 0 && device != current_device) {
        return call.reject(cudaErrorInvalidResourceHandle,
                           format("the stream is of device %d, and device %d is current", device, current_device));
    }
    return enqueue(call, stream, std::make_shared<Launch>(kernel, grid, block, shared_bytes, arguments));
}

}  // extern "C"
