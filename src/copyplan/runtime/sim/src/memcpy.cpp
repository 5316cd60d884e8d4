// The memcpy calls: checked when they are queued, and run when something waits.
#include <cstring>

#include "simulator.h"

namespace sim {
namespace {

struct End {
    Box box;
    std::shared_ptr<Region> region;

    End(const Box& bytes, const Lookup& found) : box(bytes), region(registration_meeting(bytes.base, 1)) {
        if (!region) region = found.region;
    }

    bool on_device() const { return region && region->kind == Kind::device; }
    bool freed() const { return region && !region->live; }
};

struct Transfer : Work {
    End dst, src;

    Transfer(End to, End from) : dst(std::move(to)), src(std::move(from)) {}

    void run() override {
        if (dst.freed() || src.freed()) return violation("a queued memcpy uses memory that was freed");
        if (accesses_wanted) note_access(src.box, false), note_access(dst.box, true);
        for (size_t row = 0; row < dst.box.rows(); ++row) {
            memcpy((void*)dst.box.row(row), (const void*)src.box.row(row), dst.box.width);
        }
    }

    std::string name() const override { return "a memcpy"; }

    std::string replay_problem() const override {
        return dst.freed() || src.freed() ? "a memcpy uses memory that was freed" : "";
    }

    bool conflicts(uintptr_t address, size_t bytes, bool write) const override {
        return dst.box.touches(address, bytes) || (write && src.box.touches(address, bytes));
    }
};

bool overlap(const Box& a, const Box& b) {
    if (a.end() <= b.base || b.end() <= a.base) return false;
    for (size_t row = 0; row < a.rows(); ++row) {
        if (b.touches(a.row(row), a.width)) return true;
    }
    return false;
}

cudaError_t queue_transfer(const ApiCall& call, const Box& to, const Box& from, cudaMemcpyKind kind,
                           cudaStream_t stream) {
    if (to.width == 0 || to.height == 0 || to.depth == 0) return call.done();
    const Lookup written = locate(to, User::memcpy), read = locate(from, User::memcpy);
    if (!read.problem.empty()) return call.reject(cudaErrorInvalidValue, "reads " + read.problem);
    if (!written.problem.empty()) return call.reject(cudaErrorInvalidValue, "writes " + written.problem);
    // The driver refuses this before anything moves, so code may try it and fall back.
    if (partly_registered(to) || partly_registered(from)) return call.fail(cudaErrorInvalidValue);
    const End dst(to, written), src(from, read);
    if (kind != cudaMemcpyDefault && int(kind) != 2 * src.on_device() + dst.on_device()) {
        return call.reject(cudaErrorInvalidMemcpyDirection,
                           format("wrong kind %d for a copy from %s to %s", int(kind),
                                  src.on_device() ? "device" : "host", dst.on_device() ? "device" : "host"));
    }
    if (overlap(to, from)) return call.reject(cudaErrorInvalidValue, "the two ends overlap");
    return enqueue(call, stream, std::make_shared<Transfer>(dst, src));
}

cudaError_t queue_pitched(const ApiCall& call, const Box& to, const Box& from, cudaMemcpyKind kind,
                          cudaStream_t stream) {
    for (const Box& box : {to, from}) {
        const std::string problem = pitch_problem(box.pitch, box.width);
        if (!problem.empty()) return call.reject(cudaErrorInvalidPitchValue, problem);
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
    SIM_TRY(refuse_if_unsafe(call));
    SIM_TRY(queue_transfer(call, flat(dst, bytes), flat(src, bytes), kind, nullptr));
    return finish_stream(call, nullptr);
}

}  // extern "C"
