// The floating-point mode that all of the library's arithmetic is done in: round to nearest, keep denormals, and trap
// nothing. Frameworks change a thread's mode, and a new thread inherits the mode of the one that started it.
#pragma once
#include <cfenv>
#include <cstdint>
#include <utility>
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

// The CPU's own flag would not do, since NumPy clears that, and so does setting the mode.
inline thread_local bool has_overflowed = false;

inline void note_overflow() {
    if (!std::fetestexcept(FE_OVERFLOW)) return;
    std::feclearexcept(FE_OVERFLOW);
    has_overflowed = true;
}

// Whether this thread's arithmetic, or that of the tasks which it launched, has overflowed since it last asked.
inline bool take_overflow() {
    note_overflow();
    return std::exchange(has_overflowed, false);
}

}  // namespace float_mode
