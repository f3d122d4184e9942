// Moving sums and means whose windows are too long, and too few, to give each lane a block of its own.
//
// A series is cut into blocks as long as the window. Each window is a suffix of one block and a prefix of the next,
// and those are running sums within vectors. NaN is no term.
#include <bit>

#include "axes/plans.hpp"
#include "core/access.hpp"
#include "core/converter.hpp"
#include "core/range.hpp"
#include "core/reducers.hpp"

namespace {

using R = NanMean<double>;
constexpr int L = LANES<double>;
constexpr i64 CHUNK = 512;  // terms that are converted at a time

// Each lane takes in those before it, or those after it.
template <bool BACKWARDS, int DISTANCE = 1>
ALWAYS_INLINE Vec<double> running(Vec<double> values) {
    if constexpr (DISTANCE == L) return values;
    else
        return running<BACKWARDS, 2 * DISTANCE>(values + shuffle(values, Vec<double>{}, [](int lane) {
                                                    const int other = BACKWARDS ? lane + DISTANCE : lane - DISTANCE;
                                                    return other < 0 || other >= L ? L : other;
                                                }));
}

// The running counts of the lanes that each number's bits name.
template <bool BACKWARDS>
alignas(CACHE_LINE) constexpr auto RUNNING_COUNTS = [] {
    std::array<std::array<double, L>, 1 << L> counts{};
    for (unsigned bits = 0; bits < counts.size(); bits++)
        for (int lane = 0; lane < L; lane++)
            counts[bits][lane] = std::popcount(BACKWARDS ? bits >> lane : bits & ((2 << lane) - 1));
    return counts;
}();

// The states of a vector of terms, each with those before it or after it, and with what is carried from other vectors.
template <bool BACKWARDS>
ALWAYS_INLINE State<R> scanned(Vec<double> terms, State<R>& carried) {
    const auto& counts = RUNNING_COUNTS<BACKWARDS>[lane_bits(terms == terms)];
    const State<R> earlier = carried, own{running<BACKWARDS>(R::lift(terms).part[0]), load(counts.data())};
    carried = R::combine(earlier, make_state<R>([&](int p) INLINE_LAMBDA {
                             return shuffle(own.part[p], own.part[p], [](int) { return BACKWARDS ? 0 : L - 1; });
                         }));
    return R::combine(earlier, own);
}

class LongSums final : public Kernel, Trails {
  public:
    explicit LongSums(const Trails& trails)
        : Trails(trails),
          divides_(reducer == Reducer::mean || reducer == Reducer::nanmean),
          pitch_(round_up(std::clamp<i64>(along.size - window, 0, window), L)),
          stretches_(ceil_div(along.size, stretch)),
          read_(converter(source, DType::f64)),
          write_(converter(DType::f64, result)) {}

    bool run(char* const* arrays, const Team& team) const override {
        team.run(tasks, R::PARTS * pitch_ * sizeof(double), [&](i64 task, char* scratch) {
            double* const suffixes = reinterpret_cast<double*>(scratch);
            const Range own = piece_of(stretches_ * size_from(others, 0), tasks, task);
            for (i64 unit = own.first; unit < own.end(); unit++) {
                const Offsets at = locate(others, 0, unit / stretches_);
                const char* const terms = arrays[0] + at.source * size_of(source);
                const Range steps = Range{0, along.size}.from(unit % stretches_ * stretch, stretch);
                for (i64 first = steps.first; first < steps.end(); first += window) {
                    const Range block = steps.from(first, window);
                    if (first) find_suffixes(terms, {first - window + 1, window - 1}, block.count, suffixes);
                    finish(terms, block, first ? suffixes : nullptr, arrays[1] + at.result * size_of(result));
                }
            }
        });
        return true;
    }

  private:
    // It fills the vector after them with NaN.
    void read(const char* terms, Range some, double* to) const {
        read_(terms + some.first * along.stride * size_of(source), along.stride, to, 1, some.count);
        store(to + some.count, splat(NOT_A_NUMBER));
    }

    // The first `wanted` suffixes of some terms, of which the last may be empty.
    void find_suffixes(const char* terms, Range all, i64 wanted, double* suffixes) const {
        State<R> carried = R::identity();
        for (i64 done = all.count / CHUNK * CHUNK; done >= 0; done -= CHUNK) {
            const Range some = all.from(all.first + done, CHUNK);
            alignas(CACHE_LINE) double chunk[CHUNK + L];
            read(terms, some, chunk);
            for (i64 i = std::min(some.count, CHUNK - 1) / L * L; i >= 0; i -= L) {
                const State<R> states = scanned<true>(load(chunk + i), carried);
                if (done + i < wanted) store_state<R>(Whole{}, suffixes + done + i, pitch_, states);
            }
        }
    }

    void finish(const char* terms, Range block, const double* suffixes, char* results) const {
        const Vec<double> least = splat(double(min_count));
        const bool divides = divides_;
        const i64 pitch = pitch_;
        State<R> carried = R::identity();
        for (i64 done = 0; done < block.count; done += CHUNK) {
            const Range some = block.from(block.first + done, CHUNK);
            alignas(CACHE_LINE) double chunk[CHUNK + L];
            read(terms, some, chunk);
            for (i64 i = 0; i < some.count; i += L) {
                State<R> states = scanned<false>(load(chunk + i), carried);
                if (suffixes) states = R::combine(load_state<R>(Whole{}, suffixes + done + i, pitch), states);
                const Vec<double> values = divides ? R::finish(states, least) : states.part[0];
                store(chunk + i, R::count(states) >= least ? values : splat(NOT_A_NUMBER));
            }
            write_(chunk, 1, results + some.first * along.result_stride * size_of(result), along.result_stride,
                   some.count);
        }
    }

    const bool divides_;
    const i64 pitch_, stretches_;
    const Convert read_, write_;
};

}  // namespace

Kernel* make_long_sums(const Trails& trails) { return new LongSums(trails); }
