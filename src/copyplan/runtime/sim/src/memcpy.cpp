// The memcpy calls: checked when they are queued, and run when something waits.
#include <cstring>

#include "simulator.h"

namespace sim {

bool Box::touches(uintptr_t address, size_t bytes) const {
    if (address + bytes <= base || address >= end()) return false;
    // Rows ascend, so find the first that ends after `address`.
    size_t low = 0, high = rows() - 1;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (row(middle) + width > address) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return row(low) < address + bytes;
}

namespace {

constexpr size_t largest_pitch = (size_t(1) << 31) - 1;

struct End {
    Box box;
    std::shared_ptr<Region> region;

    bool on_device() const { return region && region->kind == Kind::device; }
    bool freed() const { return region && !region->live; }
};

struct Transfer : Work {
    End dst, src;

    Transfer(End to, End from) : dst(std::move(to)), src(std::move(from)) {}

    void run() override {
        if (dst.freed() || src.freed()) return violation("a queued memcpy uses memory that was freed");
        for (size_t row = 0; row < dst.box.rows(); ++row) {
            memcpy((void*)dst.box.row(row), (const void*)src.box.row(row), dst.box.width);
        }
    }

    bool conflicts(uintptr_t address, size_t bytes, bool write) const override {
        return dst.box.touches(address, bytes) || (write && src.box.touches(address, bytes));
    }
};

Box flat(const void* base, size_t bytes) { return {uintptr_t(base), bytes, 1, 1, 0, 0}; }

bool overlap(const Box& a, const Box& b) {
    if (a.end() <= b.base || b.end() <= a.base) return false;
    for (size_t row = 0; row < a.rows(); ++row) {
        if (b.touches(a.row(row), a.width)) return true;
    }
    return false;
}

Lookup locate_box(const Box& box) {
    const long double span =
        (long double)(box.depth - 1) * box.slice_pitch + (long double)(box.height - 1) * box.pitch + box.width;
    if (span > 0x1p62L) return {nullptr, "more bytes than exist, out of bounds"};
    return locate(box.base, box.end() - box.base, User::memcpy);
}

bool partly_registered(const Box& box) {
    const size_t bytes = box.end() - box.base;
    const auto registered = registration_meeting(box.base, bytes);
    return registered && !registered->holds(box.base, bytes);
}

cudaError_t queue_transfer(const ApiCall& call, const Box& to, const Box& from, cudaMemcpyKind kind,
                           cudaStream_t stream) {
    if (to.width == 0 || to.height == 0 || to.depth == 0) return call.done();
    const Lookup written = locate_box(to), read = locate_box(from);
    if (!read.problem.empty()) return call.reject(cudaErrorInvalidValue, "reads " + read.problem);
    if (!written.problem.empty()) return call.reject(cudaErrorInvalidValue, "writes " + written.problem);
    // The driver refuses this before anything moves, so code may try it and fall back.
    if (partly_registered(to) || partly_registered(from)) return call.fail(cudaErrorInvalidValue);
    const End dst{to, written.region}, src{from, read.region};
    if (kind != cudaMemcpyDefault && int(kind) != 2 * src.on_device() + dst.on_device()) {
        return call.reject(cudaErrorInvalidMemcpyDirection,
                           format("wrong kind %d for a copy from %s to %s", int(kind),
                                  src.on_device() ? "device" : "host", dst.on_device() ? "device" : "host"));
    }
    if (overlap(to, from)) return call.reject(cudaErrorInvalidValue, "the two ends overlap");
    return enqueue(call, stream, std::make_unique<Transfer>(dst, src));
}

cudaError_t queue_pitched(const ApiCall& call, const Box& to, const Box& from, cudaMemcpyKind kind,
                          cudaStream_t stream) {
    for (const Box& box : {to, from}) {
        if (box.pitch < box.width || box.pitch > largest_pitch) {
            return call.reject(cudaErrorInvalidPitchValue,
                               format("bad pitch %zu: it must be from the width, %zu, to %zu", box.pitch, box.width,
                                      largest_pitch));
        }
    }
    return queue_transfer(call, to, from, kind, stream);
}

Box slices(const cudaPitchedPtr& pointer, const cudaPos& at, const cudaExtent& extent) {
    const size_t slice_pitch = pointer.pitch * pointer.ysize;
    const uintptr_t base = uintptr_t(pointer.ptr) + at.z * slice_pitch + at.y * pointer.pitch + at.x;
    return {base, extent.width, extent.height, extent.depth, pointer.pitch, slice_pitch};
}

}  // namespace
}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    ApiCall call("cudaMemcpyAsync");
    return queue_transfer(call, flat(dst, bytes), flat(src, bytes), kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
    ApiCall call("cudaMemcpy2DAsync");
    return queue_pitched(call, {uintptr_t(dst), width, height, 1, dpitch, 0},
                         {uintptr_t(src), width, height, 1, spitch, 0}, kind, stream);
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream) {
    ApiCall call("cudaMemcpy3DAsync");
    if (copy->srcArray || copy->dstArray) return call.reject(cudaErrorInvalidValue, "an array field is not null");
    const size_t height = copy->extent.height;
    if (copy->srcPos.y + height > copy->srcPtr.ysize || copy->dstPos.y + height > copy->dstPtr.ysize) {
        return call.reject(cudaErrorInvalidValue, format("the height %zu is above an end's ysize", height));
    }
    return queue_pitched(call, slices(copy->dstPtr, copy->dstPos, copy->extent),
                         slices(copy->srcPtr, copy->srcPos, copy->extent), copy->kind, stream);
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t bytes, cudaMemcpyKind kind) {
    ApiCall call("cudaMemcpy");
    finish_blocking_streams();
    const cudaError_t error = queue_transfer(call, flat(dst, bytes), flat(src, bytes), kind, nullptr);
    finish_blocking_streams();
    return error ? error : call.waited();
}

cudaError_t cudaMemset(void* dst, int value, size_t bytes) {
    ApiCall call("cudaMemset");
    const Lookup found = locate(uintptr_t(dst), bytes, User::kernel, current_device);
    if (!found.problem.empty()) return call.reject(cudaErrorInvalidValue, "writes " + found.problem);
    finish_blocking_streams();
    memset(dst, value, bytes);
    return call.waited();
}

}  // extern "C"
