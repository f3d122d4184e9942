// Brings a tile's bounds and terms to a kernel, which works on one dense line at a time, and takes its results away.
#pragma once
#include <numeric>
#include <stdexcept>

#include "core/caches.hpp"
#include "core/reducers/lifting.hpp"
#include "ranges/tiles.hpp"

// Every buffer has so many more values, so that loops may take whole vectors and look a little ahead.
constexpr i64 SLACK = 32;
constexpr i64 MOST_LINES = 16;  // that are staged together

// One task's. It has one tile open, and a few lines of it.
class Stage {
  public:
    static i64 bytes(const Problem& problem, i64 most_ranges, i64 most_terms) {
        return 3 * Arena::bytes(most_ranges + SLACK) + Arena::bytes(most_terms + SLACK) +
               Arena::bytes(room(problem, problem.terms, most_terms)) +
               Arena::bytes(room(problem, problem.results, most_ranges));
    }

    Stage(const Problem& problem, char* const* arrays, const Bounds& bounds, i64 most_ranges, i64 most_terms,
          Arena& arena)
        : starts(arena.take<i64>(most_ranges + SLACK)),
          ends(arena.take<i64>(most_ranges + SLACK)),
          rows(arena.take<i64>(most_terms + SLACK)),
          problem_(problem),
          arrays_(arrays),
          bounds_(bounds),
          result_rows_(arena.take<i64>(most_ranges + SLACK)),
          terms_{arena.take<u64>(room(problem, problem.terms, most_terms)), pitch_for(most_terms)},
          results_{arena.take<u64>(room(problem, problem.results, most_ranges)), pitch_for(most_ranges)} {}

    // Returns false if the tile's bounds or its order are not as they should be.
    bool open(const Tile& given) {
        tile = given;
        bool sound = !tile.ranges.count || read_bounds();
        if (problem_.has_positions || problem_.terms[0].is_staged || problem_.terms.back().is_staged)
            tile.each_run([&](Range places, i64 held) { sound &= read_rows(places, rows + held); });
        if (problem_.results[0].is_staged) sound &= read_rows(tile.ranges, result_rows_);
        return sound;
    }

    // Calls work(line) for each of at most `lines_at_once`.
    void each_line(Range lines, auto work) {
        lines_ = lines;
        move<true>(problem_.terms, terms_, rows, tile.size());
        for (i64 line = lines.first; line < lines.end(); line++) work(line);
        move<false>(problem_.results, results_, result_rows_, tile.ranges.count);
    }

    // Where a line of one of the arrays has the terms from `place` on, which the tile holds from `held` on.
    Strided terms(size_t array, i64 line, i64 place, i64 held) const {
        const Lines& own = problem_.terms[array];
        const i64 item = size_of(own.along.dtype);
        if (own.is_staged) return {own.along.dtype, staged(terms_, array, line) + held * item, 1};
        return {own.along.dtype, start_of(own, line) + place * own.along.stride * item, own.along.stride};
    }

    // Writes a value for each range.
    template <class T>
    void write(size_t result, i64 line, const T* values) const {
        const Lines& own = problem_.results[result];
        const auto [_, dtype, stride] = own.along;
        if (own.is_staged) write_as(dtype, values, staged(results_, result, line), 1, tile.ranges.count);
        else
            write_as(dtype, values, start_of(own, line) + tile.ranges.first * stride * size_of(dtype), stride,
                     tile.ranges.count);
    }

    Tile tile;
    i64 *const starts, *const ends;  // among the terms that the tile holds; the last are repeated to fill a vector
    i64* const rows;                 // of those terms, if there are positions to give

  private:
    // Dense lines of values that keep their dtype, `pitch` words apart.
    struct Copies {
        u64* words;
        i64 pitch;
    };

    static i64 pitch_for(i64 most) { return round_up(most, CACHE_LINE / sizeof(u64)) | CACHE_LINE / sizeof(u64); }

    static i64 room(const Problem& problem, const std::vector<Lines>& arrays, i64 most) {
        return arrays[0].is_staged || arrays.back().is_staged ? arrays.size() * problem.lines_at_once * pitch_for(most)
                                                              : 0;
    }

    char* staged(Copies copies, size_t array, i64 line) const {
        return reinterpret_cast<char*>(copies.words +
                                       (array * problem_.lines_at_once + line - lines_.first) * copies.pitch);
    }

    char* start_of(const Lines& array, i64 line) const {
        i64 offset = array.origin;
        for (size_t axis = 0; axis < problem_.sizes.size(); axis++) {
            offset += line % problem_.sizes[axis] * array.strides[axis];
            line /= problem_.sizes[axis];
        }
        return arrays_[array.along.place] + offset * size_of(array.along.dtype);
    }

    bool read_bounds() const {
        const i64 count = tile.ranges.count, first = tile.terms.first, end_shift = first + tile.skipped();
        bounds_.starts.read(tile.ranges, starts);
        bounds_.ends.read(tile.ranges, ends);
        fill(starts + count, SLACK, starts[count - 1]);
        fill(ends + count, SLACK, ends[count - 1]);
        if (starts[0] != first || ends[count - 1] != tile.terms.end()) return false;
        Vec<i64> signs{};
        for (i64 k = 0; k < count + SLACK / 2; k += LANES<i64>) {
            const Vec<i64> start = load(starts + k), end = load(ends + k);
            signs |= start | end | (load(starts + k + 1) - start) | (load(ends + k + 1) - end);
            signs |= (end - end_shift) - (start - first);
            store(starts + k, start - first);
            store(ends + k, end - end_shift);
        }
        return !any_lane(signs < 0);
    }

    bool read_rows(Range places, i64* to) const {
        bounds_.order.read(places, to);
        if (!bounds_.order) return true;
        Vec<i64> signs{};
        each_vector<i64>(places.count, [&, last = problem_.length - 1](i64 k, auto access) INLINE_LAMBDA {
            signs |= access.get(to + k) | (last - access.get(to + k));
        });
        return !any_lane(signs < 0);
    }

    template <bool READS>
    void move(const std::vector<Lines>& arrays, Copies copies, const i64* own_rows, i64 count) const {
        for (size_t array = 0; array < arrays.size(); array++) {
            if (!arrays[array].is_staged) continue;
            with_size(size_of(arrays[array].along.dtype), [&]<class Word>(Word) {
                Word* const dense = reinterpret_cast<Word*>(staged(copies, array, lines_.first));
                move_rows<READS>(arrays[array], own_rows, count, dense, copies.pitch * sizeof(u64) / sizeof(Word));
            });
        }
    }

    // Each row is visited once for all the lines, since they share its cache line.
    template <bool READS, class Word>
    void move_rows(const Lines& array, const i64* own_rows, i64 count, Word* dense, i64 pitch) const {
        Word* lines[MOST_LINES];
        for (i64 k = 0; k < lines_.count; k++) lines[k] = reinterpret_cast<Word*>(start_of(array, lines_.first + k));
        const auto offset_of = [=, stride = array.along.stride](i64 k) INLINE_LAMBDA { return own_rows[k] * stride; };
        const auto move_lines = [&](auto many) INLINE_LAMBDA {
            fetching_ahead(count, offset_of, [&, many](i64 k, i64 offset) INLINE_LAMBDA {
                if (READS) prefetch(lines[0], offset_of(k + SLACK));
                else prefetch_to_write(lines[0], offset_of(k + SLACK));
                for (i64 line = 0; line < many; line++)
                    if (READS) dense[line * pitch + k] = lines[line][offset];
                    else lines[line][offset] = dense[line * pitch + k];
            });
        };
        if (lines_.count == 1) move_lines(std::integral_constant<i64, 1>{});
        else move_lines(lines_.count);
    }

    const Problem& problem_;
    char* const* const arrays_;
    const Bounds& bounds_;
    i64* const result_rows_;
    const Copies terms_, results_;
    Range lines_;
};

// What every reduction of ranges starts from.
class RangeKernel : public Kernel {
  protected:
    explicit RangeKernel(const Problem& problem) : problem_(problem) {
        if (problem.lines_at_once > MOST_LINES) throw std::invalid_argument("too many lines for a stage");
    }

    // Calls work(stage, whether its tile is new, lines, scratch) for each tile and each few lines.
    // Returns false at a bad bound or order.
    bool each_tile(char* const* arrays, const Team& team, const Bounds& bounds, const std::vector<Tile>& tiles,
                   i64 most_terms, i64 scratch_bytes, auto work) const {
        const i64 at_once = problem_.lines_at_once, batches = ceil_div(lines_, at_once), steps = batches * tiles.size();
        const i64 tasks = std::min(problem_.tasks, steps);
        Flag fault;
        const i64 bytes = Stage::bytes(problem_, bounds.most_ranges, most_terms) + scratch_bytes;
        team.run(tasks, bytes, [&](i64 task, char* scratch) {
            Arena arena(scratch);
            Stage stage(problem_, arrays, bounds, bounds.most_ranges, most_terms, arena);
            const Range own = piece_of(steps, tasks, task);
            for (i64 step = own.first; step < own.end(); step++) {
                const i64 tile = step / batches, batch = step % batches;
                const bool is_new = step == own.first || batch == 0;
                if (is_new && !stage.open(tiles[tile])) return fault.raise();
                work(stage, is_new, Range{0, lines_}.from(batch * at_once, at_once), arena);
            }
        });
        return !fault;
    }

    const Problem problem_;
    const i64 lines_ = std::reduce(problem_.sizes.begin(), problem_.sizes.end(), i64(1), std::multiplies{});
};
