// Gather: copies bytes, so it knows sizes but no dtypes.
#pragma once
#include "index/sorting.hpp"

constexpr i64 CACHED_BYTES = 256 << 10;

// Consecutive positions of one plane. Strides count bytes.
struct Run {
    const i64* slots;
    i64 count, width;
    const char* table;
    i64 table_pitch, table_step;
    char* result;
    i64 result_pitch, result_step;
    bool far;  // the table outgrows the second-level cache
};

using CopyRun = bool (*)(const Slots& index, const Run& run);

// Dense rows of `width` bytes, from BYTES up to twice that unless EXACT, as one or two moves.
template <int BYTES, bool EXACT>
struct ShortRow {
    static void copy(const char* from, char* to, const Run& run) {
        std::memcpy(to, from, BYTES);
        if (!EXACT) std::memcpy(to + run.width - BYTES, from + run.width - BYTES, BYTES);
    }
    static void clear(char* to, const Run& run) { std::memset(to, 0, EXACT ? BYTES : run.width); }
    static i64 ahead(const Run& run) { return run.far ? 32 : 0; }
    static void ask(const auto& row_after, i64 ahead, const Run& run) {
        prefetch(row_after(ahead), 0);
        if (BYTES > 8 || !EXACT) prefetch(row_after(ahead), run.width - 1);
    }
};

enum class Stores { cached, streamed, streamed_lines };

// Dense rows of at least a cache line.
template <Stores STORES>
struct LongRow {
    static constexpr i64 PREFETCHED = 1024;  // beyond this, the hardware has seen the stream

    static void copy(const char* from, char* to, const Run& run) {
        if (STORES == Stores::streamed) return stream_bytes(to, from, run.width);
        if (STORES == Stores::streamed_lines) return stream_lines(to, from, run.width);
        const auto line = [&](i64 at) INLINE_LAMBDA {
            unrolled<CACHE_LINE / VECTOR_BYTES>(
                [&](int v) INLINE_LAMBDA { store(to + at + v * VECTOR_BYTES, load(from + at + v * VECTOR_BYTES)); });
        };
        each_line(run.width - CACHE_LINE, line);
        line(run.width - CACHE_LINE);
    }
    static void clear(char* to, const Run& run) { std::memset(to, 0, run.width); }
    static i64 ahead(const Run& run) { return !run.far ? 0 : std::clamp<i64>(6144 / run.width, 4, 32); }
    static void ask(const auto& row_after, i64 ahead, const Run& run) {
        const char *const later = row_after(ahead), *const next = row_after(ahead / 4);
        const auto line = [=](i64 at) INLINE_LAMBDA {
            if (FETCHES_IN_ONE_STEP) prefetch(later, at);
            else prefetch<Cache::second>(later, at), prefetch(next, at);
        };
        const i64 bytes = std::min(run.width, PREFETCHED);
        each_line(bytes, line);
        line(bytes - 1);
    }
};

// Rows of `width` elements with any steps.
template <class T>
struct StridedRow {
    static void copy(const char* from, char* to, const Run& run) {
        for (i64 left = run.width; left; left--, from += run.table_step, to += run.result_step)
            std::memcpy(to, from, sizeof(T));
    }
    static void clear(char* to, const Run& run) {
        for (i64 left = run.width; left; left--, to += run.result_step) std::memset(to, 0, sizeof(T));
    }
    static i64 ahead(const Run&) { return 0; }
    static void ask(const auto&, i64, const Run&) {}
};

template <class Row>
bool copy_rows(const Slots& index, const Run& given) {
    const Run run = given;  // a copy that no store can change
    const u64 limit = index.limit;
    const i64 ahead = Row::ahead(run);
    char* to = run.result;
    const auto copy = [&](i64 k) INLINE_LAMBDA {
        const i64 slot = load_slot(run.slots + k);
        if (u64(slot) < limit) [[likely]]
            Row::copy(run.table + slot * run.table_pitch, to, run);
        else if (index.forgives(slot)) Row::clear(to, run);
        else return false;
        to += run.result_pitch;
        return true;
    };
    i64 k = 0;
    const auto row_after = [&](i64 distance) INLINE_LAMBDA {
        return reinterpret_cast<const char*>(uintptr_t(run.table) + run.slots[k + distance] * run.table_pitch);
    };
    for (i64 distance = 1; distance < std::min(ahead, run.count); distance++) Row::ask(row_after, distance, run);
    for (; ahead && k + ahead < run.count; k++)
        if (Row::ask(row_after, ahead, run); !copy(k)) return false;
    for (; k < run.count; k++)
        if (!copy(k)) return false;
    return true;
}

template <class T>
bool copy_lanes(const Slots& index, const Run& given) {
    const Run run = given;
    const u64 limit = index.limit;
    const i64* slots = run.slots;
    for (i64 k = 0; k < run.count; k++) {
        const char* from = run.table;
        char* to = run.result + k * run.result_pitch;
        for (const i64* end = slots + run.width; slots != end; slots++, from += run.table_step, to += run.result_step) {
            const i64 slot = load_slot(slots);
            if (u64(slot) < limit) [[likely]]
                std::memcpy(to, from + slot * run.table_pitch, sizeof(T));
            else if (index.forgives(slot)) std::memset(to, 0, sizeof(T));
            else return false;
        }
    }
    return true;
}

template <int BYTES = 1>
CopyRun dense_copier(i64 bytes) {
    if constexpr (BYTES == CACHE_LINE) return copy_rows<LongRow<Stores::cached>>;
    else if (bytes == BYTES) return copy_rows<ShortRow<BYTES, true>>;
    else return bytes < 2 * BYTES ? copy_rows<ShortRow<BYTES, false>> : dense_copier<2 * BYTES>(bytes);
}

class Gather : public Kernel {
  public:
    explicit Gather(const Problem& problem)
        : problem_(problem),
          index_(problem),
          item_(size_of(problem.result.dtype)),
          dense_(!problem.lanes && (problem.width == 1 || (problem.source.step == 1 && problem.result.step == 1))),
          even_(problem.slots <= 1 || problem.source.rows[0].extent % problem.slots == 0),
          block_(block_width()) {}

    bool run(char* const* arrays, const Team& team) const override {
        if (sorts_) return by_sorting(arrays, team);
        if (problem_.guarded && !index_.is_sound(arrays, team)) return false;
        const i64 rows = problem_.planes * problem_.count, blocks = ceil_div(problem_.width, block_);
        const double bytes = rows * (2.0 * problem_.width * item_ + 8);
        const i64 pieces = std::min(ceil_div(task_count(team, bytes, rows * blocks), blocks), rows);
        const i64 lanes = problem_.lanes ? block_ : 1, height = std::min(TILE / lanes, rows);
        Flag fault;
        team.run(blocks * pieces, bytes, Slots::scratch_bytes(height * lanes), [&](i64 task, char* scratch) {
            const i64 column = task / pieces * block_, piece = task % pieces, end = cut(rows, pieces, piece + 1);
            for (i64 row = cut(rows, pieces, piece); row < end && !fault; row += height) {
                const Tile tile{row, std::min(height, end - row), column, std::min(block_, problem_.width - column)};
                if (!copy_tile(arrays, tile, reinterpret_cast<i64*>(scratch))) fault.raise();
            }
            if (large_) end_streams();
        });
        return !fault;
    }

  private:
    // Where columns lie far apart in the table, a few at a time keep its working set small.
    i64 block_width() const {
        const bool apart = std::abs(problem_.source.step) * item_ >= 4096;
        return std::min(problem_.width, dense_ ? (256 << 10) / item_ : apart ? CACHE_LINE / item_ : TILE / 4);
    }

    // Each element of a row is on a line of its own, as in Fortran order. Taken in the table's order, rows share those
    // lines.
    bool by_sorting(char* const* arrays, const Team& team) const {
        const View &table = problem_.source, &result = problem_.result;
        const SortedUpdates sorted(index_, problem_.count, problem_.slots, arrays, team);
        if (!sorted.sound) return false;
        const i64 count = problem_.count;
        const double bytes = double(count) * problem_.width * CACHE_LINE;
        const i64 tasks = task_count(team, bytes, count);
        team.run(tasks, bytes, 0, [&](i64 task, char*) {
            with_size(item_, [&]<class T>(T) {
                for (i64 column = 0; column < problem_.width; column += block_) {
                    const Run run{.width = std::min(block_, problem_.width - column),
                                  .table_step = table.step * item_,
                                  .result_step = result.step * item_};
                    const char* const from = arrays[table.place] + column * run.table_step;
                    char* const to = arrays[result.place] + column * run.result_step;
                    for (i64 k = cut(count, tasks, task), end = cut(count, tasks, task + 1); k < end; k++) {
                        if (k + 8 < end) prefetch_bytes(to + result.offset(sorted.row(k + 8)) * item_, CACHE_LINE);
                        char* const row = to + result.offset(sorted.row(k)) * item_;
                        if (k < sorted.count())
                            StridedRow<T>::copy(from + table.offset(sorted.slot(k)) * item_, row, run);
                        else StridedRow<T>::clear(row, run);
                    }
                }
            });
        });
        return true;
    }

    CopyRun copier(i64 bytes, const char* result) const {
        if (!dense_)
            return with_size(item_, [&]<class T>(T) -> CopyRun {
                return problem_.lanes ? copy_lanes<T> : copy_rows<StridedRow<T>>;
            });
        const bool whole_lines = problem_.width * item_ % CACHE_LINE == 0 && starts_a_line(result);
        if (large_ && whole_lines) return copy_rows<LongRow<Stores::streamed_lines>>;
        return large_ && bytes >= 8 * CACHE_LINE ? copy_rows<LongRow<Stores::streamed>> : dense_copier(bytes);
    }

    bool copy_tile(char* const* arrays, Tile tile, i64* scratch) const {
        const View &table = problem_.source, &result = problem_.result;
        const i64 lanes = problem_.lanes ? tile.width : 1;
        const i64* slots =
            index_.read(arrays, {tile.first, tile.rows, problem_.lanes ? tile.column : 0, lanes}, scratch);
        const i64 bytes = tile.width * item_;
        const CopyRun copy = copier(bytes, arrays[result.place]);
        Run run{slots,
                0,
                dense_ ? bytes : tile.width,
                nullptr,
                table.pitch() * item_,
                table.step * item_,
                nullptr,
                result.pitch() * item_,
                result.step * item_,
                plane_bytes_ > CACHED_BYTES};
        i64 plane = tile.first / problem_.count, left = problem_.count - tile.first % problem_.count;
        for (i64 row = tile.first, end = row + tile.rows; row < end; row += run.count, run.slots += run.count * lanes) {
            run.count = result.run(row, std::min(left, end - row));
            run.table = arrays[table.place] + tile.column * run.table_step;
            run.result = arrays[result.place] + (result.offset(row) + tile.column * result.step) * item_;
            if (even_) run.table += table.offset(plane * problem_.slots) * item_;
            if (warms_planes_ && left == problem_.count) warm(run.table);
            if (!(even_ ? copy(index_, run) : copy_uneven(run, plane, tile.width))) return false;
            if ((left -= run.count) == 0) plane++, left = problem_.count;
        }
        return true;
    }

    // Loads, since the CPU drops most of so many prefetches.
    void warm(const volatile char* plane) const {
        for (i64 at = 0; at < plane_bytes_; at += CACHE_LINE) (void)+plane[at];
    }

    // For a table whose slots have no one stride.
    bool copy_uneven(const Run& run, i64 plane, i64 width) const {
        return with_size(item_, [&]<class T>(T) {
            const i64 shared = problem_.lanes ? 1 : width;  // columns for each slot
            const i64* slots = run.slots;
            Run part = run;
            part.width = shared;
            for (i64 k = 0; k < run.count; k++)
                for (i64 column = 0; column < width; column += shared) {
                    const i64 slot = load_slot(slots++);
                    char* const to = run.result + k * run.result_pitch + column * run.result_step;
                    if (index_.holds(slot)) {
                        const i64 offset = problem_.source.offset(plane * problem_.slots + slot) * item_;
                        StridedRow<T>::copy(run.table + offset + column * run.table_step, to, part);
                    } else if (index_.forgives(slot)) StridedRow<T>::clear(to, part);
                    else return false;
                }
            return true;
        });
    }

    const Problem problem_;
    const Slots index_;
    const i64 item_;
    const bool dense_, even_;
    const i64 block_, plane_bytes_ = problem_.slots * problem_.width * item_;
    const bool large_ = double(problem_.planes * problem_.count) * problem_.width * item_ >= STREAMED_BYTES;
    const bool sorts_ = !dense_ && !problem_.lanes && problem_.planes == 1 && problem_.width >= 8 &&
                        plane_bytes_ > 8 * CACHED_BYTES&& std::abs(problem_.source.pitch()) * item_* problem_.slots <
                            CACHE_LINE* problem_.count;
    // Planes that fit in cache and are mostly read are best fetched in order, rather than miss by miss.
    const bool warms_planes_ = dense_ && even_ && problem_.planes > 1 &&
                               block_ ==
                                   problem_.width&& problem_.source.pitch() == problem_.width&& plane_bytes_ >= 1024 &&
                               plane_bytes_ <= CACHED_BYTES&& plane_bytes_ <= 32 * problem_.count;
};
