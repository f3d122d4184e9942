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

struct Interval {
    i64 begin, end;
    i64 size() const { return end - begin; }
};

// Outputs `period` apart, each with `taps` inputs, the first of which move on by `advance`.
struct Run {
    i64 output, period, outputs, input, advance, taps;
};

enum class AxisKind { sliding, bins };

// The geometry of `Sliding` or of `Bins`. For bins, `stride` inputs are shared among `base_dilation` bins, of which
// output 0 is number `first_bin`, and input 0 is number `low`.
struct Axis {
    AxisKind kind;
    i64 size, outputs, window, stride, low, base_dilation, dilation;
    i64 first_bin = 0;

    auto operator<=>(const Axis&) const = default;

    bool is_bins() const { return kind == AxisKind::bins; }
    bool untouched() const { return *this == Axis{AxisKind::sliding, size, size, 1, 1, 0, 1, 1, 0}; }
    i64 reach() const { return (window - 1) * dilation; }
    i64 step() const { return std::min(dilation / std::gcd(dilation, base_dilation), std::max<i64>(size, 1)); }

    // The smallest range that holds every input of these outputs.
    Interval inputs(Interval of) const {
        const i64 first = (first_bin + of.begin) * stride, last = (first_bin + of.end - 1) * stride;
        const Interval all =
            is_bins()
                ? Interval{first / base_dilation - low, ceil_div(last + stride, base_dilation) - low}
                : Interval{ceil_div(first - low, base_dilation), floor_div(last - low + reach(), base_dilation) + 1};
        const i64 begin = std::clamp<i64>(all.begin, 0, size);
        return {begin, std::clamp(all.end, begin, size)};
    }

    // The outputs whose windows reach past neither end.
    Interval interior() const {
        if (is_bins()) return {0, 0};
        const i64 begin = std::clamp<i64>(ceil_div(low, stride), 0, outputs);
        return {begin, std::clamp(floor_div((size - 1) * base_dilation + low - reach(), stride) + 1, begin, outputs)};
    }

    // The same windows for some of the outputs, as if only `in` existed. Both are renumbered from 0.
    Axis part(Interval out, Interval in) const {
        Axis cut = *this;
        cut.size = in.size();
        cut.outputs = out.size();
        cut.low += is_bins() ? in.begin : in.begin * base_dilation - out.begin * stride;
        cut.first_bin += is_bins() ? out.begin : 0;
        return cut;
    }

    Span span(i64 output) const {
        if (dilation > 1 && window > 1) return dilated_span(output);
        if (base_dilation == 1 && !is_bins()) {  // the common case, without a division
            const i64 start = output * stride - low, first = std::max<i64>(start, 0);
            const i64 end = std::min(start + window, size);
            return end > first ? Span{first, end - first} : Span{0, 0};
        }
        const Interval range = inputs({output, output + 1});
        return range.size() ? Span{range.begin, range.size()} : Span{0, 0};
    }

    // Calls use(run) for runs that cover these outputs, which the runs number from 0.
    template <class Use>
    void each_run(Interval of, Use use) const {
        // Among holes, windows of one shape recur in a cycle. If that is long, neighbours make for fewer runs.
        const i64 cycle = is_bins() ? 1 : base_dilation / std::gcd(base_dilation, stride);
        constexpr i64 SHORT_CYCLE = 64;
        const bool follows_cycle = cycle <= SHORT_CYCLE || cycle <= of.size() / cycle;
        const i64 period = std::min(follows_cycle ? cycle : 1, of.size());
        const Interval full = follows_cycle ? interior() : Interval{0, 0};
        for (i64 phase = 0; phase < period; phase++)
            for (i64 o = of.begin + phase; o < of.end;) {
                const Span first = span(o);
                Run run{o - of.begin, period, 1, first.first, 0, first.count};
                for (o += period; o < of.end; o += period, run.outputs++) {
                    const Span next = span(o);
                    if (run.outputs == 1) run.advance = next.first - run.input;
                    if (next.count != run.taps || next.first != run.input + run.outputs * run.advance) break;
                    if (o - period >= full.begin && o < full.end) {  // the rest of the interior is the same
                        const i64 more = (std::min(full.end, of.end) - 1 - o) / period;
                        o += more * period;
                        run.outputs += more;
                    }
                }
                use(run);
            }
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
