// Weighted windows. Each array of weights takes one pass over a tile, in blocks of outputs that stay in registers.
// Taps that lie a row apart form a chain, along which each vector that is loaded serves several rows of outputs. In a
// pass along the rows, taps that lie a vector apart do the same for neighbouring vectors.
#include "window/tiled/differences.hpp"
#include "window/tiled/gaps.hpp"
#include "window/tiled/kernels.hpp"
#include "window/tiled/saturation.hpp"
#include "window/tiled/stepwise.hpp"

namespace window {
namespace {

// One pass over one plane.
template <class T>
struct Plane : Rectangle<T> {
    std::span<const Chain> chains;
    bool chains_along_row;
    const T* weights;
    i64 channels, phase;  // if they differ along the columns: with this period, from this place in it
    i64 pace;             // values to prefetch for each output
    T nothing;            // the sum of gaps alone, if they are skipped
};

// A row of weights that differ along the columns repeats for this many vectors, so that a block can start at any
// channel.
constexpr int WIDEST_BLOCK = 4;

template <class T, bool VARIES, bool SKIPS_GAPS = false>
class Products {
    using V = Vec<T>;
    static constexpr int L = LANES<T>, ROWS = REGISTERS == 32 ? 4 : 3, VECTORS = REGISTERS == 32 ? 3 : 2;

    static constexpr int ROW_VECTORS = 8;  // as many sums as keep the multipliers busy

    // R steps along the chains, of N vectors each. A step is a row, or with ALONG_ROW a vector.
    template <int R, int N, bool ALONG_ROW = false, class Access>
    ALWAYS_INLINE static void block(const Plane<T>& plane, i64 row, i64 column, i64 phase, Access access) {
        const i64 pitch = ALONG_ROW ? L : plane.from_row, to_pitch = ALONG_ROW ? L : plane.to_row;
        const i64 tap_pitch = VARIES ? plane.channels + WIDEST_BLOCK * L : 1;
        const T* const corner = plane.from + row * plane.from_row + column;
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
        for (const Chain& chain : plane.chains) {
            const T* const top = corner + chain.offset;
            V terms[R][N];
            UNROLLED for (int r = 0; r < R; r++) UNROLLED
                for (int v = 0; v < N; v++) terms[r][v] = load(top + r * pitch + v * L);
            add(terms);
            const T* from = top + R * pitch;
            for (i64 tap = 1; tap < chain.length; tap++) {
                UNROLLED for (int v = 0; v < N; v++) {
                    UNROLLED for (int r = 1; r < R; r++)
                        terms[r - 1][v] = terms[r][v];
                    terms[R - 1][v] = load(from + v * L);
                }
                add(terms);
                from += pitch;
            }
        }
        const i64 first = row * plane.to_row + column;
        UNROLLED for (int r = 0; r < R; r++) UNROLLED
            for (int v = 0; v < N; v++) plane.put(access, first + r * to_pitch + v * L, sums[r][v]);
    }

    template <int R, int N, bool ALONG_ROW = false>
    ALWAYS_INLINE static void band(const Plane<T>& plane, i64 row, Prefetcher::Cursor& ahead) {
        i64 column = 0, phase = plane.phase;
        const auto advance = [&](i64 step) INLINE_LAMBDA {
            column += step;
            ahead.fetch(int(plane.pace * R * step * sizeof(T)));
            if constexpr (VARIES) {
                phase += step;
                if (phase >= plane.channels) phase = unsigned(phase) % unsigned(plane.channels);
            }
        };
        for (; column + N * L <= plane.columns; advance(N * L))
            if constexpr (ALONG_ROW) block<N, 1, true>(plane, row, column, phase, Whole{});
            else block<R, N>(plane, row, column, phase, Whole{});
        for (; column + L <= plane.columns; advance(L)) block<R, 1, ALONG_ROW>(plane, row, column, phase, Whole{});
        if (column < plane.columns) block<R, 1, ALONG_ROW>(plane, row, column, phase, Partial{plane.columns - column});
    }

  public:
    [[gnu::noinline]] static void run(const Plane<T>& given, Prefetcher& prefetcher) {
        Prefetcher::Cursor ahead(prefetcher);
        const Plane<T> plane = given;  // a copy, which no store can be thought to change
        if (!VARIES && plane.chains_along_row)
            for (i64 row = 0; row < plane.rows; row++)
                band<1, SKIPS_GAPS ? 1 : ROW_VECTORS, !VARIES>(plane, row, ahead);
        else if constexpr (SKIPS_GAPS)
            for (i64 row = 0; row < plane.rows; row++) band<1, 1>(plane, row, ahead);
        else if (plane.rows < ROWS)
            for (i64 row = 0; row < plane.rows; row++) band<1, WIDEST_BLOCK>(plane, row, ahead);
        else
            for (i64 row = 0; row < plane.rows; row += ROWS)
                band<ROWS, VECTORS>(plane, std::min(row, plane.rows - ROWS), ahead);
    }
};

// A filter, with the weights that one call brought for it.
template <class T>
struct Pass {
    const Filter& filter;
    T* weights;
    std::vector<Chain> chains;
    Differences differences;
    Steps steps;

    // Calls body(offset, weight) for each tap.
    template <class Body>
    void each_tap(Body body) const {
        const T* weight = weights;
        for (const Chain& chain : chains)
            for (i64 tap = 0; tap < chain.length; tap++) body(chain.offset + tap * filter.chain_step, *weight++);
    }

    // The weights that stay move to the front.
    void drop_zeros() {
        std::vector<Chain> kept;
        T* next = weights;
        each_tap([&](i64 offset, T weight) {
            if (weight == 0) return;
            *next++ = weight;
            const bool continues =
                !kept.empty() && kept.back().offset + kept.back().length * filter.chain_step == offset;
            if (continues) kept.back().length++;
            else kept.push_back({offset, 1});
        });
        chains = std::move(kept);
    }

    std::vector<Tap> taps() const {
        std::vector<Tap> found;
        each_tap([&](i64 offset, T weight) { found.push_back({offset, double(weight)}); });
        return found;
    }
};

template <class T>
class Correlation : public Kernel {
    static constexpr bool IS_WIDEST = std::is_same_v<T, double>;
    static constexpr i64 FASTEST_PACE = 8;  // more prefetches than this would stall the arithmetic

  public:
    Correlation(Tiling tiling, std::vector<Filter> filters, Channels channels, Summing summing)
        : tiles_(std::move(tiling)),
          filters_(std::move(filters)),
          channels_(std::move(channels)),
          summing_(summing),
          tap_pitch_(channels_.inner > 1 ? channels_.inner + WIDEST_BLOCK * LANES<T> : 1),
          clamps_(summing.saturates && std::is_integral_v<T>),
          write_(summing.saturates || is_float(tiles_.tiling.dtype) || std::is_integral_v<T>
                     ? tiles_.write
                     : truncator(tiles_.tiling.working, tiles_.tiling.dtype)) {
        const bool has_dense_rows = tiles_.has_dense_rows(tiles_.row_dim);
        writes_as_is_ = !tiles_.write && !clamps_ && has_dense_rows;
        narrows_ = IS_WIDEST && tiles_.tiling.dtype == DType::f32 && has_dense_rows;
        for (const Filter& filter : filters_) taps_ += i64(filter.weights.size());
        for (const TileDim& dim : tiles_.tiling.dims) pace_ *= i64(dim.segments.size());
        pace_ = std::min(pace_ + 1, FASTEST_PACE);
    }

    bool run(char* const* arrays, const Team& team) const override {
        const i64 count = taps_ * i64(channels_.outer.size()) * tap_pitch_;
        const Buffer<T> weights(team, count);
        read_weights(arrays + 1, weights);
        char* const result = arrays[1 + filters_.size()];
        const bool skips_gaps = std::is_floating_point_v<T> && !summing_.stepwise && !are_finite<T>(weights, count);
        const std::vector<Pass<T>> passes = passes_for(weights, skips_gaps);
        tiles_.each(team, arrays[0], result, 2 * tiles_.buffer_bytes(sizeof(T)), [&](const Tile& tile, Arena& arena) {
            T *const terms = tiles_.take_buffer<T>(arena), *const spare = tiles_.take_buffer<T>(arena);
            const T gap = skips_gaps ? GAP<T> : 0;
            tile.load(arrays[0], terms, &gap);
            run_tile(tile, passes, skips_gaps, result, terms, spare);
        });
        return true;
    }

  private:
    // By filter, outer channel and tap.
    void read_weights(char* const* arrays, T* to) const {
        for (const Filter& filter : filters_)
            with_type(filter.dtype, [&]<class From>(From) {
                const From* const from = reinterpret_cast<const From*>(arrays[filter.operand]);
                for (i64 channel : channels_.outer)
                    for (i64 tap : filter.weights) {
                        for (i64 c = 0; c < channels_.inner; c++)
                            to[c] = convert<T>(from[channel + tap + c * channels_.inner_stride]);
                        for (i64 c = channels_.inner; c < tap_pitch_; c++) to[c] = to[c - channels_.inner];
                        to += tap_pitch_;
                    }
            });
    }

    std::vector<Pass<T>> passes_for(T* weights, bool skips_gaps) const {
        std::vector<Pass<T>> passes;
        passes.reserve(filters_.size());
        for (const Filter& filter : filters_) {
            Pass<T> pass{filter, weights, filter.chains, {}, {}};
            if (summing_.skips_zeros) pass.drop_zeros();
            if (summing_.stepwise) pass.steps = Steps(pass.taps(), !summing_.skips_zeros);
            else if (summing_.precise && !skips_gaps) pass.differences = Differences(pass.taps(), summing_.mends_means);
            passes.push_back(std::move(pass));
            weights += filter.weights.size();
        }
        return passes;
    }

    auto products(bool skips_gaps) const {
        if constexpr (std::is_floating_point_v<T>)
            if (skips_gaps) return channels_.inner > 1 ? Products<T, true, true>::run : Products<T, false, true>::run;
        return channels_.inner > 1 ? Products<T, true>::run : Products<T, false>::run;
    }

    void run_plane(const Plane<T>& plane, const Pass<T>& pass, bool is_last, bool skips_gaps, Prefetcher& ahead) const {
        if constexpr (IS_WIDEST) {
            if (summing_.stepwise) {
                pass.steps.sum(plane, ahead, plane.pace);
                if (write_ && !is_last) round_outputs(plane, write_, converter(tiles_.tiling.dtype, DType::f64));
                return;
            }
            if (pass.differences.is_antisymmetric()) return pass.differences.subtract_first(plane, ahead, plane.pace);
        }
        products(skips_gaps)(plane, ahead);
        if constexpr (IS_WIDEST)
            if (pass.differences.mends()) pass.differences.mend(plane);
    }

    void run_tile(const Tile& tile, std::span<const Pass<T>> passes, bool skips_gaps, char* result, T* from,
                  T* to) const {
        i64 counts[MOST_DIMS];
        std::copy_n(tile.outputs, tiles_.rank, counts);
        for (const Filter& filter : filters_)
            for (int d : filter.dims) counts[d] = tiles_.extents[d];
        const bool narrows = narrows_ && !passes.back().differences.mends(), writes_result = writes_as_is_ || narrows;
        for (const Pass<T>& pass : passes) {
            for (int d : pass.filter.dims) counts[d] = tile.outputs[d];
            const int dim = pass.filter.row_dim;
            const bool is_last = &pass == &passes.back(), is_result = writes_result && is_last;
            const i64 channel_pitch = i64(pass.filter.weights.size()) * tap_pitch_;
            Plane<T> plane;
            plane.rows = counts[dim];
            plane.columns = tile.span_after(dim, counts);
            plane.from_row = tiles_.pitches[dim];
            plane.to_row = is_result ? tiles_.tiling.dims[dim].result_stride : plane.from_row;
            plane.chains = pass.chains;
            plane.chains_along_row = pass.filter.chain_step != plane.from_row;
            plane.channels = channels_.inner;
            plane.phase = tile.origin[tiles_.rank - 1];
            plane.pace = pace_;
            plane.nothing = is_last ? 0 : GAP<T>;
            tile.each_step(dim, counts, channels_.strides.data(), [&](i64 entry, i64 at, i64 channel) {
                plane.from = from + entry;
                plane.to = is_result && !narrows ? reinterpret_cast<T*>(result) + at : to + entry;
                plane.narrow_to = is_result && narrows ? reinterpret_cast<float*>(result) + at : nullptr;
                plane.weights = pass.weights + channel * channel_pitch;
                run_plane(plane, pass, is_last, skips_gaps, tile.prefetcher);
            });
            std::swap(from, to);
        }
        if constexpr (std::is_integral_v<T>)
            if (clamps_) saturate_to(tiles_.tiling.dtype, from, tiles_.size);
        if (!writes_result) tile.store(from, sizeof(T), write_, result, size_of(tiles_.tiling.dtype));
    }

    const Tiles tiles_;
    const std::vector<Filter> filters_;
    const Channels channels_;
    const Summing summing_;
    const i64 tap_pitch_;
    const bool clamps_;
    const Convert write_;
    i64 taps_ = 0, pace_ = 1;
    bool writes_as_is_, narrows_;
};

}  // namespace

Kernel* make_correlation(Tiling tiling, std::vector<Filter> filters, Channels channels, Summing summing) {
    const auto make = [&]<class T>(T) -> Kernel* {
        return new Correlation<T>(std::move(tiling), std::move(filters), std::move(channels), summing);
    };
    switch (tiling.working) {
        case DType::i64: return make(i64{});
        case DType::f32: return make(float{});
        case DType::f64: return make(double{});
        default: throw std::invalid_argument("a correlation does no arithmetic in that dtype");
    }
}

}  // namespace window
