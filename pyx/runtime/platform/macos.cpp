#if defined(__APPLE__)
#include <sys/sysctl.h>

#include <cstdint>

#include "runtime/platform.hpp"

namespace {

// 0 if the system has no such figure. One of four bytes fills the low half.
std::uint64_t figure(const char* name) {
    std::uint64_t value = 0;
    size_t bytes = sizeof value;
    return sysctlbyname(name, &value, &bytes, nullptr, 0) ? 0 : value;
}

}  // namespace

void platform::advise_huge(void*, size_t) noexcept {}

// Apple's fast cores share their second level, and have no third.
size_t platform::cache_bytes(int level) {
    const size_t second = figure("hw.perflevel0.l2cachesize"), sharers = figure("hw.perflevel0.cpusperl2");
    if (level == 2) return sharers ? second / sharers : 0;
    const size_t third = figure("hw.l3cachesize");
    return third ? third : second;
}

int platform::allowed_cores() { return int(figure("hw.activecpu")); }

void platform::allow_cores(const std::vector<int>&) {}

void* platform::find_openmp(const char*) { return nullptr; }

bool platform::was_forked() { return false; }
#endif
