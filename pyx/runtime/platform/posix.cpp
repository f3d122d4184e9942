// What Linux and macOS do alike.
#if !defined(_WIN32)
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdint>

#include "runtime/platform.hpp"

void* platform::map_pages(size_t bytes) noexcept {
    void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? nullptr : start;
}

void platform::unmap_pages(void* start, size_t bytes) noexcept { munmap(start, bytes); }

size_t platform::memory_limit() noexcept {
    size_t bytes = SIZE_MAX;
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA})
        if (rlimit limit; !getrlimit(resource, &limit)) bytes = std::min<size_t>(bytes, limit.rlim_cur);
    return bytes;
}

void platform::on_fork(Handler before, Handler in_parent, Handler in_child) {
    pthread_atfork(before, in_parent, in_child);
}
#endif
