#include "window/tiled/tiles.hpp"

#include "core/interleave.hpp"
#include "window/lanes.hpp"
#include "window/nest.hpp"

namespace window {
namespace {

constexpr i64 RUNS_OF_SEGMENT = 3;  // its inputs, and the padding on either side
constexpr i64 SHORT_LOOP = 8;       // a loop of fewer turns would be mispredicted in every row
constexpr i64 FEW_VALUES = 4;       // fewer are quicker to copy one by one than as part of a vector
constexpr i64 SHORT_ROW = 4;        // vectors

template <class Word>
ALWAYS_INLINE void copy_row(const Word* from, Word* to, i64 count) {
    constexpr int L = LANES<Word>;
    if (count == L) return store(to, load(from));
    if (count < L) return Partial{count}.put(to, load_first(from, count));
    store(to, load(from));
    // A store that straddles two cache lines takes twice as long.
    for (i64 i = L - uintptr_t(to) % VECTOR_BYTES / sizeof(Word); i + L < count; i += L) store(to + i, load(from + i));
    store(to + count - L, load(from + count - L));
}

template <class Word>
ALWAYS_INLINE void copy_even(const Word* from, Word* to, i64 count) {
    constexpr int L = LANES<Word>;
    i64 i = 0;
    for (; i + L < count; i += L) store(to + i, unzip<0>(load(from + 2 * i), load(from + 2 * i + L)));
    const i64 left = 2 * (count - i) - 1;
    const Vec<Word> second = left > L ? load_first(from + 2 * i + L, left - L) : Vec<Word>{};
    Partial{count - i}.put(to + i, unzip<0>(load_first(from + 2 * i, std::min<i64>(left, L)), second));
}

// Calls body(row, place) for each of `rows` rows.
template <class Body>
ALWAYS_INLINE void each_entry(i64 rows, i64 count, Body body) {
    if (count < SHORT_LOOP)
        for (i64 i = 0; i < count; i++)
            for (i64 row = 0; row < rows; row++) body(row, i);
    else
        for (i64 row = 0; row < rows; row++)
            for (i64 i = 0; i < count; i++) body(row, i);
}

// Calls body(starts, lane) for each vector of `count` planes, `stride` apart. The last may overlap the one before.
template <class Word, class Byte, class Body>
ALWAYS_INLINE void each_vector_of_planes(Byte* first, i64 stride, i64 count, Body body) {
    constexpr int L = LANES<Word>;
    for (i64 done = 0; done < count; done += L) {
        const i64 lane = std::min(done, count - L);
        Byte* starts[L];
        for (int i = 0; i < L; i++) starts[i] = first + (lane + i) * stride * i64(sizeof(Word));
        body(starts, lane);
    }
}

// From `length` values of each plane, to entries with a lane for each plane.
template <class Word>
void interleave(const Word* from, i64 stride, i64 planes, i64 length, Word* to, i64 pitch) {
    each_vector_of_planes<Word>(reinterpret_cast<const char*>(from), stride, planes, [=](auto starts, i64 lane) {
        Interleaver<sizeof(Word)>::gather(starts, length * sizeof(Word), reinterpret_cast<char*>(to + lane),
                                          pitch * sizeof(Word));
    });
}

}  // namespace

Tiles::Tiles(Tiling given)
    : tiling(std::move(given)),
      rank(int(tiling.dims.size())),
      row_dim(rank - 1 - tiling.has_pixels),
      item(size_of(tiling.working)),
      extents(rank),
      pitches(rank),
      read(conversion(tiling.source, tiling.working)),
      write(conversion(tiling.working, tiling.dtype)) {
    for (int d = rank - 1; d >= 0; d--) {
        const TileDim& dim = tiling.dims[d];
        for (const Segment& segment : dim.segments) extents[d] += segment.entries;
        pitches[d] = size;
        size *= extents[d];
        count *= dim.tiles();
        if (d == row_dim) size = tiling.row_pitch;
        if (d >= row_dim) continue;
        map_bytes += Arena::bytes(extents[d]);
        rows *= extents[d];
    }
    most_runs = RUNS_OF_SEGMENT * i64(tiling.dims[row_dim].segments.size()) +
                (tiling.padding > Padding::edge) * extents[row_dim];
    map_bytes += Arena::bytes(most_runs, sizeof(Tile::Run)) + Arena::bytes(rows);
}

void Tiles::find_origin(i64 number, i64* origin) const {
    for (int d = rank - 1; d >= 0; d--) {
        const TileDim& dim = tiling.dims[d];
        const i64 along = dim.tile < dim.outputs ? dim.tiles() : 1;
        origin[d] = along > 1 ? dim.first_output(number % along) : 0;
        if (along > 1) number /= along;
    }
}

std::vector<i64> Tiles::tie_order() const {
    std::vector<i64> order{0};
    for (const TileDim& dim : tiling.dims) {
        std::vector<i64> places, longer;
        for (const Segment& segment : dim.segments)
            for (i64 i = 0; i < segment.entries; i++) places.push_back(segment.start + i * dim.stride);
        std::vector<i64> sorted = places;
        std::sort(sorted.begin(), sorted.end());
        for (i64& place : places) place = std::lower_bound(sorted.begin(), sorted.end(), place) - sorted.begin();
        for (i64 outer : order)
            for (i64 place : places) longer.push_back(outer + place * dim.order_stride);
        order = std::move(longer);
    }
    return order;
}

Tile::Tile(const Tiles& tiles, i64 number, i64 task, Arena& arena) : tiles(tiles), number(number), task(task) {
    tiles.find_origin(number, origin);
    for (int d = 0; d < tiles.rank; d++) {
        const TileDim& dim = tiles.tiling.dims[d];
        outputs[d] = std::min(dim.tile, ceil_div(dim.outputs - origin[d], dim.strands));
        result += origin[d] * (dim.result_stride / dim.strands);
        if (d <= tiles.row_dim) map_entries(d, arena);
    }
    rows_ = arena.take<i64>(tiles.rows);
    find_rows(&TileDim::source_stride, rows_);
}

// Finds the inputs of a dim's entries: as runs for the rows, and one by one for the dims before.
void Tile::map_entries(int d, Arena& arena) {
    const TileDim& dim = tiles.tiling.dims[d];
    const i64 first = dim.first_place(origin[d]);
    if (d == tiles.row_dim) {
        runs_ = arena.take<Run>(tiles.most_runs);
        end_ = runs_;
        for (i64 entry = 0; const Segment& segment : dim.segments) {
            add_runs(dim, entry, first + segment.start, segment.entries);
            entry += segment.entries;
        }
        return;
    }
    sources_[d] = arena.take<i64>(tiles.extents[d]);
    for (i64* sources = sources_[d]; const Segment& segment : dim.segments)
        for (i64 i = 0; i < segment.entries; i++) {
            const i64 source = source_of(dim, first + segment.start + i * dim.stride);
            leaves_source_ |= source < 0;
            *sources++ = source;
        }
}

void Tile::find_rows(i64 TileDim::* stride, i64* offsets) const {
    offsets[0] = 0;
    i64 count = 1;
    for (int d = 0; d < tiles.row_dim; d++) {
        const i64 step = tiles.tiling.dims[d].*stride, extent = tiles.extents[d], *const sources = sources_[d];
        for (i64 outer = count - 1; outer >= 0; outer--) {  // backwards, since each expands in place
            const i64 offset = offsets[outer];
            for (i64 i = 0; i < extent; i++)
                offsets[outer * extent + i] = offset == NO_ROW || sources[i] < 0 ? NO_ROW : offset + sources[i] * step;
        }
        count *= extent;
    }
}

void Tile::prefetch(const char* source, const char* results) const {
    const auto add = [&](Nest& nest, const char* start, DType dtype) {
        const i64 item = size_of(dtype), count = nest.pop_run(1, 0);
        const Loop rows = nest.pop();
        if (count * item >= CACHE_LINE) prefetcher.add({start, count * item, rows.count, rows.from * item});
    };
    Nest mine, next;
    i64 later[MOST_DIMS];
    tiles.find_origin(number + 1, later);
    for (int d = 0; d < tiles.rank; d++) {
        const TileDim& dim = tiles.tiling.dims[d];
        const i64 first = dim.first_place(later[d]), begin = std::clamp<i64>(first, 0, dim.size);
        const i64 span = tiles.extents[d] * dim.stride / i64(dim.segments.size());
        mine.add({outputs[d], dim.result_stride, 0});
        next.add({std::clamp(first + span, begin, dim.size) - begin, dim.source_stride, 0});
        source += begin * dim.source_stride * size_of(tiles.tiling.source);
    }
    if (results) add(mine, results + result * size_of(tiles.tiling.dtype), tiles.tiling.dtype);
    add(next, source, tiles.tiling.source);
}

i64 Tile::source_of(const TileDim& dim, i64 place) const {
    if (dim.base_dilation > 1) place = place % dim.base_dilation ? -1 : place / dim.base_dilation;
    return window::source_of(place, dim.size, tiles.tiling.padding);
}

void Tile::add_runs(const TileDim& dim, i64 to, i64 first, i64 count) {
    const auto add_gap = [&](i64 begin, i64 end) {
        if (end <= begin) return;
        *end_++ = {to + begin, 1, -1, 0, end - begin};
        leaves_source_ = true;
    };
    const i64 begin = std::clamp<i64>(ceil_div(-first, dim.stride), 0, count);
    const i64 end = std::clamp(floor_div((dim.size - 1) * dim.base_dilation - first, dim.stride) + 1, begin, count);
    if (dim.base_dilation > 1) {
        add_gap(0, count);
        const i64 common = std::gcd(dim.base_dilation, dim.stride), period = dim.base_dilation / common;
        for (i64 i = begin; i < std::min(end, begin + period); i++)
            if (const i64 from = source_of(dim, first + i * dim.stride); from >= 0)
                *end_++ = {to + i, period, from, dim.stride / common, ceil_div(end - i, period)};
        return;
    }
    const auto add_margin = [&](i64 i, i64 stop) {
        const auto source = [&](i64 entry) { return source_of(dim, first + entry * dim.stride); };
        if (tiles.tiling.padding <= Padding::constant) return add_gap(i, stop);
        while (i < stop) {
            Run run{to + i, 1, source(i), i + 1 < stop ? source(i + 1) - source(i) : 0, 1, true};
            for (i++; i < stop && source(i) == run.from + run.count * run.from_step; i++) run.count++;
            *end_++ = run;
        }
    };
    add_margin(0, begin);
    if (end > begin) *end_++ = {to + begin, 1, first + begin * dim.stride, dim.stride, end - begin};
    add_margin(end, count);
}

// It takes every row in turn, so that the kind of copy is chosen once.
template <class Word>
void Tile::load_run(const Run& run, const char* source, Word* tile) const {
    const i64 pixel = tiles.pitches[tiles.row_dim], pitch = tiles.tiling.row_pitch, rows = tiles.rows;
    const i64 item = size_of(tiles.tiling.source), step = tiles.tiling.dims[tiles.row_dim].source_stride;
    const i64 channel_step = tiles.tiling.dims.back().source_stride, *const offsets = rows_;
    i64 from_step = run.from_step * step, to_step = run.to_step * pixel, count = run.count, width = pixel;
    if (run.to_step == 1 && (pixel == 1 ? from_step == 1 : from_step == pixel * channel_step)) {
        width *= count;
        count = 1;
    }
    const i64 stride = pixel == 1 ? 1 : channel_step;
    source += run.from * step * item;
    tile += run.to * pixel;
    const auto each_row = [=](auto body) INLINE_LAMBDA {
        for (i64 row = 0; row < rows; row++)
            if (offsets[row] != NO_ROW)
                body(reinterpret_cast<const Word*>(source + offsets[row] * item), tile + row * pitch);
    };
    if (const Convert read = tiles.read)
        each_row([=](const Word* first, Word* to) INLINE_LAMBDA {
            const char* const from = reinterpret_cast<const char*>(first);
            for (i64 i = 0; width >= count && i < count; i++)
                read(from + i * from_step * item, stride, reinterpret_cast<char*>(to + i * to_step), 1, width);
            for (i64 c = 0; width < count && c < width; c++)
                read(from + c * stride * item, from_step, reinterpret_cast<char*>(to + c), to_step, count);
        });
    else if (stride == 1 && width >= FEW_VALUES)
        each_row([=](const Word* from, Word* to) INLINE_LAMBDA {
            for (i64 i = 0; i < count; i++) copy_row(from + i * from_step, to + i * to_step, width);
        });
    else if (sizeof(Word) >= 4 && width == 1 && from_step == 2 && to_step == 1)
        each_row([=](const Word* from, Word* to) INLINE_LAMBDA { copy_even(from, to, count); });
    else if (from_step == 1 && width >= LANES<Word>)
        each_row([=](const Word* from, Word* to)
                     INLINE_LAMBDA { interleave(from, stride, width, count, to, to_step); });
    else if (to_step == 1 && count >= LANES<Word> && tiles.tiling.dims[tiles.row_dim - 1].source_stride == 1)
        for (i64 row = 0, length; row < rows; row += length) {
            for (length = 1; row + length < rows && offsets[row + length] == offsets[row] + length;) length++;
            if (offsets[row] != NO_ROW)
                interleave(reinterpret_cast<const Word*>(source) + offsets[row], from_step, count, length,
                           tile + row * pitch, pitch);
        }
    else
        each_row([=](const Word* from, Word* to) INLINE_LAMBDA {
            for (i64 c = 0; c < width; c++)
                for (i64 i = 0; i < count; i++) to[i * to_step + c] = from[i * from_step + c * stride];
        });
}

template <class Word>
void Tile::load_words(const char* source, Word* tile, Word gap) const {
    const i64 pixel = tiles.pitches[tiles.row_dim], width = pixel * tiles.extents[tiles.row_dim];
    const i64 pitch = tiles.tiling.row_pitch, rows = tiles.rows;
    if (pitch > width)
        for (i64 row = 1; row <= rows; row++) fill(tile + row * pitch - 2 * LANES<Word>, 2 * LANES<Word>, Word(0));
    const bool fills_first = leaves_source_ && width <= SHORT_ROW * LANES<Word>;  // cheaper than many short fills
    if (fills_first) fill(tile, tiles.size, gap);
    const Run* inside = nullptr;
    for (const Run* run = runs_; run < end_; run++) {
        if (run->from >= 0 && !run->is_margin) {
            inside = run;
            load_run(*run, source, tile);
        } else if (run->from < 0 && !fills_first) {
            for (i64 row = 0; row < rows; row++) fill(tile + row * pitch + run->to * pixel, run->count * pixel, gap);
        }
    }
    for (const Run* run = runs_; run < end_; run++) {
        if (!run->is_margin) continue;
        const i64 last = run->from + (run->count - 1) * run->from_step;
        if (!inside || inside->from_step != 1 || std::min(run->from, last) < inside->from ||
            std::max(run->from, last) >= inside->from + inside->count) {
            load_run(*run, source, tile);
            continue;
        }
        // The row has these values already, and has converted them.
        const Word* const from = tile + (inside->to + run->from - inside->from) * pixel;
        Word* const to = tile + run->to * pixel;
        const i64 step = run->from_step * pixel;
        if (pixel > FEW_VALUES)
            each_entry(rows, run->count, [=](i64 row, i64 i) INLINE_LAMBDA {
                copy_row(from + row * pitch + i * step, to + row * pitch + i * pixel, pixel);
            });
        else
            for (i64 c = 0; c < pixel; c++)
                each_entry(rows, run->count, [=](i64 row, i64 i) INLINE_LAMBDA {
                    to[row * pitch + i * pixel + c] = from[row * pitch + i * step + c];
                });
    }
    for (i64 row = 0; leaves_source_ && !fills_first && row < rows; row++)
        if (rows_[row] == NO_ROW) fill(tile + row * pitch, width, gap);
}

void Tile::load(const char* source, void* to, const void* gap) const {
    with_size(tiles.item, [&]<class Word>(Word value) {
        std::memcpy(&value, tiles.tiling.padding == Padding::constant ? tiles.tiling.constant.data() : gap,
                    sizeof value);
        load_words(source, static_cast<Word*>(to), value);
    });
}

void Tile::fill_gaps(void* tile, const void* value, i64 item) const {
    const i64 pixel = tiles.pitches[tiles.row_dim], extent = tiles.extents[tiles.row_dim],
              pitch = tiles.tiling.row_pitch;
    with_size(item, [&]<class Word>(Word word) {
        std::memcpy(&word, value, sizeof word);
        Word* const to = static_cast<Word*>(tile);
        const auto clear = [&](i64 begin, i64 end) {
            for (i64 row = 0; end > begin && row < tiles.rows; row++)
                fill(to + row * pitch + begin * pixel, (end - begin) * pixel, word);
        };
        i64 done = 0;
        for (const Run* run = runs_; run < end_; run++) {
            const i64 length = run->to_step == 1 ? run->count : 1;
            for (i64 i = 0; run->from >= 0 && i < run->count; i += length) {
                const i64 at = run->to + i * run->to_step;
                clear(done, at);
                done = at + length;
            }
        }
        clear(done, extent);
        for (i64 row = 0; row < tiles.rows; row++)
            if (rows_[row] == NO_ROW) fill(to + row * pitch, extent * pixel, word);
    });
}

void Tile::find_positions(i64* to) const {
    const std::vector<TileDim>& dims = tiles.tiling.dims;
    const i64 pixel = tiles.pitches[tiles.row_dim], step = dims[tiles.row_dim].position_stride;
    find_rows(&TileDim::position_stride, to);
    for (i64 row = tiles.rows - 1; row >= 0; row--) {  // backwards, since each expands in place
        i64 *const entries = to + row * tiles.tiling.row_pitch, position = to[row];
        if (leaves_source_) std::fill_n(entries, tiles.tiling.row_pitch, -1);
        for (const Run* run = runs_; position != NO_ROW && run < end_; run++)
            for (i64 c = 0; run->from >= 0 && c < pixel; c++)
                for (i64 i = 0; i < run->count; i++)
                    entries[(run->to + i * run->to_step) * pixel + c] =
                        position + (run->from + i * run->from_step) * step + c * dims.back().position_stride;
    }
}

void Tile::store(const void* from, i64 item, Convert write, char* results, i64 result_item) const {
    const std::vector<TileDim>& dims = tiles.tiling.dims;
    int depth = tiles.rank - 1;
    i64 count = outputs[depth];
    const i64 stride = dims.back().result_stride;
    for (; depth && count == tiles.pitches[depth - 1] && dims[depth - 1].result_stride == count * stride; depth--)
        count *= outputs[depth - 1];
    with_size(item, [&]<class Word>(Word) {
        if (!write && stride != 1 && depth == tiles.rank - 1 && dims[depth - 1].result_stride == 1 &&
            count >= LANES<Word>)
            return each_step(depth - 1, outputs, nullptr, [&](i64 entry, i64 at, i64) {
                each_vector_of_planes<Word>(results + at * item, stride, count, [&](auto starts, i64 lane) {
                    Interleaver<sizeof(Word)>::scatter(starts, outputs[depth - 1] * item,
                                                       static_cast<const char*>(from) + (entry + lane) * item,
                                                       tiles.pitches[depth - 1] * item);
                });
            });
        each_step(depth, outputs, nullptr, [=](i64 entry, i64 at, i64) INLINE_LAMBDA {
            const Word* const row = static_cast<const Word*>(from) + entry;
            if (write) write(reinterpret_cast<const char*>(row), 1, results + at * result_item, stride, count);
            else if (Word* const to = reinterpret_cast<Word*>(results) + at; stride == 1) copy_row(row, to, count);
            else
                for (i64 i = 0; i < count; i++) to[i * stride] = row[i];
        });
    });
}

}  // namespace window
