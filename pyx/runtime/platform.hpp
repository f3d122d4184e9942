// The calls that only Linux, or one kind of CPU, has. Each is a hint, so another system may do nothing.
#pragma once
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

namespace platform {

constexpr size_t HUGE_PAGE = 2 << 20;

// For the whole huge pages within a range.
inline void advise_huge([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) noexcept {
#ifdef MADV_HUGEPAGE
    const uintptr_t first = (uintptr_t(start) + HUGE_PAGE - 1) & -HUGE_PAGE, end = uintptr_t(start) + bytes;
    if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// For one turn of a loop that waits for another core.
inline void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
}

// Lets the calling thread run on these cores.
inline void allow_cores([[maybe_unused]] const std::vector<int>& cores) {
#ifdef __linux__
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int core : cores) CPU_SET(core, &set);
    if (!cores.empty()) sched_setaffinity(0, sizeof set, &set);
#endif
}

// Of level 2 or 3, or 0 if that is unknown.
inline long cache_bytes([[maybe_unused]] int level) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    return std::max(sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE), 0L);
#else
    return 0;
#endif
}

}  // namespace platform
