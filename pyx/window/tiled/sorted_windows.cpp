// Quantiles of small windows. Each lane keeps its window sorted, and one sweep of minima and maxima replaces a term.
#include "window/tiled/quantile_columns.hpp"

namespace window {
namespace {

template <class T>
class SortedWindows : public QuantileColumns<T> {
    using Base = QuantileColumns<T>;
    using typename Base::Scratch;
    using V = Vec<T>;
    using Limits = std::numeric_limits<T>;
    static constexpr T HIGHEST = Base::IS_FLOAT ? Limits::infinity() : Limits::max();
    static constexpr T LOWEST = Base::IS_FLOAT ? -Limits::infinity() : Limits::min();
    static constexpr int L = LANES<T>;

  public:
    SortedWindows(Tiling tiling, Slide slide, Statistic statistic)
        : Base(std::move(tiling), std::move(slide), statistic), size_(i64(this->slide_.taps.size())) {
        this->state_bytes_ = (size_ + 1) * sizeof(V);
        for (i64 count = 0; count <= size_; count++) {
            const Reading reading = statistic.quantile.of(std::max<i64>(count, 1));
            ranks_.push_back(reading.rank * L), weights_.push_back(T(reading.weight));
        }
    }

  private:
    void run_columns(const Tile& tile, const Scratch& scratch, bool is_ragged) const override {
        this->each_column(tile, scratch, [&](const T* in, T* out, i64 pitch, i64 outputs) {
            V* const sorted = reinterpret_cast<V*>(scratch.state);
            if constexpr (Base::IS_FLOAT)
                if (is_ragged || size_ < this->statistic_.min_count)
                    return run_column<true>(in, out, pitch, outputs, sorted);
            run_column<false>(in, out, pitch, outputs, sorted);
        });
    }

    // What is no term sorts last.
    template <bool IS_RAGGED>
    void run_column(const T* in, T* out, i64 pitch, i64 outputs, V* sorted) const {
        const Slide& slide = this->slide_;
        const i64 size = size_, entry_step = this->entry_step(), changes = i64(slide.leaving.size());
        const i64 *const leaving = slide.leaving.data(), *const entering = slide.entering.data();
        Vec<Bits<T>> counts{};
        const auto term_at = [&](i64 tap, int sign) INLINE_LAMBDA {
            const V term = load(in + tap * entry_step);
            if constexpr (IS_RAGGED)
                return counts = sign > 0 ? counts - (term == term) : counts + (term == term),
                       smaller(term, splat(HIGHEST));
            else return term;
        };
        for (i64 count = 0; count < size; count++) {
            V term = term_at(slide.taps[count], 1);
            V below = splat(LOWEST);
            for (i64 k = 0; k < count; k++) below = std::exchange(sorted[k], larger(below, smaller(sorted[k], term)));
            sorted[count] = larger(below, term);
        }
        sorted[size] = splat(HIGHEST);
        for (;; in += pitch, out += pitch) {
            store(out, IS_RAGGED ? read_each(sorted, counts) : read_all(sorted));
            if (!--outputs) return;
            for (i64 change = 0; change < changes; change++) {
                const V old = term_at(leaving[change], -1), term = term_at(entering[change], 1);
                V below = splat(LOWEST), current = sorted[0];
#pragma GCC unroll 4
                for (i64 k = 0; k < size; k++) {
                    const V next = sorted[k + 1], kept = current < old ? current : next;
                    sorted[k] = larger(below, smaller(kept, term));
                    below = kept, current = next;
                }
            }
        }
    }

    ALWAYS_INLINE V read_all(const V* sorted) const {
        const V* const low = sorted + ranks_.back() / L;
        if constexpr (Base::IS_FLOAT)
            if (weights_.back() != 0) return interpolate(low[0], low[1], splat(weights_.back()));
        return *low;
    }

    ALWAYS_INLINE V read_each(const V* sorted, Vec<Bits<T>> counts) const {
        if constexpr (Base::IS_FLOAT) {
            alignas(V) T low[L], high[L], weight[L];
            alignas(V) Bits<T> count[L];
            store(count, counts);
            for (int lane = 0; lane < L; lane++) {
                const T* const at = reinterpret_cast<const T*>(sorted) + ranks_[count[lane]] + lane;
                low[lane] = at[0], high[lane] = at[L], weight[lane] = weights_[count[lane]];
            }
            const auto least = Bits<T>(std::clamp<i64>(this->statistic_.min_count, 1, size_ + 1));
            return counts >= least ? interpolate(load(low), load(high), load(weight)) : splat(Base::NONE);
        } else {
            return V{};
        }
    }

    const i64 size_;
    std::vector<i64> ranks_;  // by the number of terms, in values
    std::vector<T> weights_;
};

}  // namespace

Kernel* make_sorted_windows(Tiling tiling, Slide slide, Statistic statistic) {
    return with_compared_type(tiling.working, [&]<class T>(T) -> Kernel* {
        return new SortedWindows<T>(std::move(tiling), std::move(slide), statistic);
    });
}

}  // namespace window
