// The gradients of reductions whose every term has a slope: a factor of its result's, times a function of its distance
// from that result's centre. A reduction finds the factors and the centres, and one more pass writes the gradient.
#include <memory>

#include "axes/accumulators.hpp"
#include "axes/narrowing.hpp"
#include "core/range.hpp"

namespace {

// These give a term's gradient, in lanes that hold its distance from the centre.
template <class Term>
struct OfSum {
    using Lane = Term;
    ALWAYS_INLINE static auto of(auto term, auto factor, auto) { return term == term ? factor : decltype(term){}; }
};

template <bool SKIPS>
struct OfVariance {
    using Lane = double;
    template <class V>
    ALWAYS_INLINE static V of(V term, V factor, V mean) {
        const V slope = factor != 0 ? (term - mean) * factor : V{};
        return SKIPS ? (term == term ? slope : V{}) : slope;
    }
};

template <class Term>
struct OfLogSumExp {
    using Lane = Term;
    ALWAYS_INLINE static auto of(auto term, auto factor, auto top) { return power_below(term, top) * factor; }
};

template <class Slope, class Term, class T = typename Slope::Lane>
class SlopesKernel final : public Kernel, Slopes {
  public:
    explicit SlopesKernel(const Slopes& slopes)
        : Slopes(slopes), measure_(measures ? make_reduction(reduction) : nullptr) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Buffer<T> factors(team, results), centres(team, measures ? results : 0);
        char* const measured[] = {arrays[0], reinterpret_cast<char*>(+factors), reinterpret_cast<char*>(+centres)};
        if (measures) measure_->run(measured, team);
        const i64 pieces = ceil_div(results * tasks, size_from(axes, 0));
        team.run(pieces, 0, [&](i64 piece, char*) {
            scale(factors, reinterpret_cast<const Term*>(arrays[1]), piece_of(results, pieces, piece));
        });
        const Arrays all{reinterpret_cast<const Term*>(arrays[0]), factors, measures ? centres : factors,
                         reinterpret_cast<Term*>(arrays[2])};
        team.run(tasks, 0, [&](i64 task, char*) { write(all, piece_of(size_from(axes, 0), tasks, task)); });
        return true;
    }

  private:
    struct Arrays {
        const Term* terms;
        const T *factors, *centres;
        Term* gradient;
    };

    // A result with a factor of 0 passes nothing, whatever its cotangent.
    void scale(T* factors, const Term* cotangent, Range own) const {
        each_vector<T>(own.count, [&](i64 i, auto access) INLINE_LAMBDA {
            const Vec<T> factor = measures ? access.get(factors + own.first + i) : splat(T(1));
            access.put(factors + own.first + i,
                       factor != 0 ? factor * load_as<T>(access, cotangent + own.first + i) : factor);
        });
    }

    void write(const Arrays& arrays, Range own) const {
        const Axis &along = axes[0], &between = axes[1];
        for (i64 place = own.first; place < own.end();) {
            const i64 column = place % along.size, length = std::min(along.size - column, own.end() - place);
            const i64 left_in_plane = between.size - place / along.size % between.size;
            const i64 lines = length < along.size ? 1 : std::min(left_in_plane, (own.end() - place) / length);
            if (along.second_stride) write_lines<true>(arrays, locate(axes, 0, place), between, lines, length);
            else write_lines<false>(arrays, locate(axes, 0, place), between, lines, length);
            place += lines * length;
        }
    }

    template <bool ACROSS>
    [[gnu::noinline]] static void write_lines(Arrays arrays, Offsets at, Axis between, i64 lines, i64 length) {
        for (i64 line = 0; line < lines; line++) {
            const T *const factors = arrays.factors + at.second, *const centres = arrays.centres + at.second;
            const Vec<T> factor = splat(*factors), centre = splat(*centres);
            each_vector<T>(length, [&](i64 i, auto access) INLINE_LAMBDA {
                const Vec<T> slopes =
                    Slope::of(load_as<T>(access, arrays.terms + at.source + i),
                              ACROSS ? access.get(factors + i) : factor, ACROSS ? access.get(centres + i) : centre);
                put_as(access, arrays.gradient + at.result + i, slopes);
            });
            at = at.moved(between, 1);
        }
    }

    const std::unique_ptr<Kernel> measure_;
};

template <class Term>
Kernel* make_for(const Slopes& slopes) {
    return with_reducer<double>(slopes.reduction.reducer, [&]<class R>(R) -> Kernel* {
        if constexpr (std::is_same_v<typename R::Monoid, Moments<2>>)
            return new SlopesKernel<OfVariance<R::SKIPS_NAN>, Term>(slopes);
        else if constexpr (std::is_same_v<R, LogSumExp<double>>)
            return new SlopesKernel<OfLogSumExp<Term>, Term>(slopes);
        else if constexpr (std::is_same_v<R, NanSum<double>> || std::is_same_v<R, NanMean<double>>)
            return new SlopesKernel<OfSum<Term>, Term>(slopes);
        else return nullptr;
    });
}

}  // namespace

Kernel* make_slopes(const Slopes& slopes) {
    return slopes.reduction.types.source == DType::f32 ? make_for<float>(slopes) : make_for<double>(slopes);
}
