// The floating-point state in which conversions give their promised bits.
#ifndef COPYPLAN_ROUNDING_H
#define COPYPLAN_ROUNDING_H
#include "common/prelude.h"

namespace cp {
inline namespace CP_SUPPORT {

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, whatever the application set.
class DefaultRounding {
 public:
  DefaultRounding() {
    if (differs()) set(kDefault);
  }
  DefaultRounding(const DefaultRounding&) = delete;
  ~DefaultRounding() {
    if (differs()) set(saved_);
  }

 private:
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  using State = uint32_t;
  static constexpr State kDefault = 0x1f80, kFlags = 0x3f;
  static State get() { State state; asm volatile("stmxcsr %0" : "=m"(state)); return state; }
  static void set(State state) { asm volatile("ldmxcsr %0" : : "m"(state) : "memory"); }
#elif defined(__aarch64__) && !defined(__CUDA_ARCH__)
  using State = uint64_t;
  static constexpr State kDefault = 0, kFlags = 0;
  static State get() { State state; asm volatile("mrs %0, fpcr" : "=r"(state)); return state; }
  static void set(State state) { asm volatile("msr fpcr, %0" : : "r"(state) : "memory"); }
#else
  using State = uint32_t;
  static constexpr State kDefault = 0, kFlags = 0;
  static State get() { return kDefault; }
  static void set(State) {}
#endif
  bool differs() const { return (saved_ & ~kFlags) != kDefault; }

  const State saved_ = get();
};

}  // namespace
}  // namespace cp
#endif
