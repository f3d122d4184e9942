#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <bit>
#include <cstdint>

#include "runtime/platform.hpp"

void* platform::map_pages(size_t bytes) noexcept {
    return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void platform::unmap_pages(void* start, size_t) noexcept { VirtualFree(start, 0, MEM_RELEASE); }

// Large pages take a privilege that users do not have.
void platform::advise_huge(void*, size_t) noexcept {}

size_t platform::memory_limit() noexcept {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
    QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr);
    const DWORD limits = job.BasicLimitInformation.LimitFlags;
    if (limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY) return job.ProcessMemoryLimit;
    return limits & JOB_OBJECT_LIMIT_JOB_MEMORY ? job.JobMemoryLimit : SIZE_MAX;
}

size_t platform::cache_bytes(int level) {
    DWORD bytes = 0;
    GetLogicalProcessorInformation(nullptr, &bytes);
    std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
    if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 0;
    for (const auto& part : parts)
        if (part.Relationship == RelationCache && part.Cache.Level == level) return part.Cache.Size;
    return 0;
}

// A mask covers one group of at most 64 cores, so it counts only where the user has narrowed it.
int platform::allowed_cores() {
    DWORD_PTR allowed, present;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) && allowed != present)
        return std::popcount(allowed);
    return int(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

void platform::allow_cores(const std::vector<int>&) {}

void* platform::find_openmp(const char*) { return nullptr; }

void platform::on_fork(Handler, Handler, Handler) {}

bool platform::was_forked() { return false; }
#endif
