// Passes along one axis, for recursions. Lines are copied side by side into a panel, where each takes a lane.
#pragma once
#include "core/caches.hpp"
#include "core/interleave.hpp"
#include "resample/rows.hpp"
#include "resample/vectors.hpp"

namespace resample {

// One line of numbers, or of vectors whose lanes are lines.
template <class V>
struct Line {
    V* values;
    i64 length, pitch;

    V& operator[](i64 place) const { return values[place * pitch]; }
};

template <class T>
class Panel {
    static constexpr int N = LANES<T>;
    static constexpr i64 AHEAD = 8;  // rows, which the hardware would not fetch in time

  public:
    static i64 bytes(const Lines& plan) {
        return Arena::bytes(plan.length * pitch_of(plan), sizeof(T)) + Arena::bytes(N * flat_pitch(plan), sizeof(T));
    }

    Panel(const Lines& plan, Arena& arena)
        : plan_(plan),
          pitch_(pitch_of(plan)),
          values_(arena.take<T>(plan.length * pitch_)),
          flat_(arena.take<T>(N * flat_pitch(plan))) {}

    Line<Vec<T>> column(i64 first) const {
        return {reinterpret_cast<Vec<T>*>(values_ + first), plan_.length, pitch_ / N};
    }

    // The lanes that are left over get `blank`.
    void read(const char* source, Range lines, T blank) {
        const LineSide& side = plan_.source;
        const i64 item = size_of(side.dtype), spare = round_up(lines.count, N) - lines.count;
        if (side.by_rows) {
            for (i64 row = 0; spare && row < plan_.length; row++)
                store(values_ + row * pitch_ + lines.count + spare - N, splat(blank));
            each_row(side, lines, [&](T* values, i64 offset, i64 count) {
                prefetch_bytes(displaced(source, (offset + AHEAD * side.step) * item), count * item);
                Rows<T>::read(side.dtype, source + offset * item, side.lines.step(), values, count);
            });
            return;
        }
        for (i64 first = 0; first < lines.count; first += N) {
            const char* starts[N];
            for (i64 lane = 0; lane < N; lane++) {
                T* const flat = flat_ + lane * flat_pitch(plan_);
                starts[lane] = reinterpret_cast<char*>(flat);
                if (first + lane >= lines.count) {
                    fill(flat, plan_.length, blank);
                    continue;
                }
                const char* const line = source + side.lines.offset(lines.first + first + lane) * item;
                if (stores<T>(side.dtype) && side.step == 1) starts[lane] = line;
                else Rows<T>::read(side.dtype, line, side.step, flat, plan_.length);
            }
            Interleaver<sizeof(T)>::gather(starts, plan_.length * sizeof(T), reinterpret_cast<char*>(values_ + first),
                                           pitch_ * sizeof(T));
        }
    }

    // By calls of put(values, to, stride, count).
    void write(char* result, Range lines, auto put) {
        const LineSide& side = plan_.result;
        const i64 item = size_of(side.dtype);
        if (side.by_rows)
            return each_row(side, lines, [&](T* values, i64 offset, i64 count) {
                prefetch_bytes(displaced(result, (offset + AHEAD * side.step) * item), count * item);
                put(values, result + offset * item, side.lines.step(), count);
            });
        char* starts[N];
        for (i64 lane = 0; lane < N; lane++) starts[lane] = reinterpret_cast<char*>(flat_ + lane * flat_pitch(plan_));
        for (i64 first = 0; first < lines.count; first += N) {
            Interleaver<sizeof(T)>::scatter(starts, plan_.length * sizeof(T), reinterpret_cast<char*>(values_ + first),
                                            pitch_ * sizeof(T));
            for (i64 lane = 0; lane < std::min<i64>(N, lines.count - first); lane++) {
                char* const line = result + side.lines.offset(lines.first + first + lane) * item;
                put(reinterpret_cast<T*>(starts[lane]), line, side.step, plan_.length);
            }
        }
    }

  private:
    // Both are odd numbers of vectors, so that rows spread over all the sets of a cache.
    static i64 pitch_of(const Lines& plan) { return (plan.width / N | 1) * N; }
    static i64 flat_pitch(const Lines& plan) { return (ceil_div(plan.length, N) | 1) * N; }

    void each_row(const LineSide& side, Range lines, auto body) {
        side.lines.each_run(lines, [&](Range run, i64 offset) {
            for (i64 row = 0; row < plan_.length; row++)
                body(values_ + row * pitch_ + run.first, offset + row * side.step, run.count);
        });
    }

    const Lines& plan_;
    i64 pitch_;
    T *values_, *flat_;  // the latter holds a vector's worth of lines, each in one piece
};

// Calls change(line, scratch) on every line, which then goes to put(values, to, stride, count). The source may be the
// result. `blank` is a value that does no harm in a spare lane.
template <class T>
void each_line(const Lines& plan, char* const* arrays, const Team& team, T blank, i64 scratch, auto change, auto put) {
    const Range all{0, plan.source.lines.count()};
    const i64 panels = ceil_div(all.count, plan.width), tasks = std::min(plan.tasks, panels);
    if (plan.width == 1) {
        const bool in_result = stores<T>(plan.result.dtype) && plan.result.step == 1;
        const i64 held = in_result ? 0 : plan.length;
        return team.run(panels, Arena::bytes(held, sizeof(T)) + scratch, [&](i64 line, char* room) {
            Arena arena(room);
            char* const result = arrays[1] + plan.result.lines.offset(line) * size_of(plan.result.dtype);
            T *const apart = arena.take<T>(held), *const values = in_result ? reinterpret_cast<T*>(result) : apart;
            const char* const source = arrays[0] + plan.source.lines.offset(line) * size_of(plan.source.dtype);
            Rows<T>::read(plan.source.dtype, source, plan.source.step, values, plan.length);
            change(Line<T>{values, plan.length, 1}, arena.rest<char>());
            put(values, result, plan.result.step, plan.length);
        });
    }
    team.run(tasks, Panel<T>::bytes(plan) + scratch, [&](i64 task, char* room) {
        Arena arena(room);
        Panel<T> panel(plan, arena);
        const Range own = piece_of(panels, tasks, task);
        for (i64 number = own.first; number < own.end(); number++) {
            const Range lines = all.from(number * plan.width, plan.width);
            panel.read(arrays[0], lines, blank);
            for (i64 first = 0; first < lines.count; first += LANES<T>) change(panel.column(first), arena.rest<char>());
            panel.write(arrays[1], lines, put);
        }
    });
}

}  // namespace resample
