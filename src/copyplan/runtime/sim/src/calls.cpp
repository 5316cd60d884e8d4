// Counting calls, injecting failures, and reporting errors and violations.
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <map>

#include "simulator.h"

namespace sim {

std::mutex state_lock;

namespace {

// A forked child gets a whole state, and a lock that no thread holds.
void release_state() { state_lock.unlock(); }
const int guards_forks = pthread_atfork([] { state_lock.lock(); }, release_state, release_state);

constexpr size_t violations_kept = 8;

thread_local cudaError_t last_error = cudaSuccess;
std::map<std::string, int64_t> counts;
std::vector<std::string> violations;
bool print_violations = true;

struct {
    std::string name;  // Empty for any call.
    int64_t skip = 0, left = 0;
    cudaError_t error = cudaSuccess;  // Success stands for each call's usual error.
} injection;

bool inject(const char* name) {
    if (injection.left == 0 || (!injection.name.empty() && injection.name != name)) return false;
    if (injection.skip > 0) {
        --injection.skip;
        return false;
    }
    --injection.left;
    count(std::string("failed ") + name);
    return true;
}

// Text for Python, valid until this thread asks again.
const char* hand_over(const std::string& text) {
    thread_local std::string kept;
    kept = text;
    return kept.c_str();
}

}  // namespace

std::string format(const char* pattern, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    return text;
}

void count(const std::string& name, long by) { counts[name] += by; }

void violation(const std::string& message) {
    if (violations.size() == violations_kept) return;
    violations.push_back(message);
    if (print_violations) fprintf(stderr, "copyplan simulator: %s\n", message.c_str());
}

ApiCall::ApiCall(const char* name) : guard_(state_lock), name_(name), injected_(inject(name)) {
    count(std::string("call ") + name);
}

cudaError_t ApiCall::fail(cudaError_t error) const {
    return last_error = injected_ && injection.error ? injection.error : error;
}

cudaError_t ApiCall::reject(cudaError_t error, const std::string& why) const {
    violation(format("%s: %s", name_, why.c_str()));
    return fail(error);
}

cudaError_t ApiCall::no_such(const char* what) const {
    return reject(cudaErrorInvalidResourceHandle, format("the %s does not exist", what));
}

cudaError_t ApiCall::done() const { return injected_ ? fail() : cudaSuccess; }

cudaError_t ApiCall::waited() const { return violations.empty() ? done() : fail(cudaErrorLaunchFailure); }

}  // namespace sim

using namespace sim;

extern "C" {

cudaError_t cudaGetLastError() {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaPeekAtLastError() { return last_error; }

void cp_sim_set_last_error(cudaError_t error) { last_error = error; }

const char* cudaGetErrorName(cudaError_t error) {
#define NAMED(value) \
    case value: return #value;
    switch (error) {
        NAMED(cudaSuccess)
        NAMED(cudaErrorInvalidValue)
        NAMED(cudaErrorMemoryAllocation)
        NAMED(cudaErrorInvalidConfiguration)
        NAMED(cudaErrorInvalidPitchValue)
        NAMED(cudaErrorInvalidMemcpyDirection)
        NAMED(cudaErrorInvalidDeviceFunction)
        NAMED(cudaErrorNoKernelImageForDevice)
        NAMED(cudaErrorInvalidDevice)
        NAMED(cudaErrorInvalidKernelImage)
        NAMED(cudaErrorInvalidPtx)
        NAMED(cudaErrorJitCompilerNotFound)
        NAMED(cudaErrorUnsupportedPtxVersion)
        NAMED(cudaErrorJitCompilationDisabled)
        NAMED(cudaErrorIllegalAddress)
        NAMED(cudaErrorHostMemoryAlreadyRegistered)
        NAMED(cudaErrorHostMemoryNotRegistered)
        NAMED(cudaErrorInvalidResourceHandle)
        NAMED(cudaErrorSymbolNotFound)
        NAMED(cudaErrorNotReady)
        NAMED(cudaErrorLaunchFailure)
        NAMED(cudaErrorIllegalState)
        NAMED(cudaErrorStreamCaptureUnsupported)
        NAMED(cudaErrorStreamCaptureInvalidated)
        NAMED(cudaErrorStreamCaptureMerge)
        NAMED(cudaErrorStreamCaptureUnmatched)
        NAMED(cudaErrorStreamCaptureUnjoined)
        NAMED(cudaErrorStreamCaptureIsolation)
        NAMED(cudaErrorStreamCaptureImplicit)
        NAMED(cudaErrorCapturedEvent)
        NAMED(cudaErrorStreamCaptureWrongThread)
        default: return "cudaErrorUnknown";
    }
#undef NAMED
}

const char* cudaGetErrorString(cudaError_t error) { return cudaGetErrorName(error); }

int cp_sim_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*), void* data) {
    if (ApiCall("pthread_create").injected()) return EAGAIN;
    return pthread_create(thread, attributes, run, data);
}

// Let `skip` calls of `name` (of any function, if it is empty) pass, then fail the next `times`.
void cp_sim_inject(const char* name, int64_t skip, int64_t times, cudaError_t error) {
    std::lock_guard<std::mutex> guard(state_lock);
    injection.name = name;
    injection.skip = skip;
    injection.left = times;
    injection.error = error;
}

// Lines of a count and a name: totals since the library was loaded, then what is alive now.
const char* cp_sim_counts() {
    std::lock_guard<std::mutex> guard(state_lock);
    std::string text;
    for (const auto& [name, total] : counts) text += format("%lld %s\n", (long long)total, name.c_str());
    return hand_over(text + format("%zu live allocations\n%zu live events\n%zu live libraries\n%zu live streams\n",
                                   live_allocations(), live_events(), live_libraries(), live_streams()));
}

// The outstanding violations, one a line. Whoever asks once has to keep asking: none is printed again.
const char* cp_sim_take_violations() {
    std::lock_guard<std::mutex> guard(state_lock);
    std::string text;
    for (const std::string& message : violations) text += message + "\n";
    violations.clear();
    print_violations = false;
    return hand_over(text);
}

}  // extern "C"
