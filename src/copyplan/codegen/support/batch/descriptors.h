// Describing copies to the batch kernels, and launching those.
#ifndef COPYPLAN_DESCRIPTORS_H
#define COPYPLAN_DESCRIPTORS_H
#include "common/batch_walk.h"
#include "copy/launch.h"
#include "handle/list.h"

namespace cp {
inline namespace CP_SUPPORT {

// Loads in flight that keep the bus busy. More blocks would only hold more multiprocessors.
constexpr int64_t kBusBytes = 256 << 10;
constexpr int64_t kBusLine = 128;
constexpr int64_t kMostResidentBytes = 64 << 20;

// Whether a `Member` can describe the copy.
inline bool fits_a_batch(const Copy& copy) {
  bool fits = copy.run * copy.rows() <= kLargestMember;
  for (int at = 0; at < copy.rank; ++at) {
    fits &= max(magnitude(copy.axes[at].stride[kSrc]), magnitude(copy.axes[at].stride[kDst])) <= INT32_MAX;
  }
  return fits;
}

// Starts as all zeros.
//
// Launches carry the descriptors in their parameters until `make_resident` puts them on the device, where they
// never change and last as long as the handle. Either way, queued and recorded work needs no protection.
class Descriptors {
 public:
  static bool available(const Context& cx) { return cx.kernels[kResidentKernel] && cx.kernels[kInlineKernel]; }

  void clear() {
    members_.size = axes_.size = 0;
    units_ = items_ = bytes_ = rounds_ = first_axis_ = 0;
    resident_ = nullptr;
  }

  void release() {
    members_.release();
    axes_.release();
  }

  // The copy is walked in its own order, which is that of the end `ordered`. If that end is a stream, members
  // come in the order of their positions. False if there is no memory.
  bool add(const Copy& copy, End ordered, bool is_stream) {
    const int word = copy.aligned_word();
    Member member = {{int64_t(copy.base[kSrc]), int64_t(copy.base[kDst])}, uint32_t(units_), 0, 0, 0, kWordsMember, uint8_t(word), 0};
    Axis first = words_of_run(copy, word);
    if (word <= 4 && copy.run >= kLongRow) {
      // A row that starts anywhere touches at most this many aligned slots.
      first = {(copy.run + 30) / 16, {copy.run, copy.run}};
      member.kind = kRowsMember;
    } else if (!is_stream && copy.is_dense(ordered)) {
      member.lead = uint8_t(member.ends[ordered] % kBusLine / word);
    }
    member.items = uint32_t(first.extent * copy.rows());
    MemberAxis axes[kMostAxes + 1];
    if (member.kind == kRowsMember || (copy.rank > 0 && first.extent > 1)) set_axis(axes[member.rank++], first, 1);
    for (int at = 0; at < copy.rank; ++at) set_axis(axes[member.rank++], copy.axes[at], 1);
    if (member.rank && (first_axis_ + member.rank != axes_.size || memcmp(&axes_[first_axis_], axes, member.rank * sizeof *axes))) {
      first_axis_ = axes_.size;
      if (!axes_.add(axes, member.rank)) return false;
    }
    member.first_axis = uint32_t(first_axis_);
    const int64_t units = divide_up(member.items + member.lead, kUnitItems);
    units_ += units;
    items_ += member.items;
    // Slots move one after another, and those that are shifted wait about twice.
    rounds_ += member.kind == kRowsMember ? 2 * divide_up(member.items, kBlockThreads) : units;
    bytes_ += copy.run * copy.rows();
    return units_ <= INT32_MAX && members_.add(member);
  }

  int64_t members() const { return members_.size; }
  int64_t bytes() const { return bytes_; }
  // Whether a warp's words typically fill a line of the bus.
  bool has_wide_words() const { return 32 * bytes_ >= kBusLine * items_; }
  bool resident() const { return resident_; }

  // `budget` counts the device memory that descriptors have taken. Without it or without memory, nothing changes.
  void make_resident(Context& cx, int64_t& budget) {
    const int64_t size = owners_offset() + units_ * sizeof(uint32_t);
    char* const image = budget + size <= kMostResidentBytes ? static_cast<char*>(malloc(size)) : nullptr;
    if (!image) return;
    memcpy(image, members_.items, axes_offset());
    if (axes_.size) memcpy(image + axes_offset(), axes_.items, axes_.size * sizeof(MemberAxis));
    uint32_t* const owners = reinterpret_cast<uint32_t*>(image + owners_offset());
    for (uint32_t unit = 0, owner = 0; unit < units_; owners[unit++] = owner) {
      owner += owner + 1 < members_.size && members_[owner + 1].first_unit == unit;
    }
    const RelaxedCapture relaxed;
    const int64_t known = cx.captures.constants.size;
    if (cx.constant(image, size, &resident_) != kOk) resident_ = nullptr;
    if (cx.captures.constants.size > known) budget += size;
    free(image);
  }

  // Moves the members from `first` up to `end`.
  int32_t launch_members(Context& cx, int64_t first, int64_t end, bool over_bus) const {
    return first < end ? launch(cx, {members_[first].first_unit, end_unit(end - 1), {0, 0}, 0, 0, -1}, first, over_bus) : kOk;
  }

  // Moves the bytes of the end `stream` from `low` up to `high`, which lie from `buffer` on.
  int32_t launch_part(Context& cx, End stream, int64_t low, int64_t high, char* buffer, bool over_bus) const {
    const int64_t first = member_at(stream, low), last = member_at(stream, high - 1);
    BatchRange range = {unit_at(first, stream, low), min(unit_at(last, stream, high + 15) + 1, end_unit(last)), {0, 0}, low, high, stream};
    range.origins[stream] = int64_t(buffer) - low;
    return launch(cx, range, first, over_bus);
  }

 private:
  static constexpr int kResidentKernel = copy_kernel(Family::kBatch, 0, 0), kInlineKernel = copy_kernel(Family::kInlineBatch, 0, 0);

  int64_t axes_offset() const { return members_.size * sizeof(Member); }
  int64_t owners_offset() const { return axes_offset() + axes_.size * sizeof(MemberAxis); }
  uint32_t end_unit(int64_t member) const { return member + 1 < members_.size ? members_[member + 1].first_unit : uint32_t(units_); }

  // The last member that starts at or before `position`, or else the first.
  int64_t member_at(End stream, int64_t position) const {
    return last_at_most(members_.size, position, [&](int64_t at) { return members_[at].ends[stream]; });
  }

  // The unit that holds a position of the stream, were rows aligned. If not, that or the next one does.
  uint32_t unit_at(int64_t at, End stream, int64_t position) const {
    const Member& member = members_[at];
    const int64_t byte = max(position - member.ends[stream], 0);
    int64_t item = byte / member.word;
    if (member.kind == kRowsMember) {
      const MemberAxis& slots = axes_[member.first_axis];
      item = byte / slots.src_stride * slots.extent.value + byte % slots.src_stride / 16;
    }
    return member.first_unit + uint32_t(min(item, member.items - 1) / kUnitItems);
  }

  int64_t blocks(const BatchRange& range, bool over_bus) const {
    const int64_t units = range.end_unit - range.first_unit;
    return over_bus ? min(units, divide_up(kBusBytes, divide_up(bytes_, rounds_))) : units;
  }

  // `member` holds the range's first unit.
  int32_t launch(Context& cx, BatchRange range, int64_t member, bool over_bus) const {
    if (resident_) {
      Batch batch = {range, reinterpret_cast<const uint32_t*>(resident_ + owners_offset()), reinterpret_cast<const Member*>(resident_),
                     reinterpret_cast<const MemberAxis*>(resident_ + axes_offset())};
      void* arguments[] = {&batch};
      return cx.launch(kResidentKernel, blocks(range, over_bus), kBlockThreads, arguments);
    }
    for (InlineBatch batch; range.first_unit < range.end_unit; range.first_unit = batch.range.end_unit) {
      member += fill(batch, range, member);
      void* arguments[] = {&batch};
      CP_TRY(cx.launch(kInlineKernel, blocks(batch.range, over_bus), kBlockThreads, arguments));
    }
    return kOk;
  }

  // Takes as many of the range's members, from `first` on, as there is room for. Returns their number.
  int64_t fill(InlineBatch& batch, const BatchRange& range, int64_t first) const {
    const uint32_t first_axis = members_[first].first_axis;
    int64_t count = 0, axes = 0;
    for (; first + count < members_.size && members_[first + count].first_unit < range.end_unit; ++count) {
      Member member = members_[first + count];
      member.first_axis -= first_axis;
      const int64_t with_its = max(axes, member.first_axis + member.rank);
      if ((count + 1) * sizeof(Member) + with_its * sizeof(MemberAxis) > sizeof batch.data) break;
      memcpy(batch.data + count * sizeof(Member), &member, sizeof member);
      axes = with_its;
    }
    if (axes) memcpy(batch.data + count * sizeof(Member), &axes_[first_axis], axes * sizeof(MemberAxis));
    batch.range = range;
    batch.range.end_unit = min(range.end_unit, end_unit(first + count - 1));
    batch.count = count;
    return count;
  }

  List<Member> members_;
  List<MemberAxis> axes_;
  int64_t first_axis_;  // Of the last member that has any.
  int64_t units_, items_, bytes_;
  int64_t rounds_;  // The times that a block waits for its loads.
  char* resident_;
};

}  // namespace
}  // namespace cp
#endif
