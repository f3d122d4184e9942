// Long windows along one contiguous row, by van Herk's method with the scans done across the lanes of a vector.
//
// The row is cut into blocks as long as the window. Each window is then a suffix of one block and a prefix of the
// next, so it costs the same at any length and holds no term but its own.
#pragma once
#include "core/reducers.hpp"
#include "window/prefetch.hpp"

namespace window {

template <class R>
class PrefixScan {
    using T = typename R::Lane;
    using S = State<R>;
    static constexpr int L = LANES<T>;

  public:
    // to[o] = from[o] .. from[o + window - 1], for each of `outputs`.
    static void run(const T* from, T* to, i64 outputs, i64 window, i64 pitch, Prefetcher& prefetcher) {
        Prefetcher::Cursor ahead(prefetcher);
        for (i64 start = 0; start < outputs; start += window) {
            const i64 count = std::min(window, outputs - start);
            ahead.refill(), store_suffixes(from + start, to + start, count, window, pitch, ahead);
            ahead.refill(), add_prefixes(from + start + window - 1, to + start, count, pitch, ahead);
        }
    }

  private:
    template <class Pick>
    ALWAYS_INLINE static S shuffled(S a, S b, Pick pick) {
        return make_state<R>([&](int p) INLINE_LAMBDA { return shuffle(part_of<R>(a, p), part_of<R>(b, p), pick); });
    }

    // Each lane takes in all the lanes before it, or with a negative STEP all those after it.
    template <int STEP>
    ALWAYS_INLINE static S scanned(S state) {
        if constexpr (STEP >= L || -STEP >= L) return state;
        else {
            const auto neighbour = [](int i) {
                return i - STEP >= 0 && i - STEP < L ? i - STEP : L + (i - STEP + L) % L;
            };
            return scanned<2 * STEP>(R::combine(state, shuffled(state, R::identity(), neighbour)));
        }
    }

    ALWAYS_INLINE static S load_terms(const T* from, i64 count, i64 pitch) {
        if (count >= L) return load_state<R>(Whole{}, from, pitch);
        return only_where<R>(iota<Bits<T>>() < Bits<T>(count), load_state<R>(Partial{count}, from, pitch));
    }

    ALWAYS_INLINE static void store_states(T* to, i64 count, i64 pitch, S state) {
        if (count >= L) store_state<R>(Whole{}, to, pitch, state);
        else store_state<R>(Partial{count}, to, pitch, state);
    }

    // Only the first `count` suffixes of the block are wanted.
    ALWAYS_INLINE static void store_suffixes(const T* block, T* to, i64 count, i64 window, i64 pitch,
                                             Prefetcher::Cursor& ahead) {
        S later = R::identity();
        i64 at = (window - 1) / L * L;
        if (at >= count) {
            for (; at >= count; at -= L) later = R::combine(later, load_terms(block + at, window - at, pitch));
            later = across_lanes<R>(later);
        }
        for (; at >= 0; at -= L) {
            ahead.advance(VECTOR_BYTES * 4 / 3);
            const S own = scanned<-1>(load_terms(block + at, window - at, pitch));
            store_states(to + at, count - at, pitch, R::combine(own, later));
            later = R::combine(later, shuffled(own, own, [](int) { return 0; }));
        }
    }

    // `from` is the last term of the first window, which its suffix has already.
    ALWAYS_INLINE static void add_prefixes(const T* from, T* to, i64 count, i64 pitch, Prefetcher::Cursor& ahead) {
        S earlier = R::identity();
        for (i64 at = 0; at < count; at += L) {
            ahead.advance(VECTOR_BYTES * 4 / 3);
            S own = load_terms(from + at, count - at, pitch);
            if (at == 0) own = only_where<R>(iota<Bits<T>>() > 0, own);
            own = scanned<1>(own);
            store_states(to + at, count - at, pitch,
                         R::combine(R::combine(load_terms(to + at, count - at, pitch), own), earlier));
            earlier = R::combine(earlier, shuffled(own, own, [](int) { return L - 1; }));
        }
    }
};

}  // namespace window
