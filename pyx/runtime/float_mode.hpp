// The floating-point mode that all of the library's arithmetic is done in: round to nearest, keep denormals, and trap
// nothing. Frameworks change a thread's mode, and a new thread inherits the mode of the one that started it.
#pragma once
#include <cstdint>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace float_mode {

using Mode = std::uint64_t;

#if defined(__x86_64__)
constexpr Mode STANDARD = 0x1f80, STATUS_BITS = 0x3f;

inline Mode get() { return _mm_getcsr() & ~STATUS_BITS; }
inline void set(Mode mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
constexpr Mode STANDARD = 0;

inline Mode get() {
    Mode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
inline void set(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "adjoint-kernels runs on x86-64 and aarch64 only"
#endif

// Returns the thread's own mode, for `leave`. Reading the mode is cheap, but writing it is not.
inline Mode enter() {
    const Mode own = get();
    if (own != STANDARD) set(STANDARD);
    return own;
}

inline void leave(Mode own) {
    if (own != STANDARD) set(own);
}

}  // namespace float_mode
