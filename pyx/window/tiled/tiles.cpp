#include "window/tiled/tiles.hpp"

#include "core/caches.hpp"
#include "window/lanes.hpp"

namespace window {
namespace {

constexpr i64 PREFETCHED_BYTES = 1024;  // of a row that is to come; the hardware takes over on longer ones
constexpr i64 ROWS_AHEAD = 4;

// These two may write up to a vector too much.
template <class Word>
ALWAYS_INLINE void fill_loosely(Word* to, i64 count, Word value) {
    for (i64 i = 0; i < count; i += LANES<Word>) store(to + i, splat(value));
}

template <class Word>
ALWAYS_INLINE void copy_loosely(const Word* from, i64 stride, Word* to, i64 count) {
    constexpr int L = LANES<Word>;
    i64 i = 0;
    if (stride == 1) {
        for (; i + L < count; i += L) store(to + i, load(from + i));
        return count >= L ? store(to + count - L, load(from + count - L)) : store(to, load_first(from, count));
    }
    if (stride == 2 && sizeof(Word) >= 4) {
        for (; i + L < count; i += L) store(to + i, unzip<0>(load(from + 2 * i), load(from + 2 * i + L)));
        const i64 left = 2 * (count - i) - 1;
        const Vec<Word> second = left > L ? load_first(from + 2 * i + L, left - L) : Vec<Word>{};
        return store(to + i, unzip<0>(load_first(from + 2 * i, std::min<i64>(left, L)), second));
    }
    for (; i < count; i++) to[i] = from[i * stride];
}

template <class Word>
ALWAYS_INLINE void copy_exactly(const Word* from, Word* to, i64 stride, i64 count) {
    constexpr int L = LANES<Word>;
    if (stride != 1)
        for (i64 i = 0; i < count; i++) to[i * stride] = from[i];
    else if (count < L) Partial{count}.put(to, load(from));
    else {
        for (i64 i = 0; i + L < count; i += L) store(to + i, load(from + i));
        store(to + count - L, load(from + count - L));
    }
}

i64 modulo(i64 value, i64 period) { return value % period + (value % period < 0) * period; }

}  // namespace

Tiles::Tiles(Tiling given)
    : tiling(std::move(given)),
      rank(int(tiling.dims.size())),
      row_dim(rank - 1 - tiling.has_pixels),
      item(size_of(tiling.working)),
      extents(rank),
      pitches(rank),
      read(converter(tiling.source, tiling.working)),
      write(converter(tiling.working, tiling.dtype)) {
    for (int d = rank; d--;) {
        const TileDim& dim = tiling.dims[d];
        for (const Segment& segment : dim.segments) extents[d] += segment.count;
        pitches[d] = size, size *= extents[d], count *= ceil_div(dim.outputs, dim.tile);
        if (d < row_dim) map_bytes += Arena::bytes(extents[d]);
    }
    most_runs = 3 * i64(tiling.dims[row_dim].segments.size()) + (tiling.padding > Padding::edge) * extents[row_dim];
    map_bytes += Arena::bytes(most_runs, sizeof(Tile::Run));
}

std::vector<i64> Tiles::tie_order() const {
    std::vector<i64> order{0};
    for (const TileDim& dim : tiling.dims) {
        std::vector<i64> places, longer;
        for (const Segment& segment : dim.segments)
            for (i64 i = 0; i < segment.count; i++) places.push_back(segment.start + i * dim.stride);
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
    for (int d = tiles.rank; d--;) {
        const TileDim& dim = tiles.tiling.dims[d];
        origin[d] = 0;
        if (dim.tile < dim.outputs) {
            const i64 along = ceil_div(dim.outputs, dim.tile);
            origin[d] = std::exchange(number, number / along) % along * dim.tile;
        }
        outputs[d] = std::min(dim.tile, dim.outputs - origin[d]), result += origin[d] * dim.result_stride;
        if (d > tiles.row_dim) continue;
        const i64 first = origin[d] * dim.stride - dim.low;
        if (d == tiles.row_dim) runs_ = end_ = arena.take<Run>(tiles.most_runs);
        else sources_[d] = arena.take<i64>(tiles.extents[d]);
        for (i64 entry = 0; const Segment& segment : dim.segments) {
            if (d == tiles.row_dim) add_runs(dim, entry, first + segment.start, segment.count);
            for (i64 i = 0; d < tiles.row_dim && i < segment.count; i++)
                leaves_source_ |= (sources_[d][entry + i] = source_of(dim, first + segment.start + i * dim.stride)) < 0;
            entry += segment.count;
        }
    }
}

i64 Tile::source_of(const TileDim& dim, i64 place) const {
    if (dim.base_dilation > 1) place = place % dim.base_dilation ? -1 : place / dim.base_dilation;
    if (u64(place) < u64(dim.size)) return place;
    switch (const Padding padding = tiles.tiling.padding) {
        case Padding::none:
        case Padding::constant: break;
        case Padding::edge: return place < 0 ? 0 : dim.size - 1;
        case Padding::wrap: return modulo(place, dim.size);
        case Padding::reflect:
        case Padding::symmetric: {
            const i64 repeats_edge = padding == Padding::symmetric;
            const i64 period = std::max<i64>(2 * (dim.size - 1 + repeats_edge), 1), phase = modulo(place, period);
            return std::min(phase, period - repeats_edge - phase);
        }
    }
    return -1;
}

void Tile::add_runs(const TileDim& dim, i64 to, i64 first, i64 count) {
    const auto add_gap = [&](i64 begin, i64 end) {
        if (end > begin) *end_++ = {to + begin, 1, -1, 0, end - begin}, leaves_source_ = true;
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
            Run run{to + i, 1, source(i), i + 1 < stop ? source(i + 1) - source(i) : 0, 1};
            for (i++; i < stop && source(i) == run.from + run.count * run.from_step; i++) run.count++;
            *end_++ = run;
        }
    };
    add_margin(0, begin);
    if (end > begin) *end_++ = {to + begin, 1, first + begin * dim.stride, dim.stride, end - begin};
    add_margin(end, count);
}

// Calls body(entry, source, position, is_real) for each row.
template <class Body>
void Tile::each_row(int dim, i64 entry, i64 source, i64 position, bool is_real, Body& body) const {
    if (dim == tiles.row_dim) return body(entry, source, position, is_real);
    const i64 source_stride = tiles.tiling.dims[dim].source_stride, pitch = tiles.pitches[dim];
    const i64 position_stride = tiles.tiling.dims[dim].position_stride;
    for (const i64 *at = sources_[dim], *end = at + tiles.extents[dim]; at < end; at++, entry += pitch) {
        const i64 next = source + *at * source_stride, placed = position + *at * position_stride;
        if (dim + 1 == tiles.row_dim) body(entry, next, placed, is_real && *at >= 0);
        else each_row(dim + 1, entry, next, placed, is_real && *at >= 0, body);
    }
}

template <class Word>
void Tile::load_words(const char* source, Word* tile, Word gap) const {
    const std::vector<TileDim>& dims = tiles.tiling.dims;
    const i64 pixel = tiles.pitches[tiles.row_dim], width = pixel * tiles.extents[tiles.row_dim];
    const i64 item = size_of(tiles.tiling.source), step = dims[tiles.row_dim].source_stride;
    const i64 channel_step = dims.back().source_stride;
    const i64 ahead = tiles.row_dim ? ROWS_AHEAD * dims[tiles.row_dim - 1].source_stride * item : 0;
    const Convert read = tiles.read;
    const auto copy = [=](const char* from, i64 stride, Word* to, i64 count) INLINE_LAMBDA {
        if (read) read(from, stride, reinterpret_cast<char*>(to), 1, count);
        else copy_loosely(reinterpret_cast<const Word*>(from), stride, to, count);
    };
    auto body = [=, begin = runs_, end = end_](i64 entry, i64 row, i64, bool is_real) INLINE_LAMBDA {
        if (!is_real) return fill_loosely(tile + entry, width, gap);
        for (const Run* run = begin; run < end; run++) {
            Word* const to = tile + entry + run->to * pixel;
            const char* const from = source + (row + run->from * step) * item;
            const i64 from_step = run->from_step * step, count = run->count;
            if (run->from < 0) fill_loosely(to, count * pixel, gap);
            else if (run->to_step == 1 && (pixel == 1 || from_step == pixel * channel_step)) {
                if (std::abs(ahead) > 4 * PREFETCHED_BYTES && from_step == pixel)
                    prefetch_bytes(displaced(from, ahead), std::min(count * pixel * item, PREFETCHED_BYTES));
                copy(from, pixel == 1 ? from_step : channel_step, to, count * pixel);
            } else if (run->to_step == 1 && (read || pixel > 4))
                for (i64 i = 0; i < count; i++) copy(from + i * from_step * item, channel_step, to + i * pixel, pixel);
            else if (read)
                for (i64 c = 0; c < pixel; c++)
                    read(from + c * channel_step * item, from_step, reinterpret_cast<char*>(to + c),
                         run->to_step * pixel, count);
            else if (const Word* const words = reinterpret_cast<const Word*>(from); pixel > 4 && channel_step == 1)
                for (i64 i = 0; i < count; i++)
                    each_vector<Word>(pixel, [&](i64 c, auto access) INLINE_LAMBDA {
                        access.put(to + i * run->to_step * pixel + c, access.get(words + i * from_step + c));
                    });
            else
                for (i64 c = 0, to_step = run->to_step * pixel; c < pixel; c++)
                    for (i64 i = 0; i < count; i++) to[i * to_step + c] = words[i * from_step + c * channel_step];
        }
    };
    each_row(0, 0, 0, 0, true, body);
}

void Tile::load(const char* source, void* to, const void* gap) const {
    with_size(tiles.item, [&]<class Word>(Word value) {
        std::memcpy(&value, tiles.tiling.padding == Padding::constant ? tiles.tiling.constant.data() : gap,
                    sizeof value);
        load_words(source, static_cast<Word*>(to), value);
    });
}

void Tile::fill_gaps(void* to, const void* value, i64 item) const {
    const i64 pixel = tiles.pitches[tiles.row_dim], extent = tiles.extents[tiles.row_dim];
    with_size(item, [&]<class Word>(Word word) {
        std::memcpy(&word, value, sizeof word);
        auto body = [&](i64 entry, i64, i64, bool is_real) {
            const auto clear = [&](i64 begin, i64 end) {
                if (end > begin) fill(static_cast<Word*>(to) + entry + begin * pixel, (end - begin) * pixel, word);
            };
            i64 done = 0;
            for (const Run* run = runs_; is_real && run < end_; run++) {
                if (run->from < 0) continue;
                if (run->to_step == 1) clear(done, run->to), done = run->to + run->count;
                else
                    for (i64 i = 0, at = run->to; i < run->count; i++, at += run->to_step)
                        clear(done, at), done = at + 1;
            }
            clear(done, extent);
        };
        each_row(0, 0, 0, 0, true, body);
    });
}

void Tile::find_positions(i64* to) const {
    const std::vector<TileDim>& dims = tiles.tiling.dims;
    const i64 pixel = tiles.pitches[tiles.row_dim], step = dims[tiles.row_dim].position_stride;
    if (leaves_source_) std::fill_n(to, tiles.size, -1);
    auto body = [&](i64 entry, i64, i64 position, bool is_real) {
        for (const Run* run = runs_; is_real && run < end_; run++)
            for (i64 c = 0; run->from >= 0 && c < pixel; c++)
                for (i64 i = 0; i < run->count; i++)
                    to[entry + (run->to + i * run->to_step) * pixel + c] =
                        position + (run->from + i * run->from_step) * step + c * dims.back().position_stride;
    };
    each_row(0, 0, 0, 0, true, body);
}

void Tile::store(const void* from, i64 item, Convert write, char* results, i64 result_item) const {
    const std::vector<TileDim>& dims = tiles.tiling.dims;
    int depth = tiles.rank - 1;
    i64 count = outputs[depth];
    const i64 stride = dims.back().result_stride;
    while (depth && count == tiles.pitches[depth - 1] && dims[depth - 1].result_stride == count * stride)
        count *= outputs[--depth];
    with_size(item, [&]<class Word>(Word) {
        each_step(depth, outputs, nullptr, [=](i64 entry, i64 at, i64) INLINE_LAMBDA {
            const Word* const row = static_cast<const Word*>(from) + entry;
            if (write) write(reinterpret_cast<const char*>(row), 1, results + at * result_item, stride, count);
            else copy_exactly(row, reinterpret_cast<Word*>(results) + at, stride, count);
        });
    });
}

}  // namespace window
