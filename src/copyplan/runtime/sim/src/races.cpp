// Finds two threads of a block that touch one byte, one of them writing, with no barrier between.
#include <algorithm>

#include "simulator.h"

namespace sim {
namespace {

constexpr size_t cell_bytes = 16;
constexpr int table_bits = 16;
constexpr size_t table_size = size_t(1) << table_bits;

// Threads are numbered from 1 here, and 0 is none.
constexpr uint16_t many = many_threads + 1;

struct Cell {
    uintptr_t index;
    uint64_t interval;
    uint16_t writer[cell_bytes], reader[cell_bytes];
};

// An open hash table. A cell of an earlier interval counts as free, so nothing is ever cleared.
Cell table[table_size];
uint64_t interval = 1;
size_t cells_used = 0;

// Null for new addresses once the table is half full: a block is followed over 512 KiB between barriers.
Cell* find_cell(uintptr_t index) {
    for (size_t slot = index * 0x9E3779B97F4A7C15u >> (64 - table_bits);; slot = (slot + 1) % table_size) {
        Cell& cell = table[slot];
        if (cell.interval != interval) {
            if (cells_used == table_size / 2) return nullptr;
            ++cells_used;
            return &(cell = {index, interval, {}, {}});
        }
        if (cell.index == index) return &cell;
    }
}

}  // namespace

void forget_accesses() {
    ++interval;
    cells_used = 0;
}

int racing_thread(uintptr_t address, size_t bytes, bool write, unsigned thread) {
    const uint16_t self = uint16_t(thread + 1);
    for (const uintptr_t end = address + bytes; address < end;) {
        const size_t first = address % cell_bytes, stop = std::min(cell_bytes, first + (end - address));
        Cell* cell = find_cell(address / cell_bytes);
        for (size_t byte = first; cell && byte < stop; ++byte) {
            uint16_t &writer = cell->writer[byte], &reader = cell->reader[byte];
            if (writer && writer != self) return writer - 1;
            const bool other_reader = reader && reader != self;
            if (write && other_reader) return reader - 1;
            if (write) {
                writer = self;
            } else {
                reader = other_reader ? many : self;
            }
        }
        address += stop - first;
    }
    return -1;
}

}  // namespace sim
