// Works out the permutations that bring the taps of a group of neighbouring outputs into their lanes.
#pragma once
#include <bit>

#include "core/access.hpp"
#include "core/range.hpp"
#include "window/problem.hpp"

namespace window {

// Lanes of any type are permuted as these.
using Words = Vec<std::int32_t>;

// The inputs of a group are loaded in chunks of one vector, and each chunk is permuted a few times. If the outputs
// fill half a vector or less, each shares out its taps among several lanes, which lie `width` apart.
template <class T>
struct Group {
    static constexpr int L = LANES<T>, WORDS = sizeof(T) / sizeof(std::int32_t);

    struct Picks {
        Words words;  // negative in a lane that takes nothing
    };

    struct Chunk {
        Vec<Bits<T>> positions;
        i64 offset, count;  // as far as its last tap
        std::vector<Picks> picks;
    };

    Vec<T> divisors = splat(T(1));  // each output's count of columns
    Interval cycles;                // in which it recurs
    i64 output, count, width;       // in the first of those
    i64 reach = 0;                  // the end of its loads
    std::vector<Chunk> chunks;

    // A chunk starts at `latest` or before, so that it ends within its row even in the last cycle.
    Group(const Dim& dim, i64 channels, Range outputs, Interval cycles, i64 latest)
        : cycles(cycles), output(outputs.first), count(outputs.count), width(i64(std::bit_ceil(u64(count)))) {
        Span left[L];  // each output's taps that no chunk has taken, as places in the row
        for (i64 lane = 0; lane < count; lane++) {
            const i64 pixel = (output + lane) / channels;
            const Span span = dim.axis.span(pixel);
            left[lane] = {span.first * channels + (output + lane) % channels, span.count};
            divisors[lane] = T(dim.counted.span(pixel).count);
        }
        const i64 step = dim.axis.step() * channels;
        for (i64 first = first_tap(left); first >= 0; first = first_tap(left)) {
            const i64 offset = std::min(first, latest);
            Chunk& chunk = chunks.emplace_back(take_chunk(left, offset, step));
            for (int lane = 0; lane < L; lane++)
                chunk.positions[lane] = Bits<T>((offset + lane) / channels * dim.position_stride);
            reach = offset + L;
        }
    }

  private:
    // Or -1, if none is left.
    i64 first_tap(const Span* left) const {
        u64 first = -1;
        for (i64 lane = 0; lane < count; lane++)
            if (left[lane].count) first = std::min<u64>(first, left[lane].first);
        return i64(first);
    }

    Chunk take_chunk(Span* left, i64 offset, i64 step) const {
        Chunk chunk{.offset = offset};
        const i64 shares = L / width;
        for (i64 own = 0; own < count; own++) {
            Span& taps = left[own];
            for (i64 taken = 0; taps.count && taps.first < offset + L; taken++) {
                if (taken / shares == i64(chunk.picks.size())) chunk.picks.push_back({~Words{}});
                const i64 to = own + taken % shares * width, from = taps.first - offset;
                for (int word = 0; word < WORDS; word++)
                    chunk.picks[taken / shares].words[to * WORDS + word] = int(from * WORDS + word);
                chunk.count = std::max(chunk.count, from + 1);
                taps = {taps.first + step, taps.count - 1};
            }
        }
        return chunk;
    }
};

}  // namespace window
