// Scatter of a few updates straight into the results, in order, with each thread owning a range of slots.
// That is the same arithmetic as sorting them and folding each group, as long as no float32 sum has many terms.
#pragma once
#include <optional>

#include "index/reducers.hpp"
#include "index/slots.hpp"

template <class Op, class T>
void update_rows(char* result, i64 result_pitch, const char* source, i64 source_pitch, i64 width, const i64* slots,
                 const i64* rows, i64 count) {
    const auto each = [=](i64 columns, i64 ahead) INLINE_LAMBDA {
        const auto coming = [=](i64 k) INLINE_LAMBDA {
            if (columns == 1) return prefetch(result, slots[k] * result_pitch);
            prefetch_bytes(result + slots[k] * result_pitch, std::min<i64>(columns * sizeof(T), 1024));
            prefetch_bytes(source + rows[k] * source_pitch, std::min<i64>(columns * sizeof(T), 1024));
        };
        for (i64 k = 0; k < std::min(ahead, count); k++) coming(k);
        for (i64 k = 0; k < count; k++) {
            if (k + ahead < count) coming(k + ahead);
            fold_row<Op>(reinterpret_cast<T*>(result + slots[k] * result_pitch),
                         reinterpret_cast<const T*>(source + rows[k] * source_pitch), columns);
        }
    };
    width == 1 ? each(1, 32) : each(width, std::clamp<i64>(2048 / (width * sizeof(T)), 8, 32));
}

class DirectScatter {
  public:
    // Whether the problem can be solved so, for an index that is not too crowded.
    static bool suits(const Problem& problem) {
        const DType type = working_type(problem);
        const bool sparse =
            problem.in_place || problem.width * size_of(type) < CACHE_LINE;  // or else sorting also saves a pass
        return sparse && problem.neutral && problem.repeats == 1 && problem.reducer != Reducer::mean &&
               problem.reducer != Reducer::logsumexp && !problem.winners.given() &&
               Access(problem.source, type).is_plain(problem.width) &&
               Access(problem.result, type).is_plain(problem.width);
    }

    DirectScatter(const Problem& problem, i64 most_terms)
        : problem_(problem),
          index_(problem),
          result_(problem.result, problem.result.dtype),
          background_(problem.background, problem.result.dtype),
          most_terms_(problem.reducer == Reducer::sum && problem.result.dtype == DType::f32 ? most_terms : INT64_MAX),
          update_(with_reducer(problem.reducer, working_type(problem), problem.result.dtype,
                               []<class Op, class T>(Op, T) { return &update_rows<Op, T>; })) {}

    // Gives nothing, having written nothing, if a slot may have too many terms.
    std::optional<bool> run(char* const* arrays, const Team& team) const {
        const i64 rows = problem_.planes * problem_.count, slots = problem_.planes * problem_.slots,
                  row_bytes = problem_.width * result_.item;
        const Buffer<i64> listed(team, rows);
        const i64 pieces = team.workers(16.0 * rows),
                  bins = rows > most_terms_ ? std::bit_ceil(u64(8 * rows / most_terms_)) : 0;
        const i64 pitch = pieces > 1 ? bins + 512 : bins;  // a page apart
        const Buffer<i64> counts(team, bins ? pieces * pitch : 0);
        Flag fault;
        team.run(pieces, 16.0 * rows, Slots::scratch_bytes(std::min(rows, TILE)), [&](i64 piece, char* scratch) {
            const i64 begin = cut(rows, pieces, piece), end = cut(rows, pieces, piece + 1);
            if (!index_.list(arrays, begin, end, -1, listed + begin, reinterpret_cast<i64*>(scratch))) fault.raise();
            if (bins) count_terms(listed + begin, begin, end - begin, bins, counts + piece * pitch);
        });
        if (fault) return false;
        for (i64 bin = 0; bin < bins; bin++) {
            for (i64 piece = 1; piece < pieces; piece++) counts[bin] += counts[piece * pitch + bin];
            if (counts[bin] > most_terms_) return {};
        }

        const double bytes =
            double(rows) * (2 * row_bytes + CACHE_LINE) + (problem_.in_place ? 0 : double(slots) * row_bytes);
        const i64 owners = std::min<i64>(team.workers(bytes), slots), height = std::min(rows, TILE);
        team.run(owners, bytes, 2 * Arena::bytes(height), [&](i64 owner, char* scratch) {
            const i64 low = cut(slots, owners, owner), span = cut(slots, owners, owner + 1) - low;
            if (!problem_.in_place) result_.copy_from(arrays, {low, span, 0, problem_.width}, background_);
            Arena arena(scratch);
            i64 *const own_slots = arena.take<i64>(height), *const own_rows = arena.take<i64>(height);
            for (i64 first = 0; first < rows; first += TILE) {
                const i64 count =
                    select(listed + first, first, std::min(TILE, rows - first), low, span, own_slots, own_rows);
                update_(arrays[problem_.result.place], problem_.result.pitch() * result_.item,
                        arrays[problem_.source.place], problem_.source.pitch() * result_.item, problem_.width,
                        own_slots, own_rows, count);
            }
        });
        return true;
    }

  private:
    // Counts by a hash of the slot, so a bin's count bounds that of each slot in it. Dropped updates are spread evenly.
    static void count_terms(const i64* slots, i64 first, i64 count, i64 bins, i64* counts) {
        const int shift = 64 - std::countr_zero(u64(bins));
        std::fill_n(counts, bins, 0);
        tally(
            count,
            [=](i64 k)
                INLINE_LAMBDA { return u64(slots[k] + (slots[k] >> 63 & (first + k))) * 0x9e3779b97f4a7c15 >> shift; },
            counts, Nothing{});
    }

    // Keeps the updates of the slots in [low, low + span), and returns their count.
    static i64 select(const i64* slots, i64 first, i64 count, i64 low, u64 span, i64* kept_slots, i64* kept_rows) {
        i64 kept = 0;
        in_batches<4>(count, [&](i64 k, auto n) INLINE_LAMBDA {
            i64 batch[n];
            unrolled<n>([&](int i) INLINE_LAMBDA { batch[i] = slots[k + i]; });
            unrolled<n>([&](int i) INLINE_LAMBDA {
                kept_slots[kept] = batch[i], kept_rows[kept] = first + k + i;
                kept += u64(batch[i] - low) < span;
            });
        });
        return kept;
    }

    const Problem& problem_;
    const Slots index_;
    const Access result_, background_;
    const i64 most_terms_;
    decltype(&update_rows<Sum, float>) const update_;
};
