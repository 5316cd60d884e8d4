// Stream capture: its beginning and end, and the calls that its modes forbid meanwhile.
#include <algorithm>
#include <utility>

#include "streams.h"

namespace sim {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
std::vector<Capture*> captures;  // Those under way. Their streams own them.

bool began_here(const Capture& capture) { return pthread_equal(capture.thread, pthread_self()); }

bool forbids_unsafe_calls(const Capture& capture) {
    if (thread_mode == cudaStreamCaptureModeRelaxed) return false;
    if (began_here(capture)) return capture.mode != cudaStreamCaptureModeRelaxed;
    return thread_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
}

void end_capture(Capture& capture) {
    capture.ended = true;
    captures.erase(std::find(captures.begin(), captures.end(), &capture));
    for (auto& [id, stream] : streams) {
        if (stream.capture.get() != &capture) continue;
        stream.capture = nullptr;
        stream.captured_after.clear();
    }
}

cudaError_t describe_capture(const ApiCall& call, cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id) {
    const Stream* stream = find_stream(handle);
    if (!stream) return call.no_such("stream");
    if (call.injected()) return call.fail();
    // Asking leaves the capture whole, so it is no violation.
    if (stream->legacy && blocking_capture(stream->device)) return call.fail(cudaErrorStreamCaptureImplicit);
    *status = !stream->capture               ? cudaStreamCaptureStatusNone
              : stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                             : cudaStreamCaptureStatusActive;
    if (id && stream->capture) *id = stream->capture->id;
    return cudaSuccess;
}

}  // namespace

void add_node(Stream& stream, Node node) {
    node.stream = stream.id;
    node.after = stream.captured_after;
    stream.captured_after[stream.id] = ++stream.capture->counts[stream.id];
    stream.capture->nodes.push_back(std::move(node));
}

cudaError_t break_capture(const ApiCall& call, Capture& capture, cudaError_t error, const std::string& why) {
    capture.invalidated = true;
    return call.reject(error, capture.ended ? why : why + ", which invalidates the capture");
}

Capture* blocking_capture(int device) {
    for (const auto& [id, stream] : streams) {
        if (stream.capture && stream.blocking && stream.device == device) return stream.capture.get();
    }
    return nullptr;
}

bool captures_exist() { return !captures.empty(); }

cudaError_t refuse_if_unsafe(const ApiCall& call) {
    cudaError_t error = cudaSuccess;
    for (Capture* capture : captures) {
        if (!forbids_unsafe_calls(*capture)) continue;
        error = break_capture(call, *capture, cudaErrorStreamCaptureUnsupported,
                              format("the call is unsafe while %s thread captures", began_here(*capture) ? "this" : "another"));
    }
    return error;
}

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    ApiCall call("cudaStreamBeginCapture");
    Stream* stream = find_stream(handle);
    if (!stream) return call.no_such("stream");
    if (stream->legacy) return call.reject(cudaErrorStreamCaptureUnsupported, "the legacy stream cannot capture");
    if (stream->capture) return call.reject(cudaErrorIllegalState, "the stream is already capturing");
    if (call.injected()) return call.fail();
    stream->capture = std::make_shared<Capture>(Capture{mode, pthread_self(), stream->id});
    captures.push_back(stream->capture.get());
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
    ApiCall call("cudaStreamEndCapture");
    *graph = nullptr;
    const Stream* stream = find_stream(handle);
    if (!stream) return call.no_such("stream");
    const std::shared_ptr<Capture> capture = stream->capture;
    if (!capture) return call.reject(cudaErrorIllegalState, "the stream is not capturing");
    if (capture->origin != stream->id) {
        return break_capture(call, *capture, cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
    }
    if (capture->mode != cudaStreamCaptureModeRelaxed && !began_here(*capture)) {
        return break_capture(call, *capture, cudaErrorStreamCaptureWrongThread, "the capture began in another thread");
    }
    const bool joined = stream->captured_after == capture->counts;
    end_capture(*capture);
    std::vector<Node> nodes = std::move(capture->nodes);
    if (capture->invalidated || call.injected()) return call.fail(cudaErrorStreamCaptureInvalidated);
    if (!joined) return call.reject(cudaErrorStreamCaptureUnjoined, "a stream of the capture was not joined");
    *graph = add_graph(std::move(nodes), stream->device);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
    return describe_capture(ApiCall("cudaStreamIsCapturing"), handle, status, nullptr);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id) {
    return describe_capture(ApiCall("cudaStreamGetCaptureInfo"), handle, status, id);
}

// It touches only the thread's own state, and no failure is injected into it.
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
    std::swap(*mode, thread_mode);
    return cudaSuccess;
}

}  // extern "C"
