// Runs one tasklet's code on the host for the reference. It shares nothing with generated code.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

template <class A, class B>
auto min(A a, B b) { return b < a ? b : a; }

template <class A, class B>
auto max(A a, B b) { return a < b ? b : a; }

namespace reference {

// Where a connector's element and its certainty are in each iteration.
// For a symbol or a map parameter, `offsets` holds its values.
struct Port {
    char* data;
    uint8_t* certainty;
    const int64_t* offsets;
};

template <class T>
struct Plain {
    using Value = T;
    using Stored = T;
    static T decode(T stored) { return stored; }
    static T encode(T value) { return value; }
};

template <class T>
struct Complex {
    T re, im;
};

// A 16-bit float with this many bits of mantissa, converted by arithmetic.
template <int mantissa>
struct Narrow {
    using Value = float;
    using Stored = uint16_t;
    static constexpr int one = 1 << mantissa;
    static constexpr int infinity = 0x8000 - one;
    static constexpr int bias = infinity / one / 2;

    static float decode(uint16_t stored) {
        const int magnitude = stored & 0x7FFF, exponent = magnitude / one;
        float value = ldexpf(magnitude % one + (exponent ? one : 0), max(exponent, 1) - bias - mantissa);
        if (magnitude >= infinity) value = magnitude == infinity ? INFINITY : NAN;
        return stored & 0x8000 ? -value : value;
    }

    static uint16_t encode(float value) {
        if (isnan(value)) return 0x7FFF;
        const int sign = signbit(value) ? 0x8000 : 0;
        if (isinf(value) || value == 0) return sign | (value == 0 ? 0 : infinity);
        const int exponent = max(ilogbf(value), 1 - bias);
        const int units = int(nearbyint(ldexp(fabs(double(value)), mantissa - exponent)));
        return sign | min((exponent + bias - 1) * one + units, infinity);
    }
};

using float16_format = Narrow<10>;
using bfloat16_format = Narrow<7>;
using float32_format = Plain<float>;
using float64_format = Plain<double>;
using complex64_format = Plain<Complex<float>>;
using complex128_format = Plain<Complex<double>>;
using bool_format = Plain<bool>;
using int8_format = Plain<int8_t>;
using int16_format = Plain<int16_t>;
using int32_format = Plain<int32_t>;
using int64_format = Plain<int64_t>;
using uint8_format = Plain<uint8_t>;
using uint16_format = Plain<uint16_t>;
using uint32_format = Plain<uint32_t>;
using uint64_format = Plain<uint64_t>;

constexpr uint8_t undefined = 3;

// One execution of a tasklet.
struct Step {
    const Port* ports;
    int64_t iteration;
    uint8_t certainty;

    int64_t variable(int index) { return ports[index].offsets[iteration]; }

    template <class Format>
    typename Format::Value read(int index) {
        const int64_t offset = ports[index].offsets[iteration];
        certainty = max(certainty, ports[index].certainty[offset]);
        typename Format::Stored stored;
        memcpy(&stored, ports[index].data + offset * sizeof stored, sizeof stored);
        return Format::decode(stored);
    }

    template <class Format>
    void write(int index, typename Format::Value value) {
        const int64_t offset = ports[index].offsets[iteration];
        ports[index].certainty[offset] = certainty;
        const typename Format::Stored stored = Format::encode(value);
        memcpy(ports[index].data + offset * sizeof stored, &stored, sizeof stored);
    }
};

}  // namespace reference

extern "C" void reference_run(void (*tasklet)(reference::Step&), const reference::Port* ports, int64_t count,
                              uint8_t certainty) {
    for (int64_t iteration = 0; iteration < count; ++iteration) {
        reference::Step step = {ports, iteration, certainty};
        tasklet(step);
    }
}
