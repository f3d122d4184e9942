// Orders rows by their labels, stably. Labels that are sorted already are read once. Others take a counting sort for
// each digit of their distance from the least, so a few thousand groups that are numbered densely take just one.
#include <bit>

#include "core/caches.hpp"
#include "ranges/kernels.hpp"

namespace {

template <class Place>
class GroupOrder : public Kernel {
    static constexpr i64 TILE = 512;
    static constexpr i64 PAGE_OF_COUNTS = 512;  // between two tasks' counts, or their prefetchers steal each other's

  public:
    explicit GroupOrder(const Ordering& plan) : plan_(plan) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Places labels(plan_.labels, arrays);
        Place *const order = reinterpret_cast<Place*>(arrays[1]), *const firsts = reinterpret_cast<Place*>(arrays[2]);
        const bool is_sorted = mark_groups(team, labels, firsts, order);
        *arrays[3] = is_sorted;
        if (!is_sorted) sort(team, labels, order, firsts);
        return true;
    }

  private:
    struct Digit {
        i64 least;
        int shift, bits;

        ALWAYS_INLINE i64 of(i64 label) const { return u64(label - least) >> shift & ((u64(1) << bits) - 1); }
    };

    // No result depends on the cut, and each piece of a sort has counts of its own to clear.
    i64 pieces(const Team& team) const { return std::min<i64>(plan_.tasks, team.threads); }

    // Calls visit(piece, rows, their labels) for each tile, until it returns false. The label before them comes first.
    void each_tile(const Team& team, Places labels, auto visit) const {
        team.run(pieces(team), 0, [&](i64 piece, char*) {
            alignas(CACHE_LINE) i64 room[LANES<i64> + TILE];
            i64* const own = room + LANES<i64>;
            const Range rows = piece_of(plan_.length, pieces(team), piece);
            if (rows.count) labels.read({std::max<i64>(rows.first - 1, 0), 1}, own - 1);
            for (const Range tile : PartsOf{rows, TILE}) {
                labels.read(tile, own);
                if (!visit(piece, tile, own)) return;
                own[-1] = own[tile.count - 1];
            }
        });
    }

    // If the labels are sorted, writes `firsts` and numbers any `order`. Returns whether they are.
    bool mark_groups(const Team& team, Places labels, Place* firsts, Place* order) const {
        Flag unsorted;
        each_tile(team, labels, [&](i64 piece, Range rows, const i64* own) {
            if (!ascends(own - 1, rows.count + 1)) unsorted.raise();
            if (unsorted) return false;
            const auto is_less = [&](i64 row) {
                i64 label;
                labels.read({row, 1}, &label);
                return label < own[-1];
            };
            const bool is_first = rows.first == cut(plan_.length, pieces(team), piece);
            Place first = is_first ? first_failing({0, rows.first}, is_less) : firsts[rows.first - 1];
            for (const Range some : PartsOf{{0, rows.count}, LANES<Place>}) {
                Place* const to = firsts + rows.first;
                if (own[some.first - 1] == own[some.end() - 1]) {
                    store_first(to + some.first, splat(first), some.count);
                    continue;
                }
                for (i64 k = some.first; k < some.end(); k++) {
                    first = own[k] == own[k - 1] ? first : Place(rows.first + k);
                    to[k] = first;
                }
            }
            if (order)
                each_vector<Place>(rows.count, [&](i64 k, auto access) INLINE_LAMBDA {
                    access.put(order + rows.first + k, iota<Place>() + Place(rows.first + k));
                });
            return true;
        });
        return !unsorted;
    }

    std::pair<i64, i64> extremes(const Team& team, Places labels) const {
        const Buffer<Vec<i64>> least(team, pieces(team)), most(team, pieces(team));
        std::fill_n(+least, pieces(team), splat(INT64_MAX));
        std::fill_n(+most, pieces(team), splat(INT64_MIN));
        each_tile(team, labels, [&](i64 piece, Range rows, i64* own) {
            fill(own + rows.count, -rows.count & (LANES<i64> - 1), own[0]);
            Vec<i64> low = least[piece], high = most[piece];
            for (i64 k = 0; k < rows.count; k += LANES<i64>) {
                low = smaller(low, load(own + k));
                high = larger(high, load(own + k));
            }
            least[piece] = low;
            most[piece] = high;
            return true;
        });
        const i64 *const lows = reinterpret_cast<i64*>(+least), *const highs = reinterpret_cast<i64*>(+most);
        const i64 count = pieces(team) * LANES<i64>;
        return {*std::min_element(lows, lows + count), *std::max_element(highs, highs + count)};
    }

    // The lowest digit goes first. The passes take turns at `order` and `firsts`, so that the last fills `order`.
    void sort(const Team& team, Places labels, Place* order, Place* firsts) const {
        const auto [least, most] = extremes(team, labels);
        const int bits = std::max<int>(std::bit_width(u64(most - least)), 1);
        const int passes = ceil_div(bits, plan_.digit_bits), digit_bits = ceil_div(bits, passes);
        const i64 buckets = i64(1) << digit_bits, pitch = buckets + PAGE_OF_COUNTS;
        const Buffer<i64> counts(team, pieces(team) * pitch), dealt(team, passes > 1 ? 2 * plan_.length : 0);
        const Place* rows = nullptr;
        for (int pass = 0; pass < passes; pass++) {
            Place* const sorted_rows = (passes - pass) % 2 ? order : firsts;
            i64* const sorted_labels = dealt ? dealt + pass % 2 * plan_.length : nullptr;
            const Digit digit{least, pass * digit_bits, digit_bits};
            find_places(team, labels, digit, counts, pitch);
            each_tile(team, labels, [&](i64 piece, Range tile, const i64* own) {
                deal(tile, own, rows, digit, counts + piece * pitch, sorted_rows, sorted_labels);
                return true;
            });
            rows = sorted_rows;
            labels = Places(sorted_labels);
        }
        if (passes > 1) mark_groups(team, labels, firsts, nullptr);
        else mark_buckets(team, counts + (pieces(team) - 1) * pitch, buckets, firsts);
    }

    // For groups that are buckets, and end at `ends`.
    void mark_buckets(const Team& team, const i64* ends, i64 buckets, Place* firsts) const {
        team.run(pieces(team), 0, [&](i64 piece, char*) {
            const Range own = piece_of(plan_.length, pieces(team), piece);
            for (i64 bucket = 0; bucket < buckets; bucket++) {
                const i64 first = bucket ? ends[bucket - 1] : 0, start = std::max(first, own.first);
                fill(firsts + start, std::max<i64>(std::min(ends[bucket], own.end()) - start, 0), Place(first));
            }
        });
    }

    // Where each piece's first label of each digit goes.
    void find_places(const Team& team, Places labels, Digit digit, i64* counts, i64 pitch) const {
        std::fill_n(counts, pieces(team) * pitch, 0);
        each_tile(team, labels, [&](i64 piece, Range tile, const i64* own) {
            tally(
                tile.count, [=](i64 k) INLINE_LAMBDA { return digit.of(own[k]); }, counts + piece * pitch,
                [](i64, i64) {});
            return true;
        });
        for (i64 bucket = 0, total = 0; bucket < i64(1) << digit.bits; bucket++)
            for (i64 piece = 0; piece < pieces(team); piece++)
                total += std::exchange(counts[piece * pitch + bucket], total);
    }

    // With no `rows`, they are the tile's own.
    void deal(Range tile, const i64* labels, const Place* rows, Digit digit, i64* next, Place* sorted_rows,
              i64* sorted_labels) const {
        const i64 last = plan_.length - 1;  // another thread may have changed the labels since they were counted
        const auto digit_of = [=](i64 k) INLINE_LAMBDA { return digit.of(labels[k]); };
        tally(tile.count, digit_of, next, [=](i64 k, i64 due) INLINE_LAMBDA {
            const i64 place = std::min(due, last);
            prefetch_to_write(sorted_rows, place + CACHE_LINE / sizeof(Place));
            sorted_rows[place] = rows ? rows[tile.first + k] : Place(tile.first + k);
            if (sorted_labels) sorted_labels[place] = labels[k];
        });
    }

    const Ordering plan_;
};

}  // namespace

Kernel* make_group_order(const Ordering& plan) {
    return with_place_type(plan.place, [&]<class Place>(Place) -> Kernel* { return new GroupOrder<Place>(plan); });
}
