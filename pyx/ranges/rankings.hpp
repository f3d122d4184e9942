// Two ways to give a tile's terms their ranks, so that a range is a set of bits. Equal terms rank in their order.
//
// Each has `each_range(visit)`, which calls visit(k, set) for each range. A set tells how many of its terms are
// `numbers()`, and which of those `terms_at(rank, with_next)` are. A set from `each_last_term` has `rank_of` instead.
#pragma once
#include "core/ranks.hpp"
#include "ranges/stage.hpp"

constexpr int WORD = 64;

// For short ranges. A word of terms at a time are ranked by counting.
template <class T>
class ShortRanking {
    static constexpr int N = LANES<T>;
    static constexpr int LONGEST = N >= 8 ? 52 : 36;  // with longer ones, too few ranges share the counting to repay it

  public:
    static bool suits(const Stage& stage) {
        Vec<i64> longest{};
        for (i64 k = 0; k < stage.tile.ranges.count; k += LANES<i64>)
            longest = larger(longest, load(stage.ends + k) - load(stage.starts + k));
        return !any_lane(longest > LONGEST);
    }

    // A word of values can be read after the last.
    ShortRanking(const Stage& stage, const T* values) : stage_(stage), values_(values) {}

    struct Set {
        const ShortRanking& ranking;
        u64 bits;

        i64 numbers() const { return std::popcount(bits); }

        ALWAYS_INLINE std::pair<i64, i64> terms_at(i64 rank, bool with_next) const {
            const i64 low = ranking.terms_[select_bit(bits, rank)],
                      high = ranking.terms_[select_bit(bits, rank + with_next)];
            return {ranking.first_ + low, ranking.first_ + high};
        }

        // Of the range's last term, which is a number. It comes after all that equal it.
        ALWAYS_INLINE double rank_of(i64 term) const {
            const i64 own = term - ranking.first_;
            const u64 less = (u64(1) << ranking.less_[own]) - 1,
                      before = (ranking.sets_[own + 1] ^ ranking.sets_[own]) - 1;
            return 1 + 0.5 * (std::popcount(bits & less) + std::popcount(bits & before));
        }
    };

    ALWAYS_INLINE void each_range(auto visit) {
        const i64 *const starts = stage_.starts, *const ends = stage_.ends, count = stage_.tile.ranges.count;
        for (i64 k = 0; k < count;) {
            const i64 first = starts[k];
            rank(first, std::min<i64>(stage_.tile.size() - first, WORD));
            for (; k < count && ends[k] - first <= WORD; k++)
                visit(k, Set{*this, sets_[ends[k] - first] ^ sets_[starts[k] - first]});
        }
    }

    ALWAYS_INLINE void each_last_term(auto visit) { each_range(visit); }

  private:
    [[gnu::noinline]] void rank(i64 first, i64 count) {
        constexpr int VECTORS = 8;  // whose values and counts fill half the registers, or all
        const T* const values = values_ + first;
        for (i64 done = 0; done < count; done += VECTORS * N) {
            Vec<i64> less[VECTORS]{};
            for (i64 k = 0; k < count; k++)
                unrolled<VECTORS>([&](int v) INLINE_LAMBDA {
                    less[v] = values[k] < load(values + done + v * N) ? less[v] + 1 : less[v];
                });
            unrolled<VECTORS>([&](int v) INLINE_LAMBDA { store(less_ + done + v * N, less[v]); });
        }
        u64 set = 0;
        for (i64 k = 0; k < count; k++) {
            // The carry runs through the ranks that equal terms have taken, to the first that is free. NaN takes none.
            const u64 bit = (set + (u64(values[k] == values[k]) << less_[k])) & ~set;
            terms_[std::countr_zero(bit)] = std::uint8_t(k);
            set |= bit;
            sets_[k + 1] = set;
        }
        first_ = first;
    }

    const Stage& stage_;
    const T* const values_;
    i64 first_;
    i64 less_[WORD];                // for each term from the first, how many are less
    u64 sets_[WORD + 1]{};          // the ranks of the terms before each
    std::uint8_t terms_[WORD + 1];  // by rank
};

// For any ranges. The whole tile is sorted, and terms enter and leave one set. Every NaN ranks after the numbers.
template <class T>
class SortedRanking {
    static constexpr int BLOCK = 64;  // words, whose bits are also counted together, so that a search can leap them

  public:
    static i64 bytes(i64 terms) {
        return 3 * Arena::bytes(terms) + Arena::bytes(terms, sizeof(u32)) +
               Arena::bytes(EntrySort::HISTOGRAMS, sizeof(u32)) + Arena::bytes(RankCounts::size(terms), sizeof(u32));
    }

    SortedRanking(const Stage& stage, const T* values, Arena arena)
        : stage_(stage), size_(stage.tile.size()), keys_(arena.take<u64>(size_)), ranks_(arena.take<u32>(size_)) {
        u64 *const items = arena.take<u64>(size_), *const spare = arena.take<u64>(size_);
        i64 kept = 0;
        for (i64 k = 0; k < size_; k++) {
            keys_[k] = sort_key(values[k]);
            items[kept] = k;
            ranks_[k] = u32(size_ - 1 - (k - kept));  // which only a NaN keeps
            kept += values[k] == values[k];
        }
        numbers_ = kept;
        sorted_ = EntrySort::of(items, spare, kept, keys_, arena.take<u32>(EntrySort::HISTOGRAMS));
        spare_ = sorted_ == items ? spare : items;
        room_ = arena.take<std::int32_t>(RankCounts::size(size_));
        for (i64 rank = 0; rank < kept; rank++) ranks_[u32(sorted_[rank])] = u32(rank);
    }

    // It searches from the word where it last found a term, since that is seldom far.
    struct Set {
        const u64* sorted;
        u64* words;
        std::int32_t* blocks;
        i64 count = 0, word = 0, below = 0;  // the numbers; and the bits that are set before that word

        i64 numbers() const { return count; }

        ALWAYS_INLINE void flip(u32 rank, int sign) {
            words[rank / WORD] ^= u64(1) << rank % WORD;
            if (blocks) blocks[rank / WORD / BLOCK] += sign;
            below += rank / WORD < word ? sign : 0;
        }

        ALWAYS_INLINE std::pair<i64, i64> terms_at(i64 rank, bool with_next) {
            const i64 low = find(rank);
            return {low, with_next ? find(rank + 1) : low};
        }

        ALWAYS_INLINE i64 find(i64 rank) {
            while (rank < below) {
                const bool leaps = blocks && word % BLOCK == 0 && rank < below - blocks[word / BLOCK - 1];
                below -= leaps ? blocks[word / BLOCK - 1] : std::popcount(words[word - 1]);
                word -= leaps ? BLOCK : 1;
            }
            while (rank >= below + std::popcount(words[word])) {
                const bool leaps = blocks && word % BLOCK == 0 && rank >= below + blocks[word / BLOCK];
                below += leaps ? blocks[word / BLOCK] : std::popcount(words[word]);
                word += leaps ? BLOCK : 1;
            }
            return u32(sorted[word * WORD + select_bit(words[word], rank - below)]);
        }
    };

    ALWAYS_INLINE void each_range(auto visit) const {
        const i64 words = ceil_div(size_, WORD), blocks = ceil_div(words, BLOCK);
        std::fill_n(spare_, words, 0);
        std::fill_n(room_, blocks, 0);
        constexpr i64 FEW_BLOCKS = 4;  // are as soon searched word by word
        walk(Set{sorted_, spare_, blocks > FEW_BLOCKS ? room_ : nullptr}, visit);
    }

    struct Counts {
        const u32* ranks;
        const u64* first_equal;  // by rank
        RankCounts tree;
        i64 count = 0;

        i64 numbers() const { return count; }
        ALWAYS_INLINE void flip(u32 rank, int sign) const { tree.add(rank, sign); }
        ALWAYS_INLINE double rank_of(i64 term) const {
            return 1 + 0.5 * (tree.below(first_equal[ranks[term]]) + tree.below(ranks[term]));
        }
    };

    ALWAYS_INLINE void each_last_term(auto visit) const {
        for (i64 rank = 0; rank < numbers_; rank++)
            spare_[rank] = rank && keys_[u32(sorted_[rank])] == keys_[u32(sorted_[rank - 1])] ? spare_[rank - 1] : rank;
        walk(Counts{ranks_, spare_, RankCounts(room_, size_)}, visit);
    }

  private:
    ALWAYS_INLINE void walk(auto set, auto visit) const {
        const i64 *const starts = stage_.starts, *const ends = stage_.ends, count = stage_.tile.ranges.count,
                         numbers = numbers_;
        const auto flip = [&, ranks = ranks_](i64 term, int sign) INLINE_LAMBDA {
            set.flip(ranks[term], sign);
            set.count += ranks[term] < numbers ? sign : 0;
        };
        for (i64 k = 0, start = 0, end = 0; k < count; k++) {
            for (; end < ends[k]; end++) flip(end, 1);
            for (; start < starts[k]; start++) flip(start, -1);
            visit(k, set);
        }
    }

    const Stage& stage_;
    const i64 size_;
    u64* const keys_;
    u32* const ranks_;  // by term
    u64 *sorted_, *spare_;
    std::int32_t* room_;
    i64 numbers_;
};
