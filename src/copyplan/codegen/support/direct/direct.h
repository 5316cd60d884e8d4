// The functions behind `copyplan.copy` and `copyplan.copy_many`. Their handle has every copy kernel.
#ifndef COPYPLAN_DIRECT_H
#define COPYPLAN_DIRECT_H
#include "direct/pairs.h"
#include "handle/call.h"
#include "variants/mixed.h"

namespace cp {
inline namespace CP_SUPPORT {

inline int32_t run_pairs(Context& cx, const Table& table) {
  const Schedule* const schedule = schedule_of(cx, 0, table);
  cx.sides_meet = !schedule || !schedule->sides_apart();
  return schedule ? schedule->run(cx, 0, true, run_variants) : run_any_in_turn(cx, table, true);
}

// `words` are the number of pairs, whether they may convert, then the addresses, then the layouts.
extern "C" int32_t copyplan_direct_copy(void* handle, const int64_t* words, void* stream) {
  const int64_t pairs = words[0], *const addresses = words + 2;
  static const DeviceArray none[] = {{}};
  PairTable copies(words[1]);
  const auto check = [&] { return copies.add_all(addresses, reinterpret_cast<const ArrayLayout*>(addresses + 2 * pairs), pairs); };
  const auto steps = [&](Context& cx) { return copies.several() ? run_pairs(cx, copies.table()) : run_any_in_turn(cx, copies.table(), true); };
  return call(handle, stream, addresses, none, check, steps);
}

// Whether the stream records its work. If CUDA cannot tell, the call that uses the stream will say why.
extern "C" int32_t copyplan_direct_records(void* stream) {
  bool capturing = false;
  is_capturing(static_cast<cudaStream_t>(stream), capturing);
  return capturing;
}

// Makes a new handle the one for all the copies on a device.
extern "C" int32_t copyplan_direct_place(void* handle, int32_t device) {
  Context& cx = *static_cast<Context*>(handle);
  cx.device_plus_one = device + 1;
  cx.serves_process = true;
  return kOk;
}

// The device that holds `address`; else that of `stream`, unless it is capturing; else the current one. Both may be null.
extern "C" int32_t copyplan_direct_device_of(const void* address, void* stream, int32_t* device) {
  int devices = 0;
  CP_CUDA(cudaGetDeviceCount(&devices));
  *device = 0;
  if (devices < 2) return kOk;
  cudaPointerAttributes found = {};
  if (address) CP_CUDA(cudaPointerGetAttributes(&found, address));
  if (found.type == cudaMemoryTypeDevice) return *device = found.device, kOk;
  bool capturing = false;
  if (stream) CP_TRY(is_capturing(static_cast<cudaStream_t>(stream), capturing));
  CP_CUDA(stream && !capturing ? cudaStreamGetDevice(static_cast<cudaStream_t>(stream), device) : cudaGetDevice(device));
  return kOk;
}

}  // namespace
}  // namespace cp
#endif
