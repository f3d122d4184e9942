// The states of the blocks of terms that tiles leave out, then of as many of those blocks, and so on.
#pragma once
#include "ranges/scans.hpp"

class Pyramid {
  public:
    // Each line has the blocks of `places`.
    Pyramid(const Team& team, const FoldLoops& loops, Range places, i64 block, i64 lines)
        : loops_(loops),
          places_(places),
          block_(block),
          pitch_(pitch_of(places.count / block)),
          words_(team, lines * loops.parts * pitch_) {}

    // The most states that it handles at once.
    i64 most_states() const {
        return pitch_ ? 2 * block_ * std::bit_width(u64(pitch_)) / std::countr_zero(u64(block_)) + 2 * block_ : 0;
    }

    // Takes the lifted terms of some whole blocks. `is_cut` and `spare` have room for as many.
    void add(i64 line, Range places, States terms, std::uint8_t* is_cut, States spare) const {
        total_blocks(terms, places.count, is_cut, spare, of(line) + (places.first - places_.first) / block_);
    }

    // Once every block has been added.
    void build(i64 line, std::uint8_t* is_cut, States spare) const {
        States level = of(line);
        for (i64 count = places_.count / block_; count >= block_; count /= block_) {
            const States above = level + padded(count);
            for (i64 k = 0; k < count / block_; k++) total_blocks(level + k * block_, block_, is_cut, spare, above + k);
            level = above;
        }
    }

    // Writes the state of a gap.
    void total(i64 line, Range gap, std::uint8_t* is_cut, States spare, States to) const {
        const i64 first = (gap.first - places_.first) / block_;
        const i64 count = list(of(line), places_.count / block_, first, first + gap.count / block_, spare);
        std::fill_n(is_cut, count + SLACK, 0);
        is_cut[count] = true;
        loops_.suffixes(spare, is_cut, {0, count}, spare);
        copy(spare, to, 1);
    }

  private:
    static i64 padded(i64 count) { return count + LANES<u64>; }
    i64 pitch_of(i64 count) const { return count ? padded(count) + pitch_of(count / block_) : 0; }
    States of(i64 line) const { return {words_ + line * loops_.parts * pitch_, pitch_}; }

    void copy(States from, States to, i64 count) const {
        for (i64 p = 0; p < loops_.parts; p++) std::copy_n(from.words + p * from.pitch, count, to.words + p * to.pitch);
    }

    void total_blocks(States terms, i64 count, std::uint8_t* is_cut, States spare, States to) const {
        std::fill_n(is_cut, count + SLACK, 0);
        for (i64 k = 0; k <= count; k += block_) is_cut[k] = true;
        loops_.suffixes(terms, is_cut, {0, count}, spare);
        for (i64 k = 0; k < count / block_; k++) copy(spare + k * block_, to + k, 1);
    }

    // The fewest states, in order, that make up those of a level from `first` up to `end`. Returns how many.
    i64 list(States level, i64 size, i64 first, i64 end, States to) const {
        const i64 inner_first = ceil_div(first, block_), inner_end = end / block_;
        if (inner_first >= inner_end) {
            copy(level + first, to, end - first);
            return end - first;
        }
        const i64 before = inner_first * block_ - first, after = end - inner_end * block_;
        const i64 within = list(level + padded(size), size / block_, inner_first, inner_end, to + before);
        copy(level + first, to, before);
        copy(level + (end - after), to + before + within, after);
        return before + within + after;
    }

    const FoldLoops& loops_;
    const Range places_;
    const i64 block_, pitch_;
    const Buffer<u64> words_;
};
