// The C library's heap.
#pragma once
#include <algorithm>
#include <climits>
#include <cstdlib>
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace platform {

// Only glibc needs telling: it gives freed memory back once it has 64 MB, and the next use pays for fresh pages.
inline void keep_freed_heap([[maybe_unused]] size_t bytes) {
#ifdef __GLIBC__
    mallopt(M_TRIM_THRESHOLD, int(std::min<size_t>(bytes, INT_MAX)));
    mallopt(M_MMAP_THRESHOLD, 32 << 20);  // where it would have crept up to, had the other setting not stopped it
#endif
}

}  // namespace platform
