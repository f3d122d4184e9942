// Weighted windows. Each array of weights takes one pass over a tile, in blocks of outputs that stay in registers.
// Taps that lie a row apart form a chain, along which each vector that is loaded serves several rows of outputs.
#include "window/tiled/gaps.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

// One pass over one plane. Strides count values.
template <class T>
struct Plane {
    const T* from;
    T* to;
    i64 rows, columns, from_row, to_row;
    const Chain *chains, *end;
    const T* weights;
    i64 channels, phase;  // if they differ along the columns: with this period, from this place in it
    i64 pace;             // values to prefetch for each output
    T nothing;            // the sum of gaps alone, if they are skipped
};

template <class T, bool VARIES, bool SKIPS_GAPS = false>
class Products {
    using V = Vec<T>;
    static constexpr int L = LANES<T>, ROWS = REGISTERS == 32 ? 4 : 3, VECTORS = REGISTERS == 32 ? 3 : 2;

    template <int R, int N, class Access>
    ALWAYS_INLINE static void block(const Plane<T>& plane, i64 row, i64 column, i64 phase, Access access) {
        const i64 pitch = plane.from_row, tap_pitch = VARIES ? plane.channels + 4 * L : 1;
        const T* const corner = plane.from + row * pitch + column;
        const T* weight = plane.weights + (VARIES ? phase : 0);
        V sums[R][N] = {};
        if constexpr (SKIPS_GAPS) sums[0][0] = splat(plane.nothing);
        const auto add = [&](const V(&terms)[R][N]) INLINE_LAMBDA {
            UNROLLED for (int v = 0; v < N; v++) {
                const V factor = VARIES ? load(weight + v * L) : splat(*weight);
                UNROLLED for (int r = 0; r < R; r++)
                    sums[r][v] = add_product<SKIPS_GAPS, T>(terms[r][v], factor, sums[r][v]);
            }
            weight += tap_pitch;
        };
        for (const Chain* chain = plane.chains; chain < plane.end; chain++) {
            const T* from = corner + chain->offset;
            V terms[R][N];
            UNROLLED for (int r = 0; r < R; r++, from += pitch) UNROLLED
                for (int v = 0; v < N; v++) terms[r][v] = load(from + v * L);
            add(terms);
            for (i64 left = chain->length; --left; from += pitch) {
                UNROLLED for (int v = 0; v < N; v++) {
                    UNROLLED for (int r = 1; r < R; r++)
                        terms[r - 1][v] = terms[r][v];
                    terms[R - 1][v] = load(from + v * L);
                }
                add(terms);
            }
        }
        UNROLLED for (int r = 0; r < R; r++) UNROLLED
            for (int v = 0; v < N; v++) access.put(plane.to + (row + r) * plane.to_row + column + v * L, sums[r][v]);
    }

    template <int R, int N>
    ALWAYS_INLINE static void band(const Plane<T>& plane, i64 row, Prefetcher::Cursor& ahead) {
        i64 column = 0, phase = plane.phase;
        const auto advance = [&](i64 step) INLINE_LAMBDA {
            column += step, ahead.fetch(int(plane.pace * R * step * sizeof(T)));
            if (VARIES && (phase += step) >= plane.channels) phase = unsigned(phase) % unsigned(plane.channels);
        };
        for (; column + N * L <= plane.columns; advance(N * L)) block<R, N>(plane, row, column, phase, Whole{});
        for (; column + L <= plane.columns; advance(L)) block<R, 1>(plane, row, column, phase, Whole{});
        if (column < plane.columns) block<R, 1>(plane, row, column, phase, Partial{plane.columns - column});
    }

  public:
    [[gnu::noinline]] static void run(const Plane<T>& given, Prefetcher& prefetcher) {
        Prefetcher::Cursor ahead(prefetcher);
        const Plane<T> plane = given;  // a copy, which no store can be thought to change
        if constexpr (SKIPS_GAPS)
            for (i64 row = 0; row < plane.rows; row++) band<1, 1>(plane, row, ahead);
        else if (plane.rows < ROWS)
            for (i64 row = 0; row < plane.rows; row++) band<1, 4>(plane, row, ahead);
        else
            for (i64 row = 0; row < plane.rows; row += ROWS)
                band<ROWS, VECTORS>(plane, std::min(row, plane.rows - ROWS), ahead);
    }
};

template <class T>
class Correlation : public Kernel {
  public:
    Correlation(Tiling tiling, std::vector<Filter> filters, Channels channels, bool saturates)
        : tiles_(std::move(tiling)),
          filters_(std::move(filters)),
          channels_(std::move(channels)),
          tap_pitch_(channels_.inner > 1 ? channels_.inner + 4 * LANES<T> : 1),
          clamps_(saturates && std::is_integral_v<T>),
          write_(saturates || is_float(tiles_.tiling.dtype) || std::is_integral_v<T>
                     ? tiles_.write
                     : truncator(tiles_.tiling.working, tiles_.tiling.dtype)) {
        const std::vector<TileDim>& dims = tiles_.tiling.dims;
        writes_as_is_ = !tiles_.write && !clamps_ && tiles_.has_dense_rows(tiles_.row_dim);
        for (const Filter& filter : filters_) taps_ += i64(filter.weights.size());
        for (const TileDim& dim : dims) pace_ *= i64(dim.segments.size());
        pace_ = std::min<i64>(pace_ + 1, 8);
    }

    bool run(char* const* arrays, const Team& team) const override {
        const i64 count = taps_ * i64(channels_.outer.size()) * tap_pitch_;
        const Buffer<T> weights(team, count);
        read_weights(arrays + 1, weights);
        char* const result = arrays[1 + filters_.size()];
        const bool skips_gaps = std::is_floating_point_v<T> && !are_finite<T>(weights, count);
        tiles_.each(team, arrays[0], result, 2 * tiles_.buffer_bytes(sizeof(T)), [&](const Tile& tile, Arena& arena) {
            T *const terms = tiles_.take_buffer<T>(arena), *const spare = tiles_.take_buffer<T>(arena);
            const T gap = skips_gaps ? GAP<T> : 0;
            tile.load(arrays[0], terms, &gap);
            run_tile(tile, weights, skips_gaps, result, terms, spare);
        });
        return true;
    }

  private:
    // By filter, outer channel and tap. Inner channels repeat, so that a block can start at any of them.
    void read_weights(char* const* arrays, T* to) const {
        for (const Filter& filter : filters_)
            with_type(filter.dtype, [&]<class From>(From) {
                const From* const from = reinterpret_cast<const From*>(arrays[filter.operand]);
                for (i64 channel : channels_.outer)
                    for (i64 tap : filter.weights) {
                        for (i64 c = 0; c < channels_.inner; c++)
                            *to++ = convert<T>(from[channel + tap + c * channels_.inner_stride]);
                        for (i64 c = channels_.inner; c < tap_pitch_; c++, to++) *to = to[-channels_.inner];
                    }
            });
    }

    auto products(bool skips_gaps) const {
        if constexpr (std::is_floating_point_v<T>)
            if (skips_gaps) return channels_.inner > 1 ? Products<T, true, true>::run : Products<T, false, true>::run;
        return channels_.inner > 1 ? Products<T, true>::run : Products<T, false>::run;
    }

    void run_tile(const Tile& tile, const T* weights, bool skips_gaps, char* result, T* from, T* to) const {
        i64 counts[MOST_DIMS];
        std::copy_n(tile.outputs, tiles_.rank, counts);
        for (const Filter& filter : filters_)
            for (int d : filter.dims) counts[d] = tiles_.extents[d];
        for (const Filter& filter : filters_) {
            for (int d : filter.dims) counts[d] = tile.outputs[d];
            const int dim = filter.row_dim;
            const bool is_result = writes_as_is_ && &filter == &filters_.back();
            const i64 pitch = tiles_.pitches[dim], taps = i64(filter.weights.size());
            Plane<T> plane{nullptr,
                           nullptr,
                           counts[dim],
                           tile.span_after(dim, counts),
                           pitch,
                           is_result ? tiles_.tiling.dims[dim].result_stride : pitch,
                           filter.chains.data(),
                           filter.chains.data() + filter.chains.size(),
                           nullptr,
                           channels_.inner,
                           tile.origin[tiles_.rank - 1],
                           pace_,
                           &filter == &filters_.back() ? 0 : GAP<T>};
            tile.each_step(dim, counts, channels_.strides.data(), [&](i64 entry, i64 at, i64 channel) {
                plane.from = from + entry, plane.to = is_result ? reinterpret_cast<T*>(result) + at : to + entry;
                plane.weights = weights + channel * taps * tap_pitch_;
                products(skips_gaps)(plane, tile.prefetcher);
            });
            weights += taps, std::swap(from, to);
        }
        if (clamps_) clamp(from);
        if (!writes_as_is_) tile.store(from, sizeof(T), write_, result, size_of(tiles_.tiling.dtype));
    }

    void clamp(T* sums) const {
        with_type(tiles_.tiling.dtype, [&]<class To>(To) {
            if constexpr (std::is_integral_v<T> && std::is_integral_v<To>) {
                const T lowest = std::numeric_limits<To>::min(),
                        highest = std::min<u64>(std::numeric_limits<To>::max(), INT64_MAX);
                for (i64 i = 0; i < tiles_.size; i += LANES<T>)
                    store(sums + i, smaller(larger(load(sums + i), splat(lowest)), splat(highest)));
            }
        });
    }

    const Tiles tiles_;
    const std::vector<Filter> filters_;
    const Channels channels_;
    const i64 tap_pitch_;
    const bool clamps_;
    const Convert write_;
    i64 taps_ = 0, pace_ = 1;
    bool writes_as_is_;
};

}  // namespace

Kernel* make_correlation(Tiling tiling, std::vector<Filter> filters, Channels channels, bool saturates) {
    const auto make = [&]<class T>(T) -> Kernel* {
        return new Correlation<T>(std::move(tiling), std::move(filters), std::move(channels), saturates);
    };
    switch (tiling.working) {
        case DType::i64: return make(i64{});
        case DType::f32: return make(float{});
        case DType::f64: return make(double{});
        default: throw std::invalid_argument("a correlation does no arithmetic in that dtype");
    }
}

}  // namespace window
