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
    // R skips NaN, since the tiles have gaps. `skips_nan` says whether the reducer that was asked for does.
    Moving(Tiling tiling, Slide slide, i64 window, Statistic statistic, bool skips_nan)
        : Columns<T>(std::move(tiling), std::move(slide), statistic), window_(window), skips_nan_(skips_nan) {
        this->state_bytes_ = std::min(window, this->tiles_.tiling.dims[this->slide_.dim].tile) * sizeof(S);
        const Tiles& tiles = this->tiles_;
        this->scatters_to_result_ = this->slide_.segments && !tiles.write && tiles.has_dense_rows(this->slide_.dim);
    }

  private:
    static constexpr T NONE = std::numeric_limits<T>::quiet_NaN();

    void run_tile(const Tile& tile, const char* source, const Scratch& scratch) const override {
        const auto run = [&]<class Own>(Own) {
            this->each_column(tile, scratch, [&](const T* in, T* out, i64 pitch, i64 outputs) {
                run_column<Own>(in, out, pitch, outputs, reinterpret_cast<S*>(scratch.state), tile.prefetcher);
            });
        };
        tile.load(source, scratch.in, &NONE);
        if constexpr (HAS_RUNNING<R>)
            if (!skips_nan_) {
                const bool gaps_spoil = this->statistic_.min_count >= window_;
                if (gaps_spoil || !tile.has_gaps()) return run(typename R::template Skipping<false>{});
                spoil_by_infinities(tile, scratch.in);
            }
        run(R{});
    }

    // Leaves NaN only in the gaps. An infinity spoils a moment just as a NaN does.
    void spoil_by_infinities(const Tile& tile, T* terms) const {
        for (i64 i = 0; i < this->tiles_.size; i += LANES<T>) {
            const V term = load(terms + i);
            store(terms + i, term == term ? term : splat(std::numeric_limits<T>::infinity()));
        }
        tile.fill_gaps(terms, &NONE, sizeof(T));
    }

    // The terms of a suffix or a prefix so far, in the cheapest form that the reducer has.
    template <class Own>
    struct Run {
        ALWAYS_INLINE static S before(const T* first) {
            if constexpr (HAS_RUNNING<Own>) return Own::Running::about(load(first));
            else return Own::identity();
        }

        ALWAYS_INLINE static S extended(S run, V term, u64 number) {
            if constexpr (HAS_RUNNING<Own>) {
                if (number % RUNNING_TERMS == RUNNING_TERMS - 1) [[unlikely]]
                    run = Own::Running::centred(run);
                return Own::Running::absorb(run, term);
            } else return Own::combine(run, Own::lift(term));
        }

        // The result but for any root, or NaN for fewer terms than `least`.
        ALWAYS_INLINE static V radicand(S run, V count, V window, V least, V ddof) {
            if constexpr (!Own::SKIPS_NAN) run.part[0] = window;  // so what depends on it is found only once
            if constexpr (KEEPS_COUNT<Own>) count = Own::count(run);
            if constexpr (HAS_RUNNING<Own>) return count >= least ? Own::radicand(run, ddof) : splat(NONE);
            else return count >= least ? Own::finish(run, ddof) : splat(NONE);
        }

        ALWAYS_INLINE static S joined(S suffix, S prefix) {
            if constexpr (HAS_RUNNING<Own>) return Own::Running::combine(suffix, prefix);
            else return Own::combine(suffix, prefix);
        }

        ALWAYS_INLINE static V root(V radicand) {
            if constexpr (HAS_RUNNING<Own>) return Own::root(radicand);
            else return radicand;
        }
    };

    template <class Own>
    void run_column(const T* in, T* out, i64 pitch, i64 outputs, S* suffixes, Prefetcher& prefetcher) const {
        using Runs = Run<Own>;
        Prefetcher::Cursor ahead(prefetcher);
        const i64 window = window_;
        const V least = splat(T(this->statistic_.min_count)), ddof = splat(T(this->statistic_.ddof));
        // A root waits for the next step, or the long chain that ends in it would hold up everything behind.
        V pending{};
        const auto put = [&](i64 output, S state, V count) INLINE_LAMBDA {
            ahead.fetch(2 * VECTOR_BYTES);
            store(out + std::max<i64>(output - 1, 0) * pitch, Runs::root(pending));
            pending = Runs::radicand(state, count, splat(T(window)), least, ddof);
        };
        for (i64 first = 0; first < outputs; first += window) {
            const i64 wanted = std::min(window, outputs - first);
            const T* const block = in + first * pitch;
            S running = Runs::before(block + (window - 1) * pitch);
            V count{};  // a whole number, so this much can be kept by subtracting
            for (i64 i = window - 1; i >= 0; i--) {
                const V term = load(block + i * pitch);
                running = Runs::extended(running, term, i);
                count += presence(term);
                if (i < wanted) suffixes[i] = running;
            }
            put(first, running, count);
            if (wanted > 1) running = Runs::before(block + window * pitch);
            for (i64 i = 1; i < wanted; i++) {
                const V term = load(block + (window + i - 1) * pitch);
                running = Runs::extended(running, term, i);
                count += presence(term) - presence(load(block + (i - 1) * pitch));
                put(first + i, Runs::joined(suffixes[i], running), count);
            }
        }
        store(out + (outputs - 1) * pitch, Runs::root(pending));
    }

    const i64 window_;
    const bool skips_nan_;
};

}  // namespace

Kernel* make_moving(Tiling tiling, Slide slide, i64 window, Statistic statistic) {
    const auto make = [&]<class R>(R) -> Kernel* {
        if constexpr (R::ARRAYS > 1 || !R::COMMUTES) return nullptr;
        else if constexpr (HAS_RUNNING<R>)
            return new Moving<typename R::template Skipping<true>>(std::move(tiling), std::move(slide), window,
                                                                   statistic, R::SKIPS_NAN);
        else if constexpr (R::SKIPS_NAN)
            return new Moving<R>(std::move(tiling), std::move(slide), window, statistic, true);
        else return nullptr;
    };
    const Reducer reducer = statistic.reducer;
    return tiling.working == DType::f32 ? with_reducer<float>(reducer, make) : with_reducer<double>(reducer, make);
}

}  // namespace window
