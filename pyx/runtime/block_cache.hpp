// An aligned allocator that keeps large freed blocks for reuse. Fresh pages cost a fault and a clearing each, which
// takes longer than most kernels here take to fill them.
#pragma once
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#ifdef __SANITIZE_ADDRESS__
#include <malloc.h>
#endif

#include "runtime/platform.hpp"

namespace block_cache {

using platform::advise_huge, platform::HUGE_PAGE;

constexpr size_t ALIGNMENT = 64;
constexpr size_t SMALLEST_KEPT = 64 << 10, MOST_BYTES_KEPT = 256 << 20, MOST_BLOCKS_KEPT = 32;
// Larger blocks bypass malloc, whose heap would hold on to their pages after they are freed.
constexpr size_t SMALLEST_MAPPED = 1 << 20;

inline std::mutex lock;

// Under a cap on the process's memory, kept blocks must not starve NumPy or the program itself.
inline size_t budget() { return std::min(MOST_BYTES_KEPT, platform::memory_limit() / 32); }

#ifdef __SANITIZE_ADDRESS__
// Exact blocks and no reuse, so that the sanitizer sees every stray access.
inline void* allocate(size_t bytes) noexcept {
    void* block;
    return posix_memalign(&block, ALIGNMENT, bytes) ? nullptr : block;
}
inline void release(void* block) noexcept { std::free(block); }
inline size_t capacity(void* block) { return malloc_usable_size(block); }
#else
// Sits just before each block.
struct Header {
    void* base;
    size_t capacity;
};

inline Header& header(void* block) { return static_cast<Header*>(block)[-1]; }
inline size_t capacity(void* block) { return header(block).capacity; }

// What is asked of the system for a block. The slack lets a mapped one start on a huge page.
inline size_t alignment_for(size_t capacity) { return capacity >= HUGE_PAGE ? HUGE_PAGE : ALIGNMENT; }
inline size_t extent_for(size_t capacity) { return capacity + ALIGNMENT + alignment_for(capacity); }

inline void* create(size_t capacity) {
    const size_t extent = extent_for(capacity), alignment = alignment_for(capacity);
    void* const base = capacity < SMALLEST_MAPPED ? std::malloc(extent) : platform::map_pages(extent);
    if (!base) return nullptr;
    char* const start = reinterpret_cast<char*>((uintptr_t(base) + alignment - 1) & -alignment);
    if (alignment == HUGE_PAGE) advise_huge(start, capacity);
    header(start + ALIGNMENT) = {base, capacity};
    return start + ALIGNMENT;
}

inline void destroy(void* block) {
    const auto [base, capacity] = header(block);
    if (capacity < SMALLEST_MAPPED) std::free(base);
    else platform::unmap_pages(base, extent_for(capacity));
}

// The rest of this state is guarded by `lock`.
inline void* kept[MOST_BLOCKS_KEPT];  // oldest first
inline size_t kept_blocks, kept_bytes;

inline void* take(size_t place) {
    void* block = kept[place];
    std::memmove(kept + place, kept + place + 1, (--kept_blocks - place) * sizeof(void*));
    kept_bytes -= capacity(block);
    return block;
}

inline void* reuse(size_t bytes) {
    const std::lock_guard guard(lock);
    for (int place = int(kept_blocks) - 1; place >= 0; place--) {  // the newest is likeliest to be in cache
        const size_t has = capacity(kept[place]);
        if (has >= bytes && has - bytes <= bytes / 4) return take(place);
    }
    return nullptr;
}

inline void* allocate(size_t bytes) noexcept {
    if (bytes > PTRDIFF_MAX) return nullptr;
    if (void* block = bytes >= SMALLEST_KEPT ? reuse(bytes) : nullptr) return block;
    // A little room to spare lets the block serve again when shapes grow step by step.
    const size_t step = bytes >= SMALLEST_KEPT && bytes < MOST_BYTES_KEPT ? std::bit_floor(bytes) / 16 : 1;
    if (void* block = create((bytes + step - 1) / step * step)) return block;
    const std::lock_guard guard(lock);
    while (kept_blocks) destroy(take(0));
    return create(bytes);
}

inline void release(void* block) noexcept {
    if (!block) return;
    const size_t bytes = capacity(block), most = bytes < 4 * SMALLEST_MAPPED ? MOST_BYTES_KEPT : budget();
    if (bytes < SMALLEST_KEPT || bytes > most) return destroy(block);
    const std::lock_guard guard(lock);
    while (kept_blocks == MOST_BLOCKS_KEPT || kept_bytes + bytes > most) destroy(take(0));
    kept[kept_blocks++] = block;
    kept_bytes += bytes;
}
#endif

}  // namespace block_cache
