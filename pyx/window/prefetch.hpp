// Fetches the memory that later passes will need, a little at each step of those that work in cache.
// Otherwise memory would idle while the CPU computes, and the CPU while memory streams.
#pragma once
#include "window/lanes.hpp"

namespace window {

struct Region {
    const char* start;
    i64 bytes, rows, pitch;
};

class Prefetcher {
  public:
    // A loop keeps one of these in registers.
    class Cursor {
      public:
        explicit Cursor(Prefetcher& owner) : owner_(owner), next_(owner.next_), end_(owner.end_) {}
        ~Cursor() { owner_.next_ = next_; }

        // For a step that makes so many bytes. At this pace two regions last for about three passes.
        ALWAYS_INLINE void advance(int bytes) {
            if (next_ >= end_) return;
            const int paced = bytes * 3 / 4;
            UNROLLED for (int line = 0; line < paced; line += CACHE_LINE)
                fetch_line(next_ + line);
            next_ += paced;
        }

        // So many bytes, from as many rows as it takes.
        ALWAYS_INLINE void fetch(int bytes) {
            for (int done = 0; done < bytes; done += CACHE_LINE) {
                refill();
                if (next_ >= end_) return;
                fetch_line(next_);
                next_ += CACHE_LINE;
            }
        }

        // Between loops.
        ALWAYS_INLINE void refill() {
            if (next_ < end_ || owner_.region_ == owner_.count_) return;
            owner_.next_row();
            next_ = owner_.next_;
            end_ = owner_.end_;
        }

      private:
        ALWAYS_INLINE static void fetch_line(const char* line) {
            constexpr int TO_READ = 0, INTO_SECOND_LEVEL = 2;
            __builtin_prefetch(line, TO_READ, INTO_SECOND_LEVEL);
        }

        Prefetcher& owner_;
        const char *next_, *end_;
    };

    void add(Region region) {
        if (region.bytes > 0 && region.rows > 0) regions_[count_++] = region;
    }

  private:
    void next_row() {
        Region& region = regions_[region_];
        next_ = region.start;
        end_ = next_ + region.bytes;
        region.start += region.pitch;
        region.rows--;
        if (!region.rows) region_++;
    }

    static constexpr int MOST_REGIONS = 3;  // values, positions and inputs

    Region regions_[MOST_REGIONS];
    int count_ = 0, region_ = 0;
    const char *next_ = nullptr, *end_ = nullptr;
};

}  // namespace window
