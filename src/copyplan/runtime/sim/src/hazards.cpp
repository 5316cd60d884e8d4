// Finds work on two streams that touches one byte, one side writing, with nothing to order the two.
//
// Work runs only when the host waits for it, so whatever is queued afterwards follows it. Only
// items that were queued at the same time can be unordered, and other work costs nothing here.
#include <algorithm>

#include "streams.h"

namespace sim {

bool accesses_wanted = false;

namespace {

constexpr size_t page_bytes = 4096, page_words = page_bytes / 64;

// A bit for each byte of a page that was read, and one for each that was written.
struct Touched {
    uint64_t bits[2][page_words];
};

struct Past {
    std::string name;
    uint64_t position;      // In its stream, from 1.
    uint64_t items_queued;  // When it ran.
};

struct Visit {
    std::shared_ptr<Past> by;
    Touched touched;
};

std::map<uintptr_t, Touched> footprint;  // Of the running item, by page.
struct {
    uintptr_t page;
    Touched* touched;
} recent_page[2];

// By page and stream, oldest first.
std::map<uintptr_t, std::map<uintptr_t, std::vector<Visit>>> history;
std::map<uintptr_t, std::shared_ptr<Past>> latest;

bool follows(const Item& item, uintptr_t stream, const Past& past) {
    return item.serial > past.items_queued || count_in(item.after, stream) >= past.position;
}

bool follows_history(const Stream& stream) {
    return std::all_of(latest.begin(), latest.end(), [&](auto& entry) {
        return entry.first == stream.id || follows(stream.queue.front(), entry.first, *entry.second);
    });
}

bool others_follow(const Stream& stream) {
    return std::all_of(streams.begin(), streams.end(), [&](auto& entry) {
        const Stream& other = entry.second;
        return &other == &stream || other.queue.empty() ||
               count_in(other.queue.front().after, stream.id) > stream.finished;
    });
}

// The first byte of the page that both touch and one writes, or -1.
int clash(const Touched& a, const Touched& b) {
    for (size_t word = 0; word < page_words; ++word) {
        const uint64_t both =
            (a.bits[1][word] & (b.bits[0][word] | b.bits[1][word])) | (a.bits[0][word] & b.bits[1][word]);
        if (both) return int(64 * word) + __builtin_ctzll(both);
    }
    return -1;
}

void report(const Item& item, const Past& past, uintptr_t address) {
    const Region* region = region_at(address);
    const std::string place =
        region ? format("offset %zu of %s", size_t(address - region->begin), region->name.c_str()) : "one byte";
    violation(format("%s and %s on another stream are unordered, and both touch %s, which one of them writes",
                     item.work->name().c_str(), past.name.c_str(), place.c_str()));
}

void compare_with_history(const Stream& stream) {
    const Item& item = stream.queue.front();
    for (const auto& [page, touched] : footprint) {
        const auto found = history.find(page);
        if (found == history.end()) continue;
        for (const auto& [id, visits] : found->second) {
            if (id == stream.id) continue;
            for (auto at = visits.rbegin(); at != visits.rend() && !follows(item, id, *at->by); ++at) {
                const int byte = clash(touched, at->touched);
                if (byte >= 0) return report(item, *at->by, page * page_bytes + byte);
            }
        }
    }
}

void remember(const Stream& stream) {
    const auto past = std::make_shared<Past>(Past{stream.queue.front().work->name(), stream.finished + 1, items_queued});
    latest[stream.id] = past;
    for (const auto& [page, touched] : footprint) history[page][stream.id].push_back({past, touched});
}

void forget_settled_history() {
    for (const auto& [id, stream] : streams) {
        if (!stream.queue.empty() && !follows_history(stream)) return;
    }
    history.clear();
    latest.clear();
}

}  // namespace

void note_access(uintptr_t address, size_t bytes, bool write) {
    auto& recent = recent_page[write];
    while (bytes) {
        const uintptr_t page = address / page_bytes;
        if (!recent.touched || recent.page != page) recent = {page, &footprint[page]};
        const size_t bit = address % 64, taken = std::min(bytes, 64 - bit);
        recent.touched->bits[write][address % page_bytes / 64] |= ~uint64_t(0) >> (64 - taken) << bit;
        address += taken;
        bytes -= taken;
    }
}

void note_access(const Box& box, bool write) {
    for (size_t row = 0; row < box.rows(); ++row) note_access(box.row(row), box.width, write);
}

void run_checked(const Stream& stream) {
    if (!latest.empty()) forget_settled_history();
    const bool for_later = !others_follow(stream), for_earlier = !follows_history(stream);
    accesses_wanted = for_later || for_earlier;
    stream.queue.front().work->run();
    accesses_wanted = false;
    if (for_earlier) compare_with_history(stream);
    if (for_later) remember(stream);
    footprint.clear();
    recent_page[0] = recent_page[1] = {};
}

}  // namespace sim
