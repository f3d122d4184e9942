// Quantiles of segments: the rows are grouped by slot, and each group's terms are copied out and searched.
// The schedule has `tasks` and `index_tasks`, and a block is one column. With `stages`, the terms themselves are
// sorted.
#include "core/selection.hpp"
#include "index/counting.hpp"
#include "index/grouped.hpp"
#include "index/kernels.hpp"
#include "index/states.hpp"

namespace {

class SegmentQuantile : public IndexKernel {
  public:
    // The layers' q ascend.
    SegmentQuantile(const Problem& problem, const Schedule& schedule, std::vector<Layer> layers)
        : IndexKernel(problem, schedule), layers_(std::move(layers)) {
        require(!schedule.stages || (problem.width == 1 && !problem.has_positions),
                "only the terms of one column are dealt");
    }

    bool run(char* const* arrays, const Team& team) const override {
        if (!schedule_.stages) {
            const GroupedRows grouped(problem_, schedule_, index_, problem_.lookup.rows, arrays, team);
            return grouped.sound && select(arrays, team, {grouped.groups(), &grouped, nullptr});
        }
        const CountingSort sort(index_, problem_.lookup.rows, problem_.slots, schedule_.index_tasks, arrays, team);
        if (!sort.sound) return false;
        const Buffer<char> dealt(team, sort.is_sorted ? 0 : problem_.lookup.rows * size_of(problem_.term));
        if (dealt) sort.deal(terms_, size_of(problem_.term), dealt);
        return select(arrays, team, {{problem_.slots, sort.starts()}, nullptr, dealt});
    }

  private:
    // The members of the groups are listed `rows`, or else `dealt` terms, or else the rows in their own order.
    struct Segments {
        Groups groups;
        const GroupedRows* rows;
        const char* dealt;
    };

    bool select(char* const* arrays, const Team& team, const Segments& segments) const {
        switch (problem_.term) {
            case DType::f32: return Call<float>(*this, arrays, segments).run(team);
            case DType::f64: return Call<double>(*this, arrays, segments).run(team);
            case DType::i64: return Call<i64>(*this, arrays, segments).run(team);
            case DType::u64: return Call<u64>(*this, arrays, segments).run(team);
            default: throw std::invalid_argument("the index kernels find no quantiles in that dtype");
        }
    }

    template <class T>
    class Call {
      public:
        Call(const SegmentQuantile& kernel, char* const* arrays, const Segments& segments)
            : kernel_(kernel), arrays_(arrays), segments_(segments) {}

        // Most groups are finished at once. A vast one takes three steps, so that many tasks can share it: a sample
        // brackets the quantiles, each piece keeps its terms within the bracket, and only those are searched.
        bool run(const Team& team) {
            const i64 tasks = kernel_.schedule_.tasks, members = groups_.starts[groups_.count];
            const i64 pieces = groups_.most_pieces(), layers = std::ssize(layers_);
            const Buffer<Piece> all_pieces(team, pieces * problem_.width);
            Flag has_vast_groups;
            const i64 longest = std::min(members, VAST);
            const auto each_share = [&](auto work) {
                kernel_.run_blocks(team, tasks, Scratch::bytes(layers, longest),
                                   [&](i64 task, Range columns, char* room) {
                                       work(groups_.share(tasks, task), columns.first,
                                            all_pieces + columns.first * pieces, Scratch(room, layers, longest));
                                   });
            };
            each_share([&](Groups::Share share, i64 column, Piece* own, Scratch scratch) {
                groups_.walk(
                    share, PIECE, [&](Range groups) { finish_short(groups, column, scratch); }, [](i64, Range) {});
                groups_.each_long_group(share, [&](i64 group) {
                    if (!is_vast(group)) return finish_long(group, column, own, scratch);
                    has_vast_groups.raise();
                    bracket(group, column, own);
                });
            });
            if (!has_vast_groups) return !fault_;
            const Buffer<T> kept(team, members * problem_.width),
                spare(team, layers > 1 ? members * problem_.width : 0);
            each_share([&](Groups::Share share, i64 column, Piece* own, Scratch) {
                groups_.walk(
                    share, PIECE, [](Range) {},
                    [&](i64 piece, Range some) {
                        if (!own[piece].is_done) sift(own[piece], some, column, kept + column * members + some.first);
                    });
            });
            each_share([&](Groups::Share share, i64 column, Piece* own, Scratch scratch) {
                groups_.each_long_group(share, [&](i64 group) {
                    if (!is_vast(group)) return;
                    const i64 start = column * members + groups_.starts[group];
                    finish_vast(group, column, own, kept + start, layers > 1 ? spare + start : nullptr, scratch);
                });
            });
            return !fault_;
        }

      private:
        static constexpr i64 VAST = 32 * TILE;  // terms, beyond which a group outgrows a core's cache
        static constexpr T LOWEST =
            std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();
        static constexpr T HIGHEST = std::is_floating_point_v<T> ? -LOWEST : std::numeric_limits<T>::max();

        // Some terms, of which `below` are less than `least`, `kept` lie from there to `most`, and `numbers` are not
        // NaN.
        struct Piece {
            T least = LOWEST, most = HIGHEST;
            i64 below = 0, kept = 0, numbers = 0;
            bool is_done = false;
        };

        // The results of consecutive groups.
        struct Results {
            union {
                T terms[PIECE];
                double between[PIECE];
            };
            i64 rows[PIECE];
        };

        struct Scratch {
            // These have an entry for every layer.
            Results* results;
            Selected<T>* found;
            i64* ranks;
            // These have room for the `longest` group that is not vast. Only several layers need the second.
            T *terms, *spare;

            static i64 bytes(i64 layers, i64 longest) {
                return Arena::bytes(layers, sizeof(Results)) + Arena::bytes(layers, sizeof(Selected<T>)) +
                       Arena::bytes(layers) + (1 + (layers > 1)) * Arena::bytes(longest, sizeof(T));
            }

            Scratch(char* room, i64 layers, i64 longest) {
                Arena arena(room);
                results = arena.take<Results>(layers);
                found = arena.take<Selected<T>>(layers);
                ranks = arena.take<i64>(layers);
                terms = arena.take<T>(longest);
                spare = layers > 1 ? arena.take<T>(longest) : nullptr;
            }
        };

        bool is_vast(i64 group) const { return groups_.members_of(group).count > VAST; }

        // Copies the terms of at most a piece of members. Their `rows` are written too, if the segments list them.
        void fetch(Range members, i64 column, i64* rows, T* terms) {
            if (segments_.dealt) {
                std::copy_n(reinterpret_cast<const T*>(segments_.dealt) + members.first, members.count, terms);
            } else if (segments_.rows) {
                if (!segments_.rows->list(members, rows)) {
                    fault_.raise();
                    fill(rows, members.count, i64(0));
                }
                kernel_.terms_.copy_listed(arrays_, rows, members.count, {column, 1}, terms, 1);
            } else kernel_.terms_.copy(arrays_, {members, {column, 1}}, terms);
        }

        void fetch(Range members, i64 column, T* terms) {
            i64 rows[PIECE];
            fetch(members, column, rows, terms);
        }

        static bool has_nan(const T* terms, i64 count) {
            return count_if(terms, count, [](Vec<T> x) INLINE_LAMBDA { return x != x; });
        }

        static void keep(Piece& piece, const T* terms, i64 count, T* kept) {
            const T least = piece.least, most = piece.most;
            piece.below = count_if(terms, count, [=](Vec<T> x) INLINE_LAMBDA { return x < least; });
            piece.numbers = count_if(terms, count, [](Vec<T> x) INLINE_LAMBDA { return x == x; });
            piece.kept =
                keep_if(terms, count, kept, [=](Vec<T> x) INLINE_LAMBDA { return (x >= least) & (x <= most); });
        }

        void finish_short(Range groups, i64 column, Scratch scratch) {
            const i64 first = groups_.starts[groups.first];
            T terms[PIECE], upper[PIECE], lower[PIECE];
            const i64 count = groups_.starts[groups.end()] - first;
            fetch({first, count}, column, terms);
            const bool has_gaps = has_nan(terms, count);
            for (size_t k = 0; k < layers_.size(); k++)
                kernel_.background_.copy(arrays_, {groups, {column, 1}}, scratch.results[k].terms);
            for (i64 g = 0; g < groups.count; g++) {
                const Range members = groups_.members_of(groups.first + g);
                scratch.results->rows[g] = -1;
                if (!members.count) continue;
                Piece all{.kept = members.count, .numbers = members.count};
                T* const own = terms + (members.first - first);
                if (has_gaps) keep(all, own, members.count, own);
                answer(members, column, all, own, upper, lower, scratch, g);
            }
            write(groups, column, scratch.results);
        }

        void finish_long(i64 group, i64 column, Piece* pieces, Scratch scratch) {
            const Range members = groups_.members_of(group);
            groups_.each_piece(group, [&](i64 piece, Range some) {
                pieces[piece].is_done = true;
                fetch(some, column, scratch.terms + (some.first - members.first));
            });
            Piece all{.kept = members.count, .numbers = members.count};
            if (has_nan(scratch.terms, members.count)) keep(all, scratch.terms, members.count, scratch.terms);
            answer(members, column, all, scratch.terms, scratch.terms, scratch.spare, scratch, 0);
            write({group, 1}, column, scratch.results);
        }

        // A rank in a sample strays from its due by about half the root of the sample's size at most.
        void bracket(i64 group, i64 column, Piece* pieces) {
            constexpr i64 SAMPLE = PIECE, MARGIN = 40;
            const Range members = groups_.members_of(group);
            Piece bounds, sample;
            T terms[SAMPLE], scratch[SAMPLE];
            for (i64 k = 0, step = members.count / SAMPLE; k < SAMPLE; k++)
                fetch({members.first + k * step + k * k % step, 1}, column, terms + k);
            keep(sample, terms, SAMPLE, terms);
            const i64 first = i64(sample.kept * layers_.front().quantile.q) - MARGIN;
            const i64 last = i64(sample.kept * layers_.back().quantile.q) + MARGIN;
            if (first >= 0) bounds.least = Selection<T>::of(terms, sample.kept, first, scratch).low;
            if (last < sample.kept) bounds.most = Selection<T>::of(terms, sample.kept, last, scratch).low;
            groups_.each_piece(group, [&](i64 piece, Range) { pieces[piece] = bounds; });
        }

        void sift(Piece& piece, Range members, i64 column, T* kept) {
            T terms[PIECE];
            fetch(members, column, terms);
            keep(piece, terms, members.count, kept);
        }

        void finish_vast(i64 group, i64 column, Piece* pieces, T* kept, T* spare, Scratch scratch) {
            const Range members = groups_.members_of(group);
            const auto joined = [&](bool starts_again) {
                Piece all;
                groups_.each_piece(group, [&](i64 number, Range some) {
                    Piece& piece = pieces[number];
                    T* const own = kept + (some.first - members.first);
                    if (starts_again) {
                        piece = {};
                        sift(piece, some, column, own);
                    }
                    std::memmove(kept + all.kept, own, piece.kept * sizeof(T));
                    all.below += piece.below;
                    all.kept += piece.kept;
                    all.numbers += piece.numbers;
                });
                return all;
            };
            Piece all = joined(false);
            if (all.numbers && !holds(all)) all = joined(true);
            answer(members, column, all, kept, kept, spare, scratch, 0);
            write({group, 1}, column, scratch.results);
        }

        bool holds(const Piece& all) const {
            const Reading first = layers_.front().quantile.of(all.numbers),
                          last = layers_.back().quantile.of(all.numbers);
            return first.rank >= all.below && last.rank + (last.weight > 0) < all.below + all.kept;
        }

        void answer(Range members, i64 column, const Piece& all, const T* kept, T* upper, T* lower, Scratch scratch,
                    i64 place) {
            const size_t layers = layers_.size();
            scratch.results->rows[place] = -1;
            const bool is_spoilt = problem_.reducer == Reducer::quantile && all.numbers < members.count;
            if (is_spoilt || !all.numbers || (all.kept < all.numbers && !holds(all))) {
                for (size_t k = 0; k < layers; k++)
                    if (kernel_.reads_one_) scratch.results[k].terms[place] = std::numeric_limits<T>::quiet_NaN();
                    else scratch.results[k].between[place] = std::numeric_limits<double>::quiet_NaN();
                return;
            }
            const auto put = [&](Results& results, Selected<T> found, double weight) INLINE_LAMBDA {
                if (kernel_.reads_one_) results.terms[place] = found.low;
                else results.between[place] = real_between(found.low, found.high, weight);
                if (problem_.has_positions) results.rows[place] = row_of(members, column, found.low, found.ties);
            };
            if (layers == 1) {
                const auto [rank, weight] = layers_[0].quantile.of(all.numbers);
                return put(*scratch.results, Selection<T>::of(kept, all.kept, rank - all.below, upper), weight);
            }
            for (size_t k = 0; k < layers; k++) scratch.ranks[k] = layers_[k].quantile.of(all.numbers).rank - all.below;
            Selection<T>::of_several(kept, all.kept, {scratch.ranks, layers}, scratch.found, upper, lower);
            for (size_t k = 0; k < layers; k++)
                put(scratch.results[k], scratch.found[k], layers_[k].quantile.of(all.numbers).weight);
        }

        // The row of the member that equals `value`, after `earlier` others that do.
        i64 row_of(Range members, i64 column, T value, i64 earlier) {
            i64 rows[PIECE];
            T terms[PIECE];
            for (const Range some : PartsOf{members, PIECE}) {
                fetch(some, column, rows, terms);
                for (i64 k = 0; k < some.count; k++) {
                    earlier -= terms[k] == value;
                    if (earlier < 0) return rows[k];
                }
            }
            return -1;
        }

        void write(Range groups, i64 column, Results* results) const {
            const Access& result = kernel_.result_;
            for (size_t k = 0; problem_.result.given() && k < layers_.size(); k++) {
                char* arrays[MOST_ARRAYS];  // of which it reads only its own
                arrays[result.view.place] = arrays_[result.view.place] + layers_[k].offset * result.item;
                result.write(arrays, {groups, {column, 1}}, results[k].terms);
            }
            if (!problem_.has_positions) return;
            rows_to_positions(problem_, results->rows, groups.count);
            kernel_.winners_.write(arrays_, {groups, {column, 1}}, results->rows);
        }

        const SegmentQuantile& kernel_;
        char* const* const arrays_;
        const Segments& segments_;
        const Problem& problem_ = kernel_.problem_;
        const std::span<const Layer> layers_ = kernel_.layers_;
        const Groups& groups_ = segments_.groups;
        Flag fault_;
    };

    const std::vector<Layer> layers_;
    const bool reads_one_ = !layers_[0].quantile.interpolates();
    const DType found_ = reads_one_ ? problem_.term : DType::f64;
    const Access terms_{problem_.source, problem_.term}, winners_{problem_.winners, DType::i64};
    const Access background_{problem_.background, found_}, result_{problem_.result, found_};
};

}  // namespace

Kernel* make_segment_quantile(const Problem& problem, const Schedule& schedule, std::vector<Layer> layers) {
    return new SegmentQuantile(problem, schedule, std::move(layers));
}
