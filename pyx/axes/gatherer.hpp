// Copies the terms of results that have only a few contiguous values each, so that every result gets a lane: the copy
// has a line for each term, with a value for each result of a tile.
#pragma once
#include "axes/plans.hpp"
#include "core/dtypes.hpp"
#include "core/interleave.hpp"
#include "core/range.hpp"

constexpr i64 SLICE = 16;  // bytes of a run that are moved at once

// Value j of the run that starts `offsets[i]` bytes after `from` becomes value i of line j. The offsets ascend. The
// lines are filled to whole vectors. A run is read to a whole slice unless that would pass `end`, so there must be room
// for a slice's worth of lines.
template <class Value>
[[gnu::noinline]] void transpose_runs(const char* from, const i64* offsets, i64 runs, i64 length, const char* end,
                                      char* lines, i64 pitch) {
    constexpr int L = LANES<Value>, ITEM = sizeof(Value);
    for (i64 first = 0; first < runs; first += L) {
        const char* starts[L];
        for (int i = 0; i < L; i++) starts[i] = from + offsets[std::min(first + i, runs - 1)];
        const i64 bytes = std::max(length * ITEM, end - starts[L - 1] >= SLICE ? SLICE : 0);
        Interleaver<ITEM>::gather(starts, bytes, lines + first * ITEM, pitch);
    }
}

constexpr int UNZIPPED = 16;  // runs at a time, a fixed number so that the compiler vectorises the loop

// The same for runs of N values that lie end to end, of which there are at least `UNZIPPED`.
template <int N, class Value>
[[gnu::noinline]] void unzip_runs(const Value* from, i64 runs, char* lines, i64 pitch) {
    for (i64 next = 0; next < runs; next += UNZIPPED) {
        const i64 first = std::min(next, runs - UNZIPPED);
        Value unzipped[N][UNZIPPED];
        const Value* const given = from + first * N;
        for (int i = 0; i < UNZIPPED; i++) unrolled<N>([&](int j) INLINE_LAMBDA { unzipped[j][i] = given[i * N + j]; });
        unrolled<N>([&](int j) INLINE_LAMBDA {
            std::memcpy(lines + j * pitch + first * sizeof(Value), unzipped[j], sizeof unzipped[j]);
        });
    }
}

class Gatherer {
  public:
    explicit Gatherer(const Reduction& reduction)
        : walk_(reduction.walk),
          item_(size_of(reduction.types.source)),
          width_(reduction.schedule.width),
          pitch_(round_up(width_ * reduction.schedule.height * item_ + VECTOR_BYTES, CACHE_LINE) | CACHE_LINE),
          bytes_(reduction.gathers ? Arena::bytes(1 + reduction.schedule.run + SLICE / item_, pitch_) : 0),
          end_((walk_.start.source + walk_.first_term.source + reach(walk_.kept) + reach(walk_.reduced) + 1) * item_) {
        for (i64 row = 0; reduction.gathers && transposes() && row < reduction.schedule.height; row++)
            for (i64 i = 0; i < width_; i++)
                offsets_.push_back((row * walk_.kept[1].stride + i * walk_.kept[0].stride) * item_);
    }

    // Of scratch, for a panel and one more line.
    i64 bytes() const { return bytes_; }
    i64 pitch() const { return pitch_; }

    // For `results` of a tile, which is one row, or else whole rows that ascend in memory.
    void copy(const char* array, i64 corner, i64 results, Range terms, char* lines) const {
        const i64 inner = walk_.reduced[0].size;
        for (i64 term = terms.first; term < terms.end();) {
            const i64 count = std::min(terms.end() - term, inner - term % inner);
            const char* const from = array + (corner + locate(walk_.reduced, 0, term, walk_.first_term).source) * item_;
            if (transposes()) transpose(from, results, count, array + end_, lines);
            else if (width_ * item_ <= SLICE) join_rows<SLICE>(from, results, count, array + end_, lines);
            else join_rows<VECTOR_BYTES>(from, results, count, array + end_, lines);
            lines += count * pitch_;
            term += count;
        }
    }

  private:
    static i64 reach(const std::vector<Axis>& axes) {
        i64 farthest = 0;
        for (const Axis& axis : axes) farthest += (axis.size - 1) * std::max<i64>(axis.stride, 0);
        return farthest;
    }

    // Whether it is terms that are contiguous, and not results.
    bool transposes() const { return walk_.kept[0].stride != 1; }

    void transpose(const char* from, i64 results, i64 terms, const char* end, char* lines) const {
        const i64 width = std::min(width_, results);
        with_size(item_, [&]<class Value>(Value) {
            if (terms > 4 || terms < 2 || walk_.kept[0].stride != terms || width < UNZIPPED)
                return transpose_runs<Value>(from, offsets_.data(), results, terms, end, lines, pitch_);
            const auto unzip = terms == 2   ? unzip_runs<2, Value>
                               : terms == 3 ? unzip_runs<3, Value>
                                            : unzip_runs<4, Value>;
            for (i64 first = 0; first < results; first += width)
                unzip(reinterpret_cast<const Value*>(from + offsets_[first]), width, lines + first * item_, pitch_);
        });
    }

    // Lays the tile's rows end to end. Each is copied in whole pieces, whose surplus the next row overwrites.
    template <int PIECE>
    void join_rows(const char* from, i64 results, i64 terms, const char* end, char* lines) const {
        const i64 bytes = width_ * item_, rows = results / width_, pitch = pitch_;
        const i64 row_stride = walk_.kept[1].stride * item_, term_stride = walk_.reduced[0].stride * item_;
        for (i64 term = 0; term < terms; term++) {
            const char* const first = from + term * term_stride;
            char* const line = lines + term * pitch;
            i64 whole = rows;
            while (whole > 0 && end - (first + (whole - 1) * row_stride) < round_up(bytes, PIECE)) whole--;
            for (i64 place = (bytes - 1) / PIECE * PIECE; place >= 0; place -= PIECE)
#pragma GCC unroll 4
                for (i64 row = 0; row < whole; row++)
                    std::memcpy(line + row * bytes + place, first + row * row_stride + place, PIECE);
            for (i64 row = whole; row < rows; row++) std::memcpy(line + row * bytes, first + row * row_stride, bytes);
        }
    }

    const Walk walk_;
    const i64 item_, width_, pitch_, bytes_;
    const i64 end_;             // of the operand, in bytes from its first element
    std::vector<i64> offsets_;  // of a tile's results, in bytes
};
