// Moving statistics by van Herk's method, with each term lifted and each result finished in the same loop.
//
// A column is cut into blocks as long as the window. Each window is a suffix of one block and a prefix of the next, so
// it costs the same at any length and holds no term but its own. In a tile, NaN stands for no term.
#include "window/tiled/columns.hpp"

namespace window {
namespace {

template <class R, class T = typename R::Lane>
class Moving : public Columns<T> {
    using V = Vec<T>;
    using S = State<R>;
    using typename Columns<T>::Scratch;

  public:
    Moving(Tiling tiling, Slide slide, i64 window, Statistic statistic, bool skips_nan)
        : Columns<T>(std::move(tiling), std::move(slide), statistic), window_(window), skips_nan_(skips_nan) {
        this->state_bytes_ = std::min(window, this->tiles_.tiling.dims[this->slide_.dim].tile) * sizeof(S);
    }

  private:
    static constexpr T NONE = std::numeric_limits<T>::quiet_NaN();

    void run_tile(const Tile& tile, const char* source, const Scratch& scratch) const override {
        tile.load(source, scratch.in, &NONE);
        if (!skips_nan_) {  // a variance, which an infinity spoils just as a NaN would
            for (i64 i = 0; i < this->tiles_.size; i += LANES<T>) {
                const V term = load(scratch.in + i);
                store(scratch.in + i, term == term ? term : splat(std::numeric_limits<T>::infinity()));
            }
            if (tile.has_gaps()) tile.fill_gaps(scratch.in, &NONE, sizeof(T));
        }
        this->each_column(tile, scratch, [&](const T* in, T* out, i64 pitch, i64 outputs) {
            run_column(in, out, pitch, outputs, reinterpret_cast<S*>(scratch.state));
        });
    }

    ALWAYS_INLINE static V presence(V term) { return term == term ? splat(T(1)) : V{}; }

    ALWAYS_INLINE static S with_term(S state, V term) {
        if constexpr (requires { R::add(state, term); }) return R::add(state, term);
        else return R::combine(state, R::lift(term));
    }

    void run_column(const T* in, T* out, i64 pitch, i64 outputs, S* suffixes) const {
        const i64 window = window_;
        const V least = splat(T(this->statistic_.min_count)), ddof = splat(T(this->statistic_.ddof));
        const auto put = [=](i64 output, S state, V count) INLINE_LAMBDA {
            if constexpr (R::PARTS > 1) count = R::count(state);
            store(out + output * pitch, count >= least ? R::finish(state, ddof) : splat(NONE));
        };
        for (i64 first = 0; first < outputs; first += window) {
            const i64 wanted = std::min(window, outputs - first);
            const T* const block = in + first * pitch;
            S running = R::identity();
            V count{};  // a whole number, so this much can be kept by subtracting
            for (i64 i = window; i--;) {
                const V term = load(block + i * pitch);
                running = with_term(running, term), count += presence(term);
                if (i < wanted) suffixes[i] = running;
            }
            put(first, running, count);
            running = R::identity();
            for (i64 i = 1; i < wanted; i++) {
                const V term = load(block + (window + i - 1) * pitch);
                running = with_term(running, term), count += presence(term) - presence(load(block + (i - 1) * pitch));
                put(first + i, R::combine(suffixes[i], running), count);
            }
        }
    }

    const i64 window_;
    const bool skips_nan_;
};

}  // namespace

Kernel* make_moving(Tiling tiling, Slide slide, i64 window, Statistic statistic) {
    const bool skips_nan = statistic.reducer != Reducer::var && statistic.reducer != Reducer::std;
    const Reducer reducer = skips_nan                           ? statistic.reducer
                            : statistic.reducer == Reducer::var ? Reducer::nanvar
                                                                : Reducer::nanstd;
    const auto make = [&]<class R>(R) -> Kernel* {
        if constexpr (R::SKIPS_NAN)
            return new Moving<R>(std::move(tiling), std::move(slide), window, statistic, skips_nan);
        else return nullptr;
    };
    return tiling.working == DType::f32 ? with_reducer<float>(reducer, make) : with_reducer<double>(reducer, make);
}

}  // namespace window
