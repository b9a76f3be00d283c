// The floating-point mode in which Tutti computes, whatever the calling thread's.
#pragma once

#include <cstdint>

namespace tutti {

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, as a GPU
// does. A thread that is in that mode already pays for one read of a register.
//
// Compilers move arithmetic across a change of mode. So what it covers has to be in a function that
// is called through a pointer, or to read its operands from memory and write its result there.
class IeeeFloatMode {
 public:
  IeeeFloatMode() : before_(read()) {
    if (differs()) write(kIeee);
  }
  IeeeFloatMode(IeeeFloatMode&&) = delete;
  ~IeeeFloatMode() {
    if (differs()) write(before_);
  }

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;                 // MXCSR
  static constexpr Mode kIeee = 0x1f80;  // all six traps masked
  static constexpr Mode kStickyFlags = 0x3f;

  static Mode read() { return __builtin_ia32_stmxcsr(); }
  static void write(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = uint64_t;  // FPCR
  static constexpr Mode kIeee = 0;
  static constexpr Mode kStickyFlags = 0;  // they have a register of their own

  static Mode read() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "Tutti runs on x86-64 and aarch64"
#endif

  bool differs() const { return (before_ & ~kStickyFlags) != kIeee; }

  Mode before_;
};

}  // namespace tutti
