// The gradient of a correlation for its weights: for each tap, the dot product of the seeds with the shifted tile.
// Each task adds into float64 totals of its own, and those are added in order.
#include "core/lanes.hpp"
#include "window/tiled/gaps.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

template <class T>
class WindowDots : public Kernel {
    using V = Vec<T>;
    static constexpr int L = LANES<T>, MOST_TAPS = 9;
    static constexpr i64 MOST_ADDITIONS = 512;  // in a row, for the accuracy of float32

  public:
    WindowDots(Tiling tiling, Tiling seeds, Filter filter, Channels channels)
        : tiles_(std::move(tiling)),
          seeds_(std::move(seeds)),
          filter_(std::move(filter)),
          channels_(std::move(channels)) {
        for (const Chain& chain : filter_.chains)
            for (i64 i = 0; i < chain.length; i++) taps_.push_back(chain.offset + i * tiles_.pitches[filter_.row_dim]);
    }

    bool run(char* const* arrays, const Team& team) const override {
        const i64 count = i64(channels_.outer.size() * taps_.size()) * channels_.inner, pitch = round_up(count, 16);
        const Buffer<double> totals(team, pitch * tiles_.tasks());
        std::fill_n(&totals[0], pitch * tiles_.tasks(), 0.0);
        const i64 bytes = tiles_.buffer_bytes(sizeof(T)) + seeds_.buffer_bytes(sizeof(T)) + seeds_.map_bytes;
        tiles_.each(team, arrays[0], nullptr, bytes, [&](const Tile& tile, Arena& arena) {
            T *const terms = tiles_.take_buffer<T>(arena), *const seeds = seeds_.take_buffer<T>(arena);
            constexpr T ZERO = 0;
            Tile(seeds_, tile.number, tile.task, arena).load(arrays[1], seeds, &ZERO);
            const bool skips_gaps = tile.has_gaps() && !are_finite(seeds, seeds_.size);
            tile.load(arrays[0], terms, skips_gaps ? &GAP<T> : &ZERO);
            run_tile(tile, terms, seeds, skips_gaps, totals + tile.task * pitch);
        });
        for (i64 task = 1; task < tiles_.tasks(); task++)
            for (i64 i = 0; i < count; i++) totals[i] += totals[task * pitch + i];
        with_float_type(filter_.dtype, [&]<class To>(To) {
            const double* total = totals;
            for (i64 channel : channels_.outer)
                for (i64 tap : filter_.weights)
                    for (i64 c = 0; c < channels_.inner; c++)
                        reinterpret_cast<To*>(arrays[2])[channel + tap + c * channels_.inner_stride] =
                            convert<To>(*total++);
        });
        return true;
    }

  private:
    // Vectors of a plane: `steps` in each row, `step` values apart, of which the last has `last` lanes.
    struct Sweep {
        const T *terms, *seeds;
        i64 rows, steps, step, last;
        bool is_narrow;  // they all have
        bool skips_gaps;
    };

    void run_tile(const Tile& tile, const T* terms, const T* seeds, bool skips_gaps, double* totals) const {
        const int dim = filter_.row_dim;
        const i64 columns = tile.span_after(dim, tile.outputs), taps = i64(taps_.size()), inner = channels_.inner;
        tile.each_step(dim, tile.outputs, channels_.strides.data(), [&](i64 entry, i64, i64 channel) {
            i64 seed = 0;
            for (i64 d = 0, rest = entry; d < dim; rest %= tiles_.pitches[d++])
                seed += rest / tiles_.pitches[d] * seeds_.pitches[d];
            double* const own = totals + channel * taps * inner;
            const i64 rows = tile.outputs[dim], width = tile.outputs[tiles_.rank - 1];
            if (inner == 1)
                return each_group({terms + entry, seeds + seed, rows, ceil_div(columns, L), L, (columns - 1) % L + 1,
                                   false, skips_gaps},
                                  own);
            for (i64 c = 0; c < width; c += L) {
                const i64 lanes = std::min<i64>(L, width - c);
                each_group({terms + entry + c, seeds + seed + c, rows, columns / width, width, lanes, true, skips_gaps},
                           own + tile.origin[tiles_.rank - 1] + c);
            }
        });
    }

    void each_group(const Sweep& sweep, double* totals) const {
        i64 tap = 0;
        const i64 taps = i64(taps_.size());
        for (; sweep.skips_gaps && tap < taps; tap++) add_dots<1, true>(sweep, tap, totals);
        for (; tap + MOST_TAPS <= taps; tap += MOST_TAPS) add_dots<MOST_TAPS>(sweep, tap, totals);
        for (; tap + 4 <= taps; tap += 4) add_dots<4>(sweep, tap, totals);
        for (; tap < taps; tap++) add_dots<1>(sweep, tap, totals);
    }

    template <int N, bool SKIPS_GAPS = false>
    [[gnu::noinline]] void add_dots(Sweep sweep, i64 first, double* totals) const {
        const i64 pitch = tiles_.pitches[filter_.row_dim], seed_pitch = seeds_.pitches[filter_.row_dim];
        const auto is_kept = iota<Bits<T>>() < Bits<T>(sweep.last);
        i64 taps[N], additions = 0;
        std::copy_n(taps_.data() + first, N, taps);
        V sums[N] = {};
        const auto flush = [&]() INLINE_LAMBDA {
            UNROLLED for (int n = 0; n < N; n++) {
                double* const total = totals + (first + n) * channels_.inner;
                if (!sweep.is_narrow)
                    *total += combine_halves<2>(sums[n], std::plus<>())[0] +
                              double(combine_halves<2>(sums[n], std::plus<>())[1]);
                else {
                    alignas(V) T lanes[L];
                    store(lanes, sums[n]);
                    for (i64 lane = 0; lane < sweep.last; lane++) total[lane] += lanes[lane];
                }
                sums[n] = V{};
            }
            additions = 0;
        };
        for (i64 row = 0; row < sweep.rows; row++, sweep.terms += pitch, sweep.seeds += seed_pitch)
            for (i64 i = 0, at = 0; i < sweep.steps; i++, at += sweep.step) {
                const V seed = load(sweep.seeds + at);
                const auto added = [&](int n) INLINE_LAMBDA {
                    return add_product<SKIPS_GAPS, T>(load(sweep.terms + at + taps[n]), seed, sums[n]);
                };
                if (sweep.is_narrow || i + 1 < sweep.steps) {
                    UNROLLED for (int n = 0; n < N; n++)
                        sums[n] = added(n);
                } else {
                    UNROLLED for (int n = 0; n < N; n++)
                        sums[n] = is_kept ? added(n) : sums[n];
                }
                additions++;
                if (additions == MOST_ADDITIONS) [[unlikely]]
                    flush();
            }
        flush();
    }

    const Tiles tiles_, seeds_;
    const Filter filter_;
    const Channels channels_;
    std::vector<i64> taps_;
};

}  // namespace

Kernel* make_window_dots(Tiling tiling, Tiling seeds, Filter filter, Channels channels) {
    if (tiling.working == DType::f32)
        return new WindowDots<float>(std::move(tiling), std::move(seeds), std::move(filter), std::move(channels));
    return new WindowDots<double>(std::move(tiling), std::move(seeds), std::move(filter), std::move(channels));
}

}  // namespace window
