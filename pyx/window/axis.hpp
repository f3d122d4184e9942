// One axis of a window problem: which inputs each output reads.
#pragma once
#include <compare>
#include <numeric>
#include <utility>

#include "core/kernel.hpp"

namespace window {

// `count` inputs from `first`, Axis::step() apart.
struct Span {
    i64 first, count;
};

struct Range {
    i64 begin, end;
    i64 size() const { return end - begin; }
};

// The geometry of `Sliding`, or of `Bins` if `window` is 0. Then `stride` inputs are shared among
// `base_dilation` bins, of which output 0 is number `first_bin`, and input 0 is number `low`.
struct Axis {
    i64 size, outputs, window, stride, low, base_dilation, dilation, first_bin;

    auto operator<=>(const Axis&) const = default;

    bool is_bins() const { return window == 0; }
    bool untouched() const { return *this == Axis{size, size, 1, 1, 0, 1, 1, 0}; }
    i64 reach() const { return (window - 1) * dilation; }
    i64 step() const { return std::min(dilation / std::gcd(dilation, base_dilation), std::max<i64>(size, 1)); }

    // The smallest range that holds every input of these outputs.
    Range inputs(Range of) const {
        const i64 first = (first_bin + of.begin) * stride, last = (first_bin + of.end - 1) * stride;
        const Range all = is_bins()
            ? Range{first / base_dilation - low, ceil_div(last + stride, base_dilation) - low}
            : Range{ceil_div(first - low, base_dilation), floor_div(last - low + reach(), base_dilation) + 1};
        const i64 begin = std::clamp<i64>(all.begin, 0, size);
        return {begin, std::clamp(all.end, begin, size)};
    }

    // The outputs whose windows reach past neither end.
    Range interior() const {
        if (is_bins()) return {0, 0};
        const i64 begin = std::clamp<i64>(ceil_div(low, stride), 0, outputs);
        return {begin, std::clamp(floor_div((size - 1) * base_dilation + low - reach(), stride) + 1, begin, outputs)};
    }

    // The same windows for some of the outputs, as if only `in` existed. Both are renumbered from 0.
    Axis part(Range out, Range in) const {
        Axis cut = *this;
        cut.size = in.size(), cut.outputs = out.size();
        if (is_bins()) cut.low += in.begin, cut.first_bin += out.begin;
        else cut.low += in.begin * base_dilation - out.begin * stride;
        return cut;
    }

    Span span(i64 output) const {
        if (dilation > 1 && window > 1) return dilated_span(output);
        if (base_dilation == 1 && !is_bins()) {  // the common case, without a division
            const i64 start = output * stride - low, first = std::max<i64>(start, 0);
            const i64 end = std::min(start + window, size);
            return end > first ? Span{first, end - first} : Span{0, 0};
        }
        const Range range = inputs({output, output + 1});
        return range.size() ? Span{range.begin, range.size()} : Span{0, 0};
    }

  private:
    Span dilated_span(i64 output) const {
        const i64 start = output * stride - low, common = std::gcd(dilation, base_dilation);
        const i64 period = base_dilation / common;  // every `period`th tap falls on an input
        i64 lowest = std::max<i64>(ceil_div(-start, dilation), 0);
        const i64 highest = std::min(floor_div((size - 1) * base_dilation - start, dilation), window - 1);
        if (start % common || lowest > highest) return {0, 0};
        if (period > 1) {
            const __int128 gap = (__int128(-start / common) * inverse(dilation / common, period) - lowest) % period;
            const i64 skipped = i64(gap < 0 ? gap + period : gap);
            if (skipped > highest - lowest) return {0, 0};
            lowest += skipped;
        }
        return {(start + lowest * dilation) / base_dilation, (highest - lowest) / period + 1};
    }

    // The x for which value * x = 1 (mod modulus), by Euclid's algorithm.
    static i64 inverse(i64 value, i64 modulus) {
        i64 x = 1, next = 0;
        while (modulus) {
            x = std::exchange(next, x - value / modulus * next);
            value = std::exchange(modulus, value % modulus);
        }
        return x;
    }
};

}  // namespace window
