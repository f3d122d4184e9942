// Quantiles. Few terms are sorted by a network, with a result in each lane. Among more, the wanted ones are selected.
#include <numeric>

#include "axes/network.hpp"
#include "axes/plans.hpp"
#include "core/converter.hpp"
#include "core/interleave.hpp"
#include "core/range.hpp"
#include "core/selection.hpp"

namespace {

template <class T>
class RankingKernel final : public Kernel, Ranking, Walk {
    using V = Vec<T>;
    using Counts = Vec<Bits<T>>;
    static constexpr int L = LANES<T>, D = LANES<double>;
    static constexpr bool HAS_NAN = std::is_floating_point_v<T>;
    using Answer = std::conditional_t<HAS_NAN, double, T>;
    static constexpr i64 TRANSPOSED = 64;  // terms of each result at a time

  public:
    explicit RankingKernel(const Ranking& ranking)
        : Ranking(ranking),
          Walk(ranking.walk),
          terms_(size_from(reduced, 0)),
          pitch_(Arena::bytes(terms_, sizeof(T)) / sizeof(T) | CACHE_LINE / sizeof(T)),
          groups_across_(ceil_div(kept[0].size, group)),
          item_(size_of(source)),
          is_native_(same_bits(source, term)),
          in_place_(along_lines && is_native_ && reduced[0].size == terms_ && reduced[0].stride == 1),
          answers_(result),
          read_(converter(source, term)),
          write_(converter(answers_.rounds ? term : DType::f64, result)),
          ascending_(quantiles.size()) {
        std::iota(ascending_.begin(), ascending_.end(), 0);
        std::sort(ascending_.begin(), ascending_.end(), [&](i64 a, i64 b) { return quantiles[a].q < quantiles[b].q; });
    }

    bool run(char* const* arrays, const Team& team) const override {
        const i64 qs = quantiles.size(), rows = sorts         ? sorted_rows() + has_positions * terms_
                                                : along_lines ? 0
                                                              : TRANSPOSED;
        const i64 lines = in_place_ || (sorts && !along_lines) ? 0 : group;
        const i64 kept_terms = !sorts && (in_place_ || has_positions) ? terms_ : 0;
        const i64 lower_terms = !sorts && qs > 1 ? terms_ : 0;
        const i64 scratch_bytes = Arena::bytes(rows, sizeof(V)) + Arena::bytes(lines * pitch_, sizeof(T)) +
                                  Arena::bytes(kept_terms, sizeof(T)) + Arena::bytes(lower_terms, sizeof(T)) +
                                  Arena::bytes(qs * L) + Arena::bytes(qs) + Arena::bytes(qs, sizeof(Selected<T>));
        team.run(tasks, scratch_bytes, [&](i64 task, char* memory) {
            Arena arena(memory);
            const Scratch scratch{arena.take<V>(rows),        arena.take<T>(lines * pitch_), arena.take<T>(kept_terms),
                                  arena.take<T>(lower_terms), arena.take<Answer>(qs * L),    arena.take<i64>(qs),
                                  arena.take<Selected<T>>(qs)};
            const Range own = piece_of(groups_across_ * size_from(kept, 1), tasks, task);
            for (i64 number = own.first; number < own.end(); number++) {
                const Range columns = Range{0, kept[0].size}.from(number % groups_across_ * group, group);
                const Offsets first = locate(kept, 1, number / groups_across_, start).moved(kept[0], columns.first);
                const Group results{arrays[0] + first.source * item_, columns.count, arrays, first};
                if (sorts) sort(results, scratch);
                else select(results, scratch);
                for (i64 q = 0; has_values && q < qs; q++)
                    write_(scratch.answers + q * L, 1,
                           arrays[1] + (first.result + q * quantile_stride) * size_of(result), kept[0].result_stride,
                           columns.count);
            }
        });
        return true;
    }

  private:
    // Neighbouring results.
    struct Group {
        const char* source;
        i64 count;
        char* const* arrays;
        Offsets first;
    };

    // What a quantile reads in each lane: the term of a rank, and the next one with a weight.
    struct Ends {
        Counts ranks;
        T lows[L], highs[L];
        double weights[L];
    };

    struct Scratch {
        V* rows;   // with a result in each lane
        T* lines;  // one for each result
        T *kept, *lower;
        Answer* answers;  // for each q, a vector's worth of results: doubles, or else terms
        i64* ranks;
        Selected<T>* selected;
    };

    // Copies some of each result's terms to a lane of its own.
    void read_rows(Group results, Range terms, V* rows) const {
        const Axis& inner = reduced[0];
        for (i64 done = 0; done < terms.count;) {
            const i64 place = terms.first + done, count = std::min(terms.count - done, inner.size - place % inner.size);
            const char* const from = results.source + locate(reduced, 0, place).source * item_;
            for (i64 i = 0; i < count; i++) {
                const T* const row = reinterpret_cast<const T*>(from + i * inner.stride * item_);
                if (is_native_ && kept[0].stride == 1) {
                    rows[done + i] = results.count == L ? load(row) : load_first(row, results.count);
                } else {
                    rows[done + i] = V{};
                    read_(row, kept[0].stride, rows + done + i, 1, results.count);
                }
            }
            done += count;
        }
    }

    // Points to each result's terms as a contiguous line. Spare lanes repeat the last.
    void read_lines(Group results, const Scratch& scratch, const char* (&lines)[L]) const {
        const auto line = [&](i64 lane) { return scratch.lines + std::min(lane, results.count - 1) * pitch_; };
        for (i64 lane = 0; lane < (sorts ? L : results.count); lane++)
            lines[lane] = in_place_ ? results.source + std::min(lane, results.count - 1) * kept[0].stride * item_
                                    : reinterpret_cast<const char*>(line(lane));
        if (in_place_) return;
        if (along_lines) {
            for (i64 lane = 0; lane < results.count; lane++)
                for (i64 place = 0; place < terms_; place += reduced[0].size)
                    read_(results.source + (lane * kept[0].stride + locate(reduced, 0, place).source) * item_,
                          reduced[0].stride, line(lane) + place, 1, reduced[0].size);
            return;
        }
        for (i64 place = 0; place < terms_; place += TRANSPOSED) {
            const Range some = Range{0, terms_}.from(place, TRANSPOSED);
            T unwanted[TRANSPOSED];
            char* to[L];
            for (i64 lane = 0; lane < L; lane++)
                to[lane] = reinterpret_cast<char*>(lane < results.count ? line(lane) + place : unwanted);
            read_rows(results, some, scratch.rows);
            Interleaver<sizeof(T)>::scatter(to, some.count * sizeof(T), reinterpret_cast<char*>(scratch.rows),
                                            sizeof(V));
        }
    }

    void sort(Group results, const Scratch& scratch) const {
        V* const given = has_positions ? scratch.rows + sorted_rows() : scratch.rows;
        if (along_lines) {
            const char* lines[L];
            read_lines(results, scratch, lines);
            Interleaver<sizeof(T)>::gather(lines, terms_ * sizeof(T), reinterpret_cast<char*>(given), sizeof(V));
        } else read_rows(results, {0, terms_}, given);
        V* const rows = scratch.rows;
        Counts numbers = splat(Bits<T>(terms_));
        for (i64 i = 0; i < terms_; i++) {  // NaN goes to the end, as the highest value
            numbers = given[i] == given[i] ? numbers : numbers - 1;
            rows[i] = smaller(given[i], Extreme<T, false>::identity());
        }
        std::fill(rows + terms_, rows + sorted_rows(), Extreme<T, false>::identity());
        const i64 fewest = skips_nan ? std::max<i64>(across_lanes<Extreme<Bits<T>, false>>(numbers)[0], 1) : terms_;
        const i64 lowest = quantiles[ascending_.front()].of(fewest).rank;
        sort_rows(rows, sorted_rows(), {lowest, quantiles[ascending_.back()].of(terms_).rank + 2 - lowest});
        for (size_t q = 0; q < quantiles.size(); q++) {
            const Ends ends = ends_of(quantiles[q], rows, numbers, fewest);
            if (has_values) answer_each(ends, numbers, scratch.answers + q * L);
            if (!has_positions) continue;
            const Counts lower = places_of(load(ends.lows), ends.ranks, given);
            const Counts upper = gives_slopes ? places_of(load(ends.highs), ends.ranks + 1, given) : lower;
            for (i64 lane = 0; lane < results.count; lane++)
                if (!gives_slopes) position(results, lane) = is_missing(numbers[lane]) ? -1 : lower[lane];
                else if (!is_missing(numbers[lane]))
                    pass_back(results, lane, q, lower[lane], upper[lane], ends.weights[lane]);
        }
    }

    // The lanes differ little in how many numbers they have, so each count is tried in turn.
    ALWAYS_INLINE Ends ends_of(Quantile quantile, const V* rows, Counts numbers, i64 fewest) const {
        Ends ends;
        Vec<double> counts[L / D], weights[L / D] = {};
        Counts ranks{};
        V lows{}, highs{};
        in_doubles(numbers, counts);
        for (i64 count = fewest; count <= terms_; count++) {
            const Reading reading = quantile.of(count);
            const auto has_count = numbers == Bits<T>(count);
            ranks = has_count ? splat(Bits<T>(reading.rank)) : ranks;
            lows = has_count ? rows[reading.rank] : lows;
            highs = has_count ? rows[reading.rank + (reading.weight > 0)] : highs;
            unrolled<L / D>([&](int i) INLINE_LAMBDA {
                weights[i] = counts[i] == double(count) ? splat(reading.weight) : weights[i];
            });
        }
        ends.ranks = ranks;
        store(ends.lows, lows);
        store(ends.highs, highs);
        unrolled<L / D>([&](int i) INLINE_LAMBDA { store(ends.weights + i * D, weights[i]); });
        return ends;
    }

    ALWAYS_INLINE static void in_doubles(Counts numbers, Vec<double> (&counts)[L / D]) {
        std::int32_t narrow[L];
        store(narrow, __builtin_convertvector(numbers, Vec<std::int32_t, L>));
        unrolled<L / D>([&](int i) INLINE_LAMBDA { counts[i] = load_as<double>(Whole{}, narrow + i * D); });
    }

    ALWAYS_INLINE void answer_each(const Ends& ends, Counts numbers, Answer* answers) const {
        if constexpr (HAS_NAN)
            if (result != DType::boolean) {
                Vec<double> counts[L / D];
                in_doubles(numbers, counts);
                return unrolled<L / D>([&](int i) INLINE_LAMBDA {
                    const Vec<double> between =
                        interpolate(load_as<double>(Whole{}, ends.lows + i * D),
                                    load_as<double>(Whole{}, ends.highs + i * D), load(ends.weights + i * D));
                    store(answers + i * D, counts[i] < double(least_numbers()) ? splat(answers_.missing) : between);
                });
            }
        for (int lane = 0; lane < L; lane++)
            answers[lane] = is_missing(numbers[lane]) ? answers_.missing
                                                      : answer(ends.lows[lane], ends.highs[lane], ends.weights[lane]);
    }

    i64& position(Group results, i64 lane) const {
        return reinterpret_cast<i64*>(results.arrays[1 + has_values])[results.first.moved(kept[0], lane).result];
    }

    // Shares a result's cotangent between the terms at two places. One with no weight gets none, even of an infinity.
    void pass_back(Group results, i64 lane, i64 q, i64 lower, i64 upper, double weight) const {
        if constexpr (HAS_NAN) {
            const Offsets own = results.first.moved(kept[0], lane);
            const T cotangent = reinterpret_cast<const T*>(results.arrays[1])[own.result + q * quantile_stride];
            const auto add = [&](i64 place, T share) {
                const Offsets at = reduced.size() == 1 ? own.moved(reduced[0], place) : locate(reduced, 0, place, own);
                if (share != 0) reinterpret_cast<T*>(results.arrays[2])[at.second] += cotangent * share;
            };
            add(lower, 1 - T(weight));
            if (weight > 0) add(upper, T(weight));
        }
    }

    i64 sorted_rows() const { return round_up(terms_, SORTED_AT_ONCE); }

    // In each lane, of the term of this value and rank. Equal terms rank by their places.
    Counts places_of(V values, Counts ranks, const V* rows) const {
        Counts places{};
        for (i64 i = 0; i < terms_; i++) ranks = rows[i] < values ? ranks - 1 : ranks;
        for (i64 i = 0; i < terms_; i++) {
            ranks = rows[i] == values ? ranks - 1 : ranks;
            places = ranks >= 0 ? places + 1 : places;
        }
        return places;
    }

    void select(Group results, const Scratch& scratch) const {
        const char* lines[L];
        read_lines(results, scratch, lines);
        for (i64 lane = 0; lane < results.count; lane++) {
            const T* const line = reinterpret_cast<const T*>(lines[lane]);
            const i64 numbers =
                select_in(line, in_place_ || has_positions ? scratch.kept : const_cast<T*>(line), scratch);
            for (size_t k = 0; k < quantiles.size(); k++) {
                const i64 q = ascending_[k];
                const Selected<T>& found = scratch.selected[k];
                if (is_missing(numbers)) {
                    scratch.answers[q * L + lane] = answers_.missing;
                    continue;
                }
                const double weight = quantiles[q].of(numbers).weight;
                scratch.answers[q * L + lane] = answer(found.low, found.high, weight);
                if (!gives_slopes) continue;
                const i64 lower = position_of(found.low, found.ties, line);
                const i64 upper =
                    weight > 0 ? position_of(found.high, found.high == found.low ? found.ties + 1 : 0, line) : lower;
                pass_back(results, lane, q, lower, upper, weight);
            }
            if (has_positions && !gives_slopes)
                position(results, lane) =
                    is_missing(numbers) ? -1 : position_of(scratch.selected->low, scratch.selected->ties, line);
        }
    }

    // Selects for the quantiles in ascending order, unless they are missing. Returns how many terms are not NaN.
    i64 select_in(const T* terms, T* kept_terms, const Scratch& scratch) const {
        const auto is_number = [](V x) INLINE_LAMBDA { return x == x; };
        const i64 numbers = !HAS_NAN    ? terms_
                            : skips_nan ? keep_if(terms, terms_, kept_terms, is_number)
                                        : count_if(terms, terms_, is_number);
        if (is_missing(numbers)) return numbers;
        for (size_t k = 0; k < quantiles.size(); k++) scratch.ranks[k] = quantiles[ascending_[k]].of(numbers).rank;
        Selection<T>::of_several(HAS_NAN && skips_nan ? kept_terms : terms, numbers, {scratch.ranks, quantiles.size()},
                                 scratch.selected, kept_terms, scratch.lower);
        return numbers;
    }

    // Of the term of this value that has so many equal ones before it.
    i64 position_of(T value, i64 ties, const T* line) const {
        for (i64 place = 0; place < terms_; place += L) {
            unsigned equal = lane_bits(load_first(line + place, std::min<i64>(terms_ - place, L)) == value);
            for (; equal && ties > 0; ties--) equal &= equal - 1;
            if (equal) return std::min(place + std::countr_zero(equal), terms_ - 1);
        }
        return terms_ - 1;  // another thread has changed the terms
    }

    i64 least_numbers() const { return skips_nan ? 1 : terms_; }
    bool is_missing(i64 numbers) const { return numbers < least_numbers(); }

    ALWAYS_INLINE Answer answer(T low, T high, double weight) const {
        if (HAS_NAN && result == DType::boolean) return std::rint(answers_.between(low, high, weight));
        return answers_.between(low, high, weight);
    }

    const i64 terms_, pitch_, groups_across_, item_;
    const bool is_native_, in_place_;
    const QuantileResults<Answer> answers_;
    const Convert read_, write_;
    std::vector<i64> ascending_;  // the quantiles' numbers, by their q
};

}  // namespace

Kernel* make_ranking(const Ranking& ranking) {
    switch (ranking.term) {
        case DType::f32: return new RankingKernel<float>(ranking);
        case DType::f64: return new RankingKernel<double>(ranking);
        case DType::i64: return new RankingKernel<i64>(ranking);
        case DType::u64: return new RankingKernel<u64>(ranking);
        default: throw std::invalid_argument("axis reductions find no quantiles in that dtype");
    }
}
