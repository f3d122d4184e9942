// Moving statistics by van Herk's method, with each term lifted and each result finished in the same loop.
//
// A column is cut into blocks as long as the window. Each window is a suffix of one block and a prefix of the next, so
// it costs the same at any length and holds no term but its own. In a tile, NaN stands for no term.
#include "window/tiled/columns.hpp"

namespace window {
namespace {

// A variance whose state is cheaper to add a term to than `Moments` is: the count, a shift, and the sums of the
// terms' distances from that shift and of their squares. The shift starts as the first term. Without GAPS, it does the
// same arithmetic but takes a NaN for a term.
template <bool ROOT, bool GAPS = true>
struct PowerSums : Reduces<double, PowerSums<ROOT, GAPS>> {
    using V = Vec<double>;
    using S = Parts<V, 4>;
    using WithoutGaps = PowerSums<ROOT, false>;
    static constexpr int PARTS = 4;
    static constexpr bool SKIPS_NAN = GAPS;

    ALWAYS_INLINE static S before(V term) { return {V{}, GAPS ? V{} : term, V{}, V{}}; }
    ALWAYS_INLINE static V count(S state) { return state.part[0]; }
    ALWAYS_INLINE static V where(auto mask, V a, V b) { return GAPS ? (mask ? a : b) : a; }

    ALWAYS_INLINE static S add(S state, V term) {
        const auto [count, first, sum, squares] = state.part;
        const V shift = where(count > 0, first, term), gap = where(term == term, term - shift, V{});
        return {where(term == term, count + 1, count), shift, sum + gap, multiply_add(gap, gap, squares)};
    }

    ALWAYS_INLINE static S shifted(S state, V shift) {
        const auto [count, old, sum, squares] = state.part;
        const V gap = where(count > 0, old - shift, V{}), moved = multiply_add(count, gap, sum);
        return {count, shift, moved, multiply_add(gap, sum + moved, squares)};
    }

    // A first term far from the rest would cost a long window too many digits.
    ALWAYS_INLINE static S centred(S state) {
        return shifted(state, state.part[1] + state.part[2] / larger(state.part[0], splat(1.0)));
    }

    ALWAYS_INLINE static S combine(S a, S b) {
        b = shifted(b, where(a.part[0] > 0, a.part[1], b.part[1]));
        return {a.part[0] + b.part[0], b.part[1], a.part[2] + b.part[2], a.part[3] + b.part[3]};
    }

    ALWAYS_INLINE static V finish(S state, V count, V ddof) {
        const V sum = state.part[2],
                scale = count > ddof ? reciprocal(count * (count - ddof)) : splat(__builtin_nan(""));
        return mended(multiply_add(-sum, sum, count * state.part[3]), sum) * scale;
    }
    ALWAYS_INLINE static V root(V variance) { return ROOT ? square_root(variance) : variance; }
};

template <class R, class T = typename R::Lane>
class Moving : public Columns<T> {
    using V = Vec<T>;
    using S = State<R>;
    using typename Columns<T>::Scratch;

  public:
    Moving(Tiling tiling, Slide slide, i64 window, Statistic statistic, bool skips_nan)
        : Columns<T>(std::move(tiling), std::move(slide), statistic), window_(window), skips_nan_(skips_nan) {
        this->state_bytes_ = std::min(window, this->tiles_.tiling.dims[this->slide_.dim].tile) * sizeof(S);
        const Tiles& tiles = this->tiles_;
        this->scatters_to_result_ = this->slide_.segments && !tiles.write && tiles.has_dense_rows(this->slide_.dim);
    }

  private:
    static constexpr T NONE = std::numeric_limits<T>::quiet_NaN();
    static constexpr bool IS_VARIANCE = requires { typename R::WithoutGaps; };

    void run_tile(const Tile& tile, const char* source, const Scratch& scratch) const override {
        const auto run = [&]<class Own>(Own) {
            this->each_column(tile, scratch, [&](const T* in, T* out, i64 pitch, i64 outputs) {
                run_column<Own>(in, out, pitch, outputs, reinterpret_cast<S*>(scratch.state), tile.prefetcher);
            });
        };
        tile.load(source, scratch.in, &NONE);
        if constexpr (IS_VARIANCE)
            if (!skips_nan_) {
                if (!tile.has_gaps() || this->statistic_.min_count >= window_) return run(typename R::WithoutGaps{});
                for (i64 i = 0; i < this->tiles_.size; i += LANES<T>) {  // an infinity spoils it just as a NaN would
                    const V term = load(scratch.in + i);
                    store(scratch.in + i, term == term ? term : splat(std::numeric_limits<T>::infinity()));
                }
                tile.fill_gaps(scratch.in, &NONE, sizeof(T));
            }
        run(R{});
    }

    ALWAYS_INLINE static V presence(V term) { return term == term ? splat(T(1)) : V{}; }

    template <class Own>
    ALWAYS_INLINE static S before(const T* term) {
        if constexpr (IS_VARIANCE) return Own::before(load(term));
        else return Own::identity();
    }

    template <class Own>
    ALWAYS_INLINE static S with_term(S state, V term, i64 number) {
        if constexpr (IS_VARIANCE) {
            if (number % 256 == 255) [[unlikely]]
                state = Own::centred(state);
            return Own::add(state, term);
        } else return Own::combine(state, Own::lift(term));
    }

    template <class Own>
    void run_column(const T* in, T* out, i64 pitch, i64 outputs, S* suffixes, Prefetcher& prefetcher) const {
        Prefetcher::Cursor ahead(prefetcher);
        const i64 window = window_;
        const V least = splat(T(this->statistic_.min_count)), ddof = splat(T(this->statistic_.ddof));
        // A root waits for the next step, or the long chain that ends in it would hold up everything behind.
        V pending{};
        const auto flush = [&](i64 output) INLINE_LAMBDA {
            if constexpr (IS_VARIANCE) pending = Own::root(pending);
            store(out + output * pitch, pending);
        };
        const auto put = [&](i64 output, S state, V count) INLINE_LAMBDA {
            ahead.fetch(2 * VECTOR_BYTES), flush(std::max<i64>(output - 1, 0));
            if constexpr (!Own::SKIPS_NAN) count = splat(T(window));
            else if constexpr (Own::PARTS > 1) count = Own::count(state);
            if constexpr (IS_VARIANCE) pending = Own::finish(state, count, ddof);
            else pending = Own::finish(state, ddof);
            pending = count >= least ? pending : splat(NONE);
        };
        for (i64 first = 0; first < outputs; first += window) {
            const i64 wanted = std::min(window, outputs - first);
            const T* const block = in + first * pitch;
            S running = before<Own>(block + (window - 1) * pitch);
            V count{};  // a whole number, so this much can be kept by subtracting
            for (i64 i = window; i--;) {
                const V term = load(block + i * pitch);
                running = with_term<Own>(running, term, i), count += presence(term);
                if (i < wanted) suffixes[i] = running;
            }
            put(first, running, count);
            if (wanted > 1) running = before<Own>(block + window * pitch);
            for (i64 i = 1; i < wanted; i++) {
                const V term = load(block + (window + i - 1) * pitch);
                running = with_term<Own>(running, term, i),
                count += presence(term) - presence(load(block + (i - 1) * pitch));
                put(first + i, Own::combine(suffixes[i], running), count);
            }
        }
        flush(outputs - 1);
    }

    const i64 window_;
    const bool skips_nan_;
};

}  // namespace

Kernel* make_moving(Tiling tiling, Slide slide, i64 window, Statistic statistic) {
    const auto make = [&]<class R>(R) -> Kernel* {
        if constexpr (R::NEEDS_DDOF)
            return new Moving<PowerSums<R::TAKES_ROOT>>(std::move(tiling), std::move(slide), window, statistic,
                                                        R::SKIPS_NAN);
        else if constexpr (R::SKIPS_NAN)
            return new Moving<R>(std::move(tiling), std::move(slide), window, statistic, true);
        else return nullptr;
    };
    const Reducer reducer = statistic.reducer;
    return tiling.working == DType::f32 ? with_reducer<float>(reducer, make) : with_reducer<double>(reducer, make);
}

}  // namespace window
