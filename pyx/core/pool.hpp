// Aligned memory that keeps a few large freed blocks for reuse. Fresh pages cost a fault and a
// clearing each, which takes longer than most kernels here take to fill them.
#pragma once
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#ifdef __SANITIZE_ADDRESS__
#include <malloc.h>
#endif

namespace pool {

constexpr size_t ALIGNMENT = 64, HUGE_PAGE = 2 << 20;
constexpr size_t SMALLEST_KEPT = 64 << 10, MOST_BYTES_KEPT = 256 << 20, MOST_BLOCKS_KEPT = 16;

// Sits just before each block.
struct Header {
    void* base;
    size_t bytes;
};

inline std::mutex lock;
inline void* kept[MOST_BLOCKS_KEPT];  // oldest first
inline size_t kept_blocks, kept_bytes;

inline Header& header(void* block) { return static_cast<Header*>(block)[-1]; }

inline void* take(size_t place) {
    void* block = kept[place];
    std::memmove(kept + place, kept + place + 1, (--kept_blocks - place) * sizeof(void*));
    kept_bytes -= header(block).bytes;
    return block;
}

inline void* reuse(size_t bytes) {
    const std::lock_guard guard(lock);
    for (size_t place = kept_blocks; place--;) {  // the newest is likeliest to be in cache
        const size_t has = header(kept[place]).bytes;
        if (has >= bytes && has - bytes <= bytes / 4) return take(place);
    }
    return nullptr;
}

#ifdef __SANITIZE_ADDRESS__
// Exact blocks and no reuse, so that the sanitizer sees every stray access.
inline void* allocate(size_t bytes) noexcept {
    void* block;
    return posix_memalign(&block, ALIGNMENT, bytes) ? nullptr : block;
}
inline void release(void* block) noexcept { std::free(block); }
inline size_t size(void* block) { return malloc_usable_size(block); }
#else
inline size_t size(void* block) { return header(block).bytes; }

inline void* allocate(size_t bytes) noexcept {
    if (bytes > PTRDIFF_MAX) return nullptr;
    if (void* block = bytes >= SMALLEST_KEPT ? reuse(bytes) : nullptr) return block;
    void* base = std::malloc(bytes + sizeof(Header) + ALIGNMENT - 1);
    if (!base) return nullptr;
    const uintptr_t start = (uintptr_t(base) + sizeof(Header) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    void* block = reinterpret_cast<void*>(start);
    header(block) = {base, bytes};
#ifdef MADV_HUGEPAGE
    const uintptr_t first_page = (start + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    if (bytes >= 2 * HUGE_PAGE) madvise(reinterpret_cast<void*>(first_page), start + bytes - first_page, MADV_HUGEPAGE);
#endif
    return block;
}

inline void release(void* block) noexcept {
    if (!block) return;
    const size_t bytes = header(block).bytes;
    if (bytes < SMALLEST_KEPT || bytes > MOST_BYTES_KEPT) return std::free(header(block).base);
    const std::lock_guard guard(lock);
    while (kept_blocks == MOST_BLOCKS_KEPT || kept_bytes + bytes > MOST_BYTES_KEPT) std::free(header(take(0)).base);
    kept[kept_blocks++] = block;
    kept_bytes += bytes;
}
#endif

}  // namespace pool
