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
        : Base(std::move(tiling), std::move(slide), statistic), size_(std::ssize(this->slide_.taps)) {
        this->state_bytes_ = (size_ + 1) * sizeof(V);
        this->layers_ = std::ssize(statistic.quantiles);
        for (const Quantile& quantile : statistic.quantiles)
            for (i64 count = 0; count <= size_; count++) {
                const Reading reading = quantile.of(std::max<i64>(count, 1));
                reads_.push_back({std::int32_t(reading.rank * L), T(reading.weight)});
            }
    }

  private:
    // A `Reading`, with its rank as an offset among the sorted values of a lane.
    struct Read {
        std::int32_t offset;
        T weight;
    };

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
        const i64 size = size_, entry_step = this->entry_step(), changes = std::ssize(slide.leaving);
        const i64 *const leaving = slide.leaving.data(), *const entering = slide.entering.data();
        const i64 layers = this->layers_, layer_size = this->layer_size();
        const Read* const reads = reads_.data();
        Vec<Bits<T>> counts{};
        const auto term_at = [&](i64 tap, int sign) INLINE_LAMBDA {
            const V term = load(in + tap * entry_step);
            if constexpr (!IS_RAGGED) return term;
            counts = sign > 0 ? counts - (term == term) : counts + (term == term);
            return smaller(term, splat(HIGHEST));
        };
        const auto read = [&](const Read* by_count) INLINE_LAMBDA {
            if constexpr (IS_RAGGED) return read_each(sorted, by_count, counts);
            else return read_all(sorted, by_count[size]);
        };
        for (i64 count = 0; count < size; count++) {
            const V term = term_at(slide.taps[count], 1);
            V below = splat(LOWEST);
            for (i64 k = 0; k < count; k++) {
                const V kept = sorted[k];
                sorted[k] = larger(below, smaller(kept, term));
                below = kept;
            }
            sorted[count] = larger(below, term);
        }
        sorted[size] = splat(HIGHEST);
        for (const T* const last = out + (outputs - 1) * pitch;; out += pitch) {
            store(out, read(reads));
            for (i64 layer = 1; layer < layers; layer++)
                store(out + layer * layer_size, read(reads + layer * (size + 1)));
            if (out == last) return;
            for (i64 change = 0; change < changes; change++) {
                const V old = term_at(leaving[change], -1);
                const V term = term_at(entering[change], 1);
                V below = splat(LOWEST), current = sorted[0];
#pragma GCC unroll 4
                for (i64 k = 0; k < size; k++) {
                    const V next = sorted[k + 1], kept = current < old ? current : next;
                    sorted[k] = larger(below, smaller(kept, term));
                    below = kept;
                    current = next;
                }
            }
            in += pitch;
        }
    }

    ALWAYS_INLINE static V read_all(const V* sorted, Read read) {
        const V* const low = sorted + read.offset / L;
        if constexpr (Base::IS_FLOAT)
            if (read.weight != 0) return interpolate(low[0], low[1], splat(read.weight));
        return *low;
    }

    ALWAYS_INLINE V read_each(const V* sorted, const Read* by_count, Vec<Bits<T>> counts) const {
        alignas(V) T low[L], high[L], weight[L];
        alignas(V) Bits<T> count[L];
        store(count, counts);
        for (int lane = 0; lane < L; lane++) {
            const Read read = by_count[count[lane]];
            const T* const at = reinterpret_cast<const T*>(sorted) + read.offset + lane;
            low[lane] = at[0];
            high[lane] = at[L];
            weight[lane] = read.weight;
        }
        const auto least = Bits<T>(std::clamp<i64>(this->statistic_.min_count, 1, size_ + 1));
        return counts >= least ? interpolate(load(low), load(high), load(weight)) : splat(Base::NONE);
    }

    const i64 size_;
    std::vector<Read> reads_;  // for each q, by the number of terms
};

}  // namespace

Kernel* make_sorted_windows(Tiling tiling, Slide slide, Statistic statistic) {
    return with_compared_type(tiling.working, [&]<class T>(T) -> Kernel* {
        return new SortedWindows<T>(std::move(tiling), std::move(slide), statistic);
    });
}

}  // namespace window
