// Captured graphs. A replay queues their nodes on streams of its own, ordered only by the graph's edges.
#include "streams.h"

namespace sim {
namespace {

struct Graph {
    std::vector<Node> nodes;
    int device;
    Clock last_replay;
};

std::map<cudaGraph_t, Graph> graphs;
std::map<cudaGraphExec_t, Graph> executables;

std::string problem_of(const Node& node) {
    if (node.work) return node.work->replay_problem();
    const cudaEvent_t event = node.record ? node.record : node.wait;
    if (event && !events.count(event)) return "an external event was destroyed";
    return node.wait && events[event].capture ? "an external event was last recorded in a capture" : "";
}

// Returns the point after the whole replay.
Clock replay(const Graph& graph, const Clock& start) {
    struct Branch {
        Stream* stream;
        std::vector<Clock> after_node;
    };
    std::map<uintptr_t, Branch> branches;
    for (const Node& node : graph.nodes) {
        Branch& branch = branches[node.stream];
        if (!branch.stream) (branch.stream = &add_stream(graph.device, false))->wait_for(start);
        Stream& stream = *branch.stream;
        for (const auto& [id, nodes] : node.after) stream.wait_for(branches[id].after_node[nodes - 1]);
        if (node.work) stream.push(node.work);
        if (node.wait) stream.wait_for(events[node.wait].point);
        if (node.record) events[node.record] = {graph.device, true, false, stream.tail()};
        branch.after_node.push_back(stream.tail());
    }
    Clock end = start;
    for (const auto& [id, branch] : branches) {
        merge(end, branch.stream->tail());
        branch.stream->destroyed = true;
        if (branch.stream->queue.empty()) streams.erase(uintptr_t(branch.stream->id));
    }
    return end;
}

}  // namespace

cudaGraph_t add_graph(std::vector<Node> nodes, int device) {
    const cudaGraph_t handle = cudaGraph_t(new_handle());
    graphs[handle] = {std::move(nodes), device};
    return handle;
}

bool graphs_exist() { return captures_exist() || !graphs.empty() || !executables.empty(); }

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
    ApiCall call("cudaGraphInstantiate");
    if (!graphs.count(graph)) return call.no_such("graph");
    if (call.injected()) return call.fail();
    *executable = cudaGraphExec_t(new_handle());
    executables[*executable] = graphs[graph];
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
    ApiCall call("cudaGraphLaunch");
    if (!executables.count(executable)) return call.no_such("graph");
    cudaError_t error;
    Stream* stream = use_stream(call, handle, error);
    if (!stream) return error;
    if (stream->capture) {
        return break_capture(call, *stream->capture, cudaErrorStreamCaptureUnsupported, "the stream is capturing");
    }
    Graph& graph = executables[executable];
    for (const Node& node : graph.nodes) {
        if (const std::string problem = problem_of(node); !problem.empty()) return call.reject(cudaErrorInvalidValue, problem);
    }
    if (call.injected()) return call.fail();
    // The launches of one graph follow each other, on whichever streams.
    stream->wait_for(graph.last_replay);
    graph.last_replay = replay(graph, stream->tail());
    stream->wait_for(graph.last_replay);
    stream->polled = false;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    ApiCall call("cudaGraphExecDestroy");
    if (!executables.erase(executable)) return call.no_such("graph");
    empty_quarantine();
    return call.done();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    ApiCall call("cudaGraphDestroy");
    if (!graphs.erase(graph)) return call.no_such("graph");
    empty_quarantine();
    return call.done();
}

}  // extern "C"
