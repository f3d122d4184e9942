// Which inputs an output reads along one axis, and which of them its padding holds.
#pragma once
#include "numbers.cuh"

template <class Index>
struct Span {
    Index first, count;
};

template <class Index>
INLINE Span<Index> span_of(const Axis& axis, Index output) {
    const Index start = output * Index(axis.pace) + Index(axis.start), end = axis.end, reach = axis.reach;
    const Index high = reach > end - start ? end : start + reach;
    Index low = start < 0 ? 0 : start;
    if (low > high) return {0, 0};
    if (Index(axis.base.value) == 1 && Index(axis.dilation.value) == 1) return {low, high - low + 1};

    if (start < 0) low = Index(axis.dilation.value) - 1 - modulo(~start, axis.dilation);  // the first tap from 0 on
    Index first = low ? divide(low - 1, axis.base) + 1 : 0;
    const Index last = divide(high, axis.base);
    // Of `step` inputs in a row, at most one lies on a tap.
#pragma unroll 1
    for (Index tries = axis.step.value; tries && first <= last; --tries, ++first)
        if (modulo(first * Index(axis.base.value) - low, axis.dilation) == 0)
            return {first, divide(last - first, axis.step) + 1};
    return {0, 0};
}

template <class Index>
struct Source {
    Index input;   // safe to read in any case, unless the axis is empty
    bool outside;  // the place holds the constant, or nothing
};

// With no branch in a variant, so that the loads of several taps overlap.
template <bool Bordered, class Index>
INLINE Source<Index> source_of(const Border& border, Index place) {
    if (!Bordered) return {place, false};
    const Index size = border.size;
    Index input = place - Index(border.low);
    if (border.repeats) {
        const Index phase = modulo(place + Index(border.shift), border.period);
        input = lesser(phase, Index(border.mirror) - phase);
    }
    return {clipped<Index>(input, 0, size - 1), border.cuts && (input < 0 || input >= size)};
}
