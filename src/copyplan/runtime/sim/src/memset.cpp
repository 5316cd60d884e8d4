// The memset calls: checked when they are queued, and run when something waits.
#include <cstring>

#include "simulator.h"

namespace sim {
namespace {

struct Fill : Work {
    Box box;
    std::shared_ptr<Region> region;
    int value;

    Fill(const Box& filled, std::shared_ptr<Region> within, int byte) : box(filled), region(std::move(within)), value(byte) {}

    void run() override {
        if (!region->live) return violation("a queued memset uses memory that was freed");
        if (accesses_wanted) note_access(box, true);
        for (size_t row = 0; row < box.rows(); ++row) memset((void*)box.row(row), value, box.width);
    }

    std::string name() const override { return "a memset"; }
    bool conflicts(uintptr_t address, size_t bytes, bool) const override { return box.touches(address, bytes); }
    std::string replay_problem() const override { return region->live ? "" : "a memset uses memory that was freed"; }
};

cudaError_t queue_fill(const ApiCall& call, const Box& box, int value, cudaStream_t stream) {
    if (box.width == 0 || box.height == 0) return call.done();
    const Lookup found = locate(box, User::kernel, current_device);
    if (!found.problem.empty()) return call.reject(cudaErrorInvalidValue, "writes " + found.problem);
    if (partly_registered(box)) return call.fail(cudaErrorInvalidValue);
    const auto registered = registration_meeting(box.base, 1);
    return enqueue(call, stream, std::make_shared<Fill>(box, registered ? registered : found.region, value));
}

}  // namespace
}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaMemsetAsync(void* dst, int value, size_t bytes, cudaStream_t stream) {
    return queue_fill(ApiCall("cudaMemsetAsync"), flat(dst, bytes), value, stream);
}

cudaError_t cudaMemset2DAsync(void* dst, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
    ApiCall call("cudaMemset2DAsync");
    const std::string problem = pitch_problem(pitch, width);
    if (!problem.empty()) return call.reject(cudaErrorInvalidValue, problem);
    return queue_fill(call, {uintptr_t(dst), width, height, 1, pitch, 0}, value, stream);
}

cudaError_t cudaMemset(void* dst, int value, size_t bytes) {
    ApiCall call("cudaMemset");
    SIM_TRY(refuse_if_unsafe(call));
    SIM_TRY(queue_fill(call, flat(dst, bytes), value, nullptr));
    return finish_stream(call, nullptr);
}

}  // extern "C"
