// Events: points in a stream, or in a capture, that the host and other streams wait for.
#include "streams.h"

namespace sim {

std::map<cudaEvent_t, Event> events;

namespace {

cudaError_t external_needs_capture(const ApiCall& call) {
    return call.reject(cudaErrorIllegalState, "the external flag is given, and the stream is not capturing");
}

// Whether the host may wait for the event or ask about it.
cudaError_t observe_event(const ApiCall& call, cudaEvent_t handle) {
    if (!events.count(handle)) return call.no_such("event");
    if (const auto& capture = events[handle].capture) {
        return break_capture(call, *capture, cudaErrorCapturedEvent, "the event was last recorded in a capture");
    }
    return refuse_if_unsafe(call);
}

cudaError_t wait_in_capture(const ApiCall& call, Stream& stream, const Event& event) {
    if (!event.capture) {
        if (!event.recorded) return cudaSuccess;
        return break_capture(call, *stream.capture, cudaErrorStreamCaptureIsolation,
                             "the event was recorded outside the capture");
    }
    if (event.capture->invalidated) return call.fail(cudaErrorStreamCaptureInvalidated);
    if (stream.legacy) {
        return break_capture(call, *event.capture, cudaErrorStreamCaptureImplicit, "the legacy stream cannot capture");
    }
    if (stream.capture && stream.capture != event.capture) {
        stream.capture->invalidated = true;
        return break_capture(call, *event.capture, cudaErrorStreamCaptureMerge, "the event is of another capture");
    }
    merge(stream.captured_after, event.point);
    if (!stream.capture) {
        stream.capture = event.capture;
        add_node(stream, {});
    }
    return cudaSuccess;
}

}  // namespace

size_t live_events() { return events.size(); }

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
    ApiCall call("cudaEventCreateWithFlags");
    if (call.injected()) return call.fail();
    *event = cudaEvent_t(new_handle());
    events[*event] = {current_device};
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
    ApiCall call("cudaEventRecord");
    cudaError_t error;
    Stream* stream = use_stream(call, handle, error);
    if (!stream) return error;
    if (!events.count(event)) return call.no_such("event");
    if (events[event].device != stream->device) {
        return call.reject(cudaErrorInvalidResourceHandle, "the event and the stream are of different devices");
    }
    if (call.injected()) return call.fail();
    if (flags & cudaEventRecordExternal) {
        if (!stream->capture) return external_needs_capture(call);
        add_node(*stream, {nullptr, event});
    } else {
        const Clock point = stream->capture ? stream->captured_after : stream->tail();
        events[event] = {stream->device, true, false, point, stream->capture};
    }
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned flags) {
    ApiCall call("cudaStreamWaitEvent");
    if (!events.count(awaited)) return call.no_such("event");
    cudaError_t error;
    Stream* stream = use_stream(call, handle, error);
    if (!stream) return error;
    if (call.injected()) return call.fail();
    const Event& event = events[awaited];
    if (flags & cudaEventWaitExternal) {
        if (!stream->capture) return external_needs_capture(call);
        add_node(*stream, {nullptr, nullptr, awaited});
    } else if (event.capture && event.capture->ended) {
        if (stream->capture) stream->capture->invalidated = true;
        return call.reject(cudaErrorInvalidValue, "the event was last recorded in a capture that has ended");
    } else if (event.capture || stream->capture) {
        return wait_in_capture(call, *stream, event);
    } else {
        stream->wait_for(event.point);
    }
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    ApiCall call("cudaEventQuery");
    SIM_TRY(observe_event(call, event));
    return poll(call, events[event].point, events[event].polled);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ApiCall call("cudaEventSynchronize");
    SIM_TRY(observe_event(call, event));
    reach(events[event].point);
    return call.waited();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    ApiCall call("cudaEventDestroy");
    return events.erase(event) ? call.done() : call.no_such("event");
}

}  // extern "C"
