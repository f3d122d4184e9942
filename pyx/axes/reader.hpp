// Presents terms to the inner loops as panels: where they lie, or as a copy that is contiguous and of their type.
#pragma once
#include "axes/gatherer.hpp"
#include "axes/panels.hpp"
#include "core/converter.hpp"

// Some neighbouring results, and a run of each one's terms.
struct Stretch {
    Offsets results_at;  // of the first result, and of its very first term
    Offsets terms_at;    // from there to the first term of the run, with that term's position for `result`
    i64 results, terms;
    i64 lines;  // of so many terms each, along the next reduced axis, if there is one result
};

class Reader {
  public:
    explicit Reader(const Reduction& reduction)
        : gatherer_(reduction),
          source_(reduction.types.source),
          source_item_(size_of(source_)),
          term_item_(size_of(reduction.types.term)),
          operands_(reduction.operands),
          along_(reduction.along_lines),
          converts_(reduction.converts),
          subtracts_(reduction.subtracts),
          convert_(converts_ ? converter(source_, subtracts_ ? source_ : reduction.types.term) : nullptr) {}

    // Of scratch.
    i64 bytes() const { return gatherer_.bytes() + converts_ * (operands_ + subtracts_) * CONVERTED * term_item_; }

    // `lines` lines, one step of `between` apart, of `length` values that are one step of `within` apart.
    ALWAYS_INLINE Panel<void> read(char* const* arrays, const Stretch& stretch, i64 lines, const Axis& between,
                                   i64 length, const Axis& within, char* scratch) const {
        const Offsets &results_at = stretch.results_at, &terms_at = stretch.terms_at;
        const Lines first{arrays[0] + results_at.source * source_item_, terms_at.source, between.stride, within.stride};
        if (!converts_)
            return {first.origin + first.offset * source_item_, lines, length, first.stride, along_, first.step};
        copy(first, lines, length, scratch, scratch + operands_ * CONVERTED * term_item_);
        if (operands_ > 1) {
            const Lines second{arrays[1] + results_at.second * source_item_, terms_at.second, between.second_stride,
                               within.second_stride};
            copy(second, lines, length, scratch + CONVERTED * term_item_, scratch + operands_ * CONVERTED * term_item_);
        }
        return {scratch, lines, length, length, along_};
    }

    // Some terms of every result of a tile, across lines.
    Panel<void> gather(const char* array, i64 corner, i64 results, Range terms, char* scratch) const {
        const i64 pitch = gatherer_.pitch(), stride = pitch / source_item_;
        if (subtracts_) gatherer_.copy(array, corner, results, {0, 1}, scratch);
        gatherer_.copy(array, corner, results, terms, scratch + pitch);
        if (!converts_) return {scratch + pitch, terms.count, results, stride, false};
        char* const converted = scratch + gatherer_.bytes();
        copy({scratch, stride, stride, 1}, terms.count, results, converted, converted + CONVERTED * term_item_);
        return {converted, terms.count, results, results, false};
    }

  private:
    // They start `offset` elements after the first result's very first term.
    struct Lines {
        const char* origin;
        i64 offset, stride, step;
    };

    void copy(const Lines& from, i64 lines, i64 length, char* to, char* spare) const {
        const char* const first = from.origin + from.offset * source_item_;
        const bool subtracts_in_place = subtracts_ && from.step == 1;
        if (!subtracts_in_place) convert(first, from, lines, length, to);
        if (!subtracts_) return;
        convert_(from.origin, along_ ? from.stride : from.step, spare, 1, along_ ? lines : length);
        const Panel<u64> terms{reinterpret_cast<const u64*>(subtracts_in_place ? first : to), lines, length,
                               subtracts_in_place ? from.stride : length, along_};
        subtract(terms, reinterpret_cast<const u64*>(spare), source_ == DType::i64, reinterpret_cast<u64*>(to));
    }

    void convert(const char* first, const Lines& from, i64 lines, i64 length, char* to) const {
        if (from.stride == length * from.step) return convert_(first, from.step, to, 1, lines * length);
        for (i64 i = 0; i < lines; i++)
            convert_(first + i * from.stride * source_item_, from.step, to + i * length * term_item_, 1, length);
    }

    // Each integer's distance from its result's origin, as the bits of a double. The halves of an integer are set in
    // the fractions of two doubles, whose differences are exact, so that only their sum is rounded.
    static void subtract(Panel<u64> terms, const u64* origins, bool is_signed, u64* to) {
        const u64 upper_unit = std::bit_cast<u64>(0x1p84) | u64(is_signed) << 31,
                  lower_unit = std::bit_cast<u64>(0x1p52);
        const auto upper = [=](Vec<u64> x) INLINE_LAMBDA { return Vec<double>(x >> 32 ^ upper_unit); };
        const auto lower = [=](Vec<u64> x) INLINE_LAMBDA { return Vec<double>((x & 0xffffffff) | lower_unit); };
        for (i64 i = 0; i < terms.lines; i++) {
            const Vec<u64> own = splat(origins[terms.along ? i : 0]);
            each_vector<u64>(terms.length, [&](i64 j, auto access) INLINE_LAMBDA {
                const Vec<u64> term = access.get(terms.data + i * terms.stride + j);
                const Vec<u64> origin = terms.along ? own : access.get(origins + j);
                const Vec<double> distance = (upper(term) - upper(origin)) + (lower(term) - lower(origin));
                access.put(to + i * terms.length + j, Vec<u64>(distance));
            });
        }
    }

    const Gatherer gatherer_;
    const DType source_;
    const i64 source_item_, term_item_;
    const int operands_;
    const bool along_, converts_, subtracts_;
    const Convert convert_;
};
