// All that the library asks of the operating system. `platform/` has a file for each kind of system, so that no other
// file sees a system's headers, or their macros.
#pragma once
#include <cstddef>
#include <vector>

namespace platform {

// Memory

constexpr size_t HUGE_PAGE = 2 << 20;

// Whole pages, which go back to the system when they are unmapped. Null if there are none.
void* map_pages(size_t bytes) noexcept;
void unmap_pages(void* start, size_t bytes) noexcept;

// A hint for the whole huge pages within a range.
void advise_huge(void* start, size_t bytes) noexcept;

// The cap on this process's memory, which is vast if there is none.
size_t memory_limit() noexcept;

// Of level 2 for one core, or of level 3 in all. 0 if that is unknown.
size_t cache_bytes(int level);

// Threads

// What two cores write must lie this far apart. It is a cache line of Apple's CPUs, and a pair of lines that Intel's
// fetch together.
constexpr size_t UNSHARED_BYTES = 128;

// How many cores this process may run on.
int allowed_cores();

// A hint that the calling thread may run on these cores.
void allow_cores(const std::vector<int>& cores);

// For one turn of a loop that waits for another core.
inline void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
}

// A function of the OpenMP runtime that PyTorch has loaded, or null. Only on Linux is a process known to share one
// runtime, with GCC's entry points.
void* find_openmp(const char* name);

// Forks

using Handler = void (*)();

void on_fork(Handler before, Handler in_parent, Handler in_child);

// Whether this process is a copy of another, whose threads it lacks, even if the fork came before this library was
// loaded. It is known wherever `find_openmp` finds anything.
bool was_forked();

}  // namespace platform
