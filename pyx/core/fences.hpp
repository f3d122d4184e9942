// Tells AddressSanitizer what it cannot see for itself. In any other build, all of this compiles to nothing.
#pragma once
#include <cstddef>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

// A fence is a gap between two parts of one allocation, which no access may touch.
namespace fence {

#ifdef __SANITIZE_ADDRESS__
constexpr int BYTES = 128;

inline void raise(char* begin, char* end) { __asan_poison_memory_region(begin, end - begin); }
inline void clear(char* begin, char* end) { __asan_unpoison_memory_region(begin, end - begin); }

// For an access by an intrinsic, which the compiler does not instrument.
inline void check(const void* begin, size_t bytes) {
    if (void* stray = __asan_region_is_poisoned(const_cast<void*>(begin), bytes))
        *static_cast<volatile char*>(stray) = 0;
}
#else
constexpr int BYTES = 0;

[[gnu::always_inline]] inline void raise(char*, char*) {}
[[gnu::always_inline]] inline void clear(char*, char*) {}
[[gnu::always_inline]] inline void check(const void*, size_t) {}
#endif

}  // namespace fence
