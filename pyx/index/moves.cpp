// How an `Access` moves rectangles and listed rows between its array and dense scratch.
#include "core/interleave.hpp"
#include "index/tiles.hpp"

struct Strides {
    i64 pitch, step;
};

// Covers two rectangles with matching lines, as long as their layouts allow and along the memory of the first:
// line(offset in a, stride in a, offset in b, stride in b, length).
template <class Line>
ALWAYS_INLINE void cover(i64 rows, i64 width, Strides a, Strides b, Line line) {
    constexpr i64 LONG = 16;  // values, from which a line repays its call
    if (width > 1 && a.pitch == width * a.step && b.pitch == width * b.step) {
        width *= rows;
        rows = 1;
    } else if (rows > 1 && (width < std::min(rows, LONG) || (rows >= LONG && std::abs(a.pitch) < std::abs(a.step)))) {
        std::swap(rows, width);
        a = {a.step, a.pitch};
        b = {b.step, b.pitch};
    }
    for (i64 row = 0; row < rows; row++) line(row * a.pitch, a.step, row * b.pitch, b.step, width);
}

Access::Access(const View& view, DType as)
    : view(view),
      item(size_of(view.dtype)),
      working_item_(size_of(as)),
      same_type_(same_bits(view.dtype, as)),
      in_(converter(view.dtype, as)),
      out_(converter(as, view.dtype)) {}

// Value i of line r goes to place r of line i, a vector of lines at a time. With fewer, each store spills past its
// line.
template <int ITEM>
void transpose(const char* from, i64 from_pitch, i64 lines, i64 length, char* to, i64 to_pitch) {
    constexpr i64 N = VECTOR_BYTES / ITEM;
    for (i64 done = 0; done < lines; done += N) {
        const i64 first = std::max<i64>(std::min(done, lines - N), 0);
        const char* starts[N];
        for (i64 r = 0; r < N; r++) starts[r] = from + std::min(first + r, lines - 1) * from_pitch * ITEM;
        Interleaver<ITEM>::gather(starts, length * ITEM, to + first * ITEM, to_pitch * ITEM);
    }
}

// For an array whose columns are dense. Returns how many rows it has moved, which is all but a few.
template <bool READS>
i64 Access::move_transposed(char* corner, i64 rows, i64 width, char* dense) const {
    const auto turn = item == 2 ? transpose<2> : item == 4 ? transpose<4> : transpose<8>;
    alignas(CACHE_LINE) u64 stored[TILE + LANES<u64>];
    char* const turned = reinterpret_cast<char*>(stored);
    const i64 height = sizeof(u64) * TILE / item / width;
    i64 done = 0;
    while (std::min(height, rows - done) >= VECTOR_BYTES / item) {
        const i64 count = std::min(height, rows - done);
        char *const own = corner + done * item, *const values = dense + done * width * working_item_;
        if (same_type_ && (!READS || width >= VECTOR_BYTES / item)) {  // so that no store spills
            if (READS) turn(own, view.step, width, count, values, width);
            else turn(values, width, count, width, own, view.step);
        } else if constexpr (READS) {
            turn(own, view.step, width, count, turned, width);
            in_(turned, 1, values, 1, count * width);
        } else {
            out_(values, 1, turned, 1, count * width);
            turn(turned, width, count, width, own, view.step);
        }
        done += count;
    }
    return done;
}

template <bool READS>
ALWAYS_INLINE void Access::move(char* const* arrays, Tile tile, char* dense) const {
    constexpr i64 LEAST_TURNED = 4;  // columns
    const i64 width = tile.columns.count, pitch = view.pitch();
    const bool is_transposed = pitch == 1 && view.step != 1 && width >= LEAST_TURNED && item > 1;
    for (i64 done = 0, rows; done < tile.rows.count; done += rows) {
        rows = view.run(tile.rows.first + done, tile.rows.count - done);
        char* const corner = const_cast<char*>(at(arrays, tile.rows.first + done, tile.columns.first));
        char* const values = dense + done * width * working_item_;
        if (view.step == 1 && rows > 1 && std::abs(pitch) > 2 * width)  // no stream for the hardware to follow
            for (i64 row = 0; row < rows; row++) prefetch_bytes(corner + row * pitch * item, width * item);
        if (pitch == 1 && view.step * item >= PAGE)  // too many streams for it
            for (i64 column = 0; column < width; column++)
                for (i64 at = 0; at < rows * item; at += CACHE_LINE)
                    prefetch(corner, (column * view.step + rows) * item + at + CACHE_LINE);
        const i64 moved = is_transposed ? move_transposed<READS>(corner, rows, width, values) : 0;
        if (moved == rows) continue;
        const auto move_line = [&](i64 here, i64 stride, i64 there, i64 spacing, i64 length) {
            char *const line = corner + (moved + here) * item, *const own =
                                                                   values + (moved * width + there) * working_item_;
            READS ? in_(line, stride, own, spacing, length) : out_(own, spacing, line, stride, length);
        };
        cover(rows - moved, width, {pitch, view.step}, {width, 1}, move_line);
    }
}

void Access::copy_from(char* const* arrays, Tile tile, const Access& other) const {
    for (i64 row = tile.rows.first, rows; row < tile.rows.end(); row += rows) {
        rows = other.view.run(row, view.run(row, tile.rows.end() - row));
        char* const to = const_cast<char*>(at(arrays, row, tile.columns.first));
        const char* const from = other.at(arrays, row, tile.columns.first);
        cover(rows, tile.columns.count, {view.pitch(), view.step}, {other.view.pitch(), other.view.step},
              [&](i64 here, i64 stride, i64 there, i64 spacing, i64 length) {
                  in_(from + there * item, spacing, to + here * item, stride, length);
              });
    }
}

void Access::copy(char* const* arrays, Tile tile, void* to) const { move<true>(arrays, tile, static_cast<char*>(to)); }

void Access::write(char* const* arrays, Tile tile, const void* from) const {
    move<false>(arrays, tile, static_cast<char*>(const_cast<void*>(from)));
}

void Access::write_marked(char* const* arrays, Tile tile, const void* from, const i64* marks) const {
    with_size(item, [&]<class T>(T) {
        const i64 width = tile.columns.count;
        const T* const values = static_cast<const T*>(from);
        T unwanted;  // choosing an address needs no branch
        for (i64 done = 0, rows; done < tile.rows.count; done += rows) {
            rows = view.run(tile.rows.first + done, tile.rows.count - done);
            T* const first =
                reinterpret_cast<T*>(const_cast<char*>(at(arrays, tile.rows.first + done, tile.columns.first)));
            for (i64 r = done; r < done + rows; r++) {
                T* const choices[2] = {&unwanted, first + (r - done) * view.pitch()};
                if (width == 1) *choices[marks[r] != 0] = values[r];
                else if (marks[r]) convert_run<T, T>(values + r * width, 1, choices[1], view.step, width);
            }
        }
    });
}

template <bool READS>
void Access::move_listed(char* const* arrays, const i64* rows, i64 count, Range columns, char* dense, i64 pitch) const {
    if (!count) return;
    if (pitch == columns.count && are_consecutive(rows, count)) {
        READS ? copy(arrays, {{rows[0], count}, columns}, dense) : write(arrays, {{rows[0], count}, columns}, dense);
        const i64 bytes = count * pitch * item;
        if (view.pitch() == pitch && bytes <= PAGE)  // the next rows are wanted next
            prefetch_bytes<Cache::second>(displaced(at(arrays, rows[0], columns.first), bytes), bytes);
        return;
    }
    i64 nested[TILE];
    const bool is_even = view.rows.size() == 1;
    if (!is_even)
        for (i64 k = 0; k < count; k++) nested[k] = view.offset(rows[k]);
    const i64* const places = is_even ? rows : nested;
    const i64 unit = (is_even ? view.pitch() : 1) * item, spacing = pitch * working_item_;
    char* const first = const_cast<char*>(at(arrays, 0, columns.first));
    const auto each_row = [=](auto move_row) INLINE_LAMBDA {
        for (i64 k = 0; k < count; k++) move_row(first + places[k] * unit, dense + k * spacing);
    };
    if (view.step == 1 || columns.count == 1) {
        const i64 bytes = columns.count * item;
        constexpr int LEAST = 4, SIZES = 5;  // rows of 4, 8 and so on up to 64 bytes take one move each
        if (same_type_ && std::has_single_bit(u64(bytes)) && bytes >= LEAST && bytes < LEAST << SIZES)
            return unrolled<SIZES>([&](auto power) INLINE_LAMBDA {
                constexpr int BYTES = LEAST << power;
                if (bytes == BYTES)
                    each_row([](char* row, char* own) { std::memcpy(READS ? own : row, READS ? row : own, BYTES); });
            });
        if (READS && columns.count == 1 && pitch == 1) {  // converted all together
            u64 stored[TILE];
            with_size(item, [&]<class Stored>(Stored) {
                Stored* next = reinterpret_cast<Stored*>(stored);
                each_row([&](char* row, char*) { std::memcpy(next++, row, sizeof(Stored)); });
            });
            return in_(stored, 1, dense, 1, count);
        }
    }
    each_row([&](char* row, char* own) {
        READS ? in_(row, view.step, own, 1, columns.count) : out_(own, 1, row, view.step, columns.count);
    });
}

void Access::copy_listed(char* const* arrays, const i64* rows, i64 count, Range columns, void* to, i64 pitch) const {
    move_listed<true>(arrays, rows, count, columns, static_cast<char*>(to), pitch);
}

void Access::write_listed(char* const* arrays, const i64* rows, i64 count, Range columns, const void* from,
                          i64 pitch) const {
    move_listed<false>(arrays, rows, count, columns, static_cast<char*>(const_cast<void*>(from)), pitch);
}
