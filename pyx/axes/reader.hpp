// Presents terms to the inner loops as panels: where they lie, or as a copy that is contiguous and of their type.
#pragma once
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
        : source_(reduction.types.source),
          source_item_(size_of(source_)),
          term_item_(size_of(reduction.types.term)),
          operands_(reduction.operands),
          along_(reduction.along_lines),
          converts_(reduction.converts),
          subtracts_(reduction.subtracts),
          convert_(converts_ ? converter(source_, subtracts_ ? source_ : reduction.types.term) : nullptr) {}

    // Of scratch.
    i64 bytes() const { return converts_ * (operands_ + subtracts_) * CONVERTED * term_item_; }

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

  private:
    // They start `offset` elements after the first result's very first term.
    struct Lines {
        const char* origin;
        i64 offset, stride, step;
    };

    void copy(const Lines& from, i64 lines, i64 length, char* to, char* spare) const {
        const char* const first = from.origin + from.offset * source_item_;
        if (from.stride == length * from.step) convert_(first, from.step, to, 1, lines * length);
        else
            for (i64 i = 0; i < lines; i++)
                convert_(first + i * from.stride * source_item_, from.step, to + i * length * term_item_, 1, length);
        if (!subtracts_) return;
        convert_(from.origin, along_ ? from.stride : from.step, spare, 1, along_ ? lines : length);
        subtract(reinterpret_cast<u64*>(to), lines, length, reinterpret_cast<const u64*>(spare));
    }

    // Replaces each integer by its distance from its result's origin, as a double: exactly, and then rounded once.
    void subtract(u64* terms, i64 lines, i64 length, const u64* origins) const {
        const u64 to_unsigned = source_ == DType::i64 ? u64(1) << 63 : 0;
        for (i64 i = 0; i < lines; i++)
            each_vector<u64>(length, [&](i64 j, auto access) INLINE_LAMBDA {
                const Vec<u64> term = access.get(terms + i * length + j) ^ to_unsigned;
                const Vec<u64> origin = (along_ ? splat(origins[i]) : access.get(origins + j)) ^ to_unsigned;
                const auto size = __builtin_convertvector(term < origin ? origin - term : term - origin, Vec<double>);
                access.put(terms + i * length + j, Vec<u64>(term < origin ? -size : size));
            });
    }

    const DType source_;
    const i64 source_item_, term_item_;
    const int operands_;
    const bool along_, converts_, subtracts_;
    const Convert convert_;
};
