// The calls on streams, and the implicit order between the legacy stream and the blocking ones.
#include "streams.h"

namespace sim {
namespace {

// Handles up to this name default streams: null and 1 the legacy one, and 2 each thread's own.
constexpr uintptr_t per_thread_handle = 2;

size_t streams_created = 0;

Stream& default_stream(int device, bool legacy) {
    static Stream* shared[device_count];
    thread_local Stream* own[device_count];
    Stream*& stream = (legacy ? shared : own)[device];
    if (!stream) {
        stream = &add_stream(device, true);
        stream->legacy = legacy;
        stream->callers = true;
    }
    return *stream;
}

// The stream that a call waits for or asks about.
Stream* observe_stream(const ApiCall& call, cudaStream_t handle, cudaError_t& error) {
    Stream* stream = use_stream(call, handle, error);
    if (!stream) return nullptr;
    error = stream->capture
                ? break_capture(call, *stream->capture, cudaErrorStreamCaptureUnsupported, "the stream is capturing")
                : refuse_if_unsafe(call);
    return error ? nullptr : stream;
}

}  // namespace

Stream* find_stream(cudaStream_t handle) {
    const uintptr_t id = uintptr_t(handle);
    if (id <= per_thread_handle) return &default_stream(current_device, id != per_thread_handle);
    const auto found = streams.find(id);
    return found == streams.end() || found->second.destroyed ? nullptr : &found->second;
}

Stream* use_stream(const ApiCall& call, cudaStream_t handle, cudaError_t& error) {
    Stream* stream = find_stream(handle);
    error = cudaSuccess;
    if (!stream) {
        error = call.no_such("stream");
    } else if (stream->capture) {
        if (stream->capture->invalidated) error = call.fail(cudaErrorStreamCaptureInvalidated);
    } else if (Capture* capture = stream->legacy ? blocking_capture(stream->device) : nullptr) {
        error = break_capture(call, *capture, cudaErrorStreamCaptureImplicit,
                              "the legacy stream is used while a blocking stream is capturing");
    } else if (stream->blocking) {
        for (const auto& [id, other] : streams) {
            if (other.blocking && other.device == stream->device && other.legacy != stream->legacy) {
                stream->wait_for(other.tail());
            }
        }
    }
    return error ? nullptr : stream;
}

cudaError_t enqueue(const ApiCall& call, cudaStream_t handle, std::shared_ptr<Work> work) {
    cudaError_t error;
    Stream* stream = use_stream(call, handle, error);
    if (!stream) return error;
    if (call.injected()) return call.fail();
    if (!stream->capture) {
        stream->push(std::move(work));
    } else if (const std::string problem = work->replay_problem(); problem.empty()) {
        add_node(*stream, {std::move(work)});
    } else {
        return break_capture(call, *stream->capture, cudaErrorStreamCaptureUnsupported, problem);
    }
    return cudaSuccess;
}

cudaError_t finish_stream(const ApiCall& call, cudaStream_t handle) {
    cudaError_t error;
    const Stream* stream = observe_stream(call, handle, error);
    if (!stream) return error;
    reach(stream->tail());
    return call.waited();
}

int device_of(cudaStream_t handle) {
    const Stream* stream = find_stream(handle);
    return stream ? stream->device : -1;
}

size_t live_streams() { return streams_created; }

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
    ApiCall call("cudaStreamCreate");
    if (call.injected()) return call.fail();
    *handle = cudaStream_t(add_stream(current_device, !(flags & cudaStreamNonBlocking)).id);
    ++streams_created;
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) { return cudaStreamCreateWithFlags(handle, cudaStreamDefault); }

// It does not wait: the stream's work stays queued.
cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    ApiCall call("cudaStreamDestroy");
    Stream* stream = uintptr_t(handle) > per_thread_handle ? find_stream(handle) : nullptr;
    if (!stream) return call.no_such("stream");
    if (stream->capture) {
        return break_capture(call, *stream->capture, cudaErrorStreamCaptureUnsupported, "the stream is capturing");
    }
    --streams_created;
    stream->destroyed = true;
    if (stream->queue.empty()) streams.erase(uintptr_t(handle));
    return call.done();
}

cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* device) {
    ApiCall call("cudaStreamGetDevice");
    const Stream* stream = find_stream(handle);
    if (!stream) return call.no_such("stream");
    if (stream->capture) {
        return break_capture(call, *stream->capture, cudaErrorStreamCaptureUnsupported, "the stream is capturing");
    }
    if (!call.injected()) *device = stream->device;
    return call.done();
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    ApiCall call("cudaStreamQuery");
    cudaError_t error;
    Stream* stream = observe_stream(call, handle, error);
    return stream ? poll(call, stream->tail(), stream->polled) : error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) { return finish_stream(ApiCall("cudaStreamSynchronize"), handle); }

cudaError_t cudaDeviceSynchronize() {
    ApiCall call("cudaDeviceSynchronize");
    Clock everything;
    for (const auto& [id, stream] : streams) {
        if (stream.device != current_device) continue;
        if (stream.capture) {
            return break_capture(call, *stream.capture, cudaErrorStreamCaptureUnsupported,
                                 "a stream of the device is capturing");
        }
        merge(everything, stream.tail());
    }
    SIM_TRY(refuse_if_unsafe(call));
    reach(everything);
    return call.waited();
}

// Say that a stream is one that a test passes to programs.
void cp_sim_callers_stream(cudaStream_t handle) {
    std::lock_guard<std::mutex> guard(state_lock);
    find_stream(handle)->callers = true;
}

}  // extern "C"
