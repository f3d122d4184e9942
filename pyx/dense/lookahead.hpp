// Prefetching that a kernel spreads through its arithmetic, so that memory and the multipliers work at once.
#pragma once
#include "core/caches.hpp"

// Zen 5, with AVX-512, keeps the most misses in flight from the first level. Zen 3 does from the second.
constexpr Cache AHEAD = VECTOR_BYTES == 64 ? Cache::first : Cache::second;

// `runs` runs of `bytes` each, `pitch` bytes apart.
struct Region {
    const char* first = nullptr;
    i64 runs = 0, bytes = 0, pitch = 0;

    i64 lines() const {
        return runs * (ceil_div(bytes, CACHE_LINE) + ((std::uintptr_t(first) | pitch) % CACHE_LINE != 0));
    }
};

class Lookahead {
  public:
    Lookahead() = default;

    // Covers the region in `turns` calls of `advance`.
    Lookahead(Region region, i64 turns) {
        if (!region.runs) return;
        if (region.pitch == region.bytes) region = {region.first, 1, region.runs * region.bytes, region.pitch};
        start_ = std::uintptr_t(region.first);
        line_ = start_ & -CACHE_LINE;
        runs_ = region.runs;
        bytes_ = region.bytes;
        pitch_ = region.pitch;
        burst_ = ceil_div(region.lines(), std::max<i64>(turns, 1)) * CACHE_LINE;
    }

    ALWAYS_INLINE void advance() {
        for (i64 left = burst_; runs_;) {
            const std::uintptr_t end = start_ + bytes_, first = line_,
                                 stop = std::min<std::uintptr_t>(end, first + left);
            std::uintptr_t line = first;
            do {
                prefetch<AHEAD>(reinterpret_cast<const char*>(line), 0);
                line += CACHE_LINE;
            } while (line < stop);
            if (line < end) line_ = line;
            else start_next_run();
            left -= line - first;
            if (!left) return;
        }
    }

  private:
    ALWAYS_INLINE void start_next_run() {
        runs_--;
        start_ += pitch_;
        line_ = start_ & -CACHE_LINE;
    }

    std::uintptr_t start_ = 0, line_ = 0;
    i64 runs_ = 0, bytes_ = 0, pitch_ = 0, burst_ = 0;
};
