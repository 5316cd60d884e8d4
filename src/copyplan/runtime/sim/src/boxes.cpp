// The bytes that a memcpy or a memset names.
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

Box flat(const void* base, size_t bytes) { return {uintptr_t(base), bytes, 1, 1, 0, 0}; }

Lookup locate(const Box& box, User user, int device) {
    const long double span =
        (long double)(box.depth - 1) * box.slice_pitch + (long double)(box.height - 1) * box.pitch + box.width;
    if (span > 0x1p62L) return {nullptr, "more bytes than exist, out of bounds"};
    return locate(box.base, box.end() - box.base, user, device);
}

bool partly_registered(const Box& box) {
    const size_t bytes = box.end() - box.base;
    const auto registered = registration_meeting(box.base, bytes);
    return registered && !registered->holds(box.base, bytes);
}

std::string pitch_problem(size_t pitch, size_t width) {
    constexpr size_t largest_pitch = (size_t(1) << 31) - 1;
    if (width <= pitch && pitch <= largest_pitch) return "";
    return format("bad pitch %zu: it must be from the width, %zu, to %zu", pitch, width, largest_pitch);
}

}  // namespace sim
