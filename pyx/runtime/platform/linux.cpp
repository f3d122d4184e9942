#if defined(__linux__)
#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstring>

#include "runtime/platform.hpp"

void platform::advise_huge(void* start, size_t bytes) noexcept {
    const uintptr_t first = (uintptr_t(start) + HUGE_PAGE - 1) & -HUGE_PAGE, end = uintptr_t(start) + bytes;
    if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

size_t platform::cache_bytes([[maybe_unused]] int level) {
#if defined(__GLIBC__)
    const auto bytes = sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE);
    if (bytes > 0) return bytes;
#endif
    return 0;
}

int platform::allowed_cores() {
    cpu_set_t sets[8];  // of 1024 cores each, for the most that Linux can have
    if (sched_getaffinity(0, sizeof sets, sets)) return int(sysconf(_SC_NPROCESSORS_ONLN));
    return CPU_COUNT_S(sizeof sets, sets);
}

void platform::allow_cores(const std::vector<int>& cores) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int core : cores) CPU_SET(core, &set);
    if (!cores.empty()) sched_setaffinity(0, sizeof set, &set);
}

void* platform::find_openmp(const char* name) { return dlsym(RTLD_DEFAULT, name); }

bool platform::was_forked() {
    constexpr unsigned FORKED_WITHOUT_EXEC = 0x40;
    FILE* const file = std::fopen("/proc/self/stat", "r");
    if (!file) return false;
    char status[256];
    status[std::fread(status, 1, sizeof status - 1, file)] = 0;
    std::fclose(file);
    // The flags are the seventh field after the program's name, which may itself hold a bracket.
    unsigned flags = 0;
    if (const char* fields = std::strrchr(status, ')')) std::sscanf(fields, ") %*s %*s %*s %*s %*s %*s %u", &flags);
    return flags & FORKED_WITHOUT_EXEC;
}
#endif
