// The floating-point mode in which Tutti computes, whatever the calling thread's.
#pragma once

#include <cfenv>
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
  IeeeFloatMode(const IeeeFloatMode&) = delete;
  IeeeFloatMode& operator=(const IeeeFloatMode&) = delete;
  ~IeeeFloatMode() {
    if (differs()) write(before_);
  }

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;                 // MXCSR
  static constexpr Mode kIeee = 0x1f80;  // all six traps masked
  static constexpr Mode kStickyFlags = 0x3f;

  bool differs() const { return (before_ & ~kStickyFlags) != kIeee; }
  static Mode read() { return __builtin_ia32_stmxcsr(); }
  static void write(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = uint64_t;  // FPCR
  static constexpr Mode kIeee = 0;

  bool differs() const { return before_ != kIeee; }
  static Mode read() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = std::fenv_t;
  static inline const Mode& kIeee = *FE_DFL_ENV;

  bool differs() const { return true; }
  static Mode read() {
    Mode mode;
    std::fegetenv(&mode);
    return mode;
  }
  static void write(const Mode& mode) { std::fesetenv(&mode); }
#endif

  Mode before_;
};

}  // namespace tutti
