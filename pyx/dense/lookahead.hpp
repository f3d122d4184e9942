// Prefetching that a kernel spreads through its arithmetic, so that memory and the multipliers work at once.
#pragma once
#include "core/simd.hpp"

class Lookahead {
  public:
    Lookahead() = default;

    // `runs` runs of `bytes` each, `pitch` bytes apart, to be covered by `turns` calls of `advance`.
    Lookahead(const char* first, i64 runs, i64 bytes, i64 pitch, i64 turns) {
        if (pitch == bytes) bytes *= std::exchange(runs, 1);
        start_ = std::uintptr_t(first), line_ = start_ & -CACHE_LINE;
        runs_ = runs, bytes_ = bytes, pitch_ = pitch;
        const i64 straddles = (start_ | pitch) % CACHE_LINE != 0;
        burst_ = ceil_div(runs * (ceil_div(bytes, CACHE_LINE) + straddles), std::max<i64>(turns, 1));
    }

    ALWAYS_INLINE void advance() {
        if (!runs_) return;
        std::uintptr_t line = line_;
        for (i64 left = burst_; left--;) {
            __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
            if ((line += CACHE_LINE) < start_ + bytes_) continue;
            if (!--runs_) return;
            line = (start_ += pitch_) & -CACHE_LINE;
        }
        line_ = line;
    }

  private:
    std::uintptr_t start_ = 0, line_ = 0;
    i64 runs_ = 0, bytes_ = 0, pitch_ = 0, burst_ = 0;
};
