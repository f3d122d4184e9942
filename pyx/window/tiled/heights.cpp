// The maximum or minimum over a footprint that adds a height to each term. Neighbouring windows then share no partial
// result, so a few vectors of outputs take every tap in turn.
#include "window/tiled/kernels.hpp"
#include "window/tiled/saturation.hpp"

namespace window {
namespace {

template <class T>
class RaisedExtremes : public Kernel {
    using V = Vec<T>;
    static constexpr int L = LANES<T>;
    static constexpr int VECTORS = 4;  // which hide a combine's latency, and fit in a buffer's slack

  public:
    RaisedExtremes(Tiling tiling, Relief relief)
        : tiles_(std::move(tiling)), relief_(std::move(relief)), heights_(relief_.taps.size()) {
        with_reducer<T>(relief_.reducer, [&]<class R>(R) {
            if constexpr (IS_AMONG<R, Extreme<T, true, R::SKIPS_NAN>, Extreme<T, false, R::SKIPS_NAN>>) {
                find_values_ = &RaisedExtremes::find_values<R>;
                find_winners_ = &RaisedExtremes::find_winners<R>;
                start_ = R::template identity<T>();
                return true;
            } else return false;
        });
        relief_.heights.copy(reinterpret_cast<char*>(heights_.data()), heights_.size() * sizeof(T));
        relief_.init.copy(reinterpret_cast<char*>(&start_), sizeof(T));
    }

    bool run(char* const* arrays, const Team& team) const override {
        const char* const source = *arrays++;
        char* const values = relief_.has_values ? *arrays++ : nullptr;
        char* const positions = relief_.has_positions ? *arrays : nullptr;
        const i64 bytes = 3 * tiles_.buffer_bytes(sizeof(T)) + (positions ? tiles_.buffer_bytes(sizeof(i64)) : 0);
        tiles_.each(team, source, values, bytes, [&](const Tile& tile, Arena& arena) {
            T* const terms = tiles_.take_buffer<T>(arena);
            T* const results = tiles_.take_buffer<T>(arena);
            T* const marks = tiles_.take_buffer<T>(arena);
            const T gap = 0;
            tile.load(source, terms, &gap);
            if (positions || tile.has_gaps()) (this->*find_winners_)(tile, terms, results, marks);
            else (this->*find_values_)(tile, terms, results);
            if (positions) store_positions(tile, marks, tiles_.take_buffer<i64>(arena), positions);
            if constexpr (std::is_same_v<T, i64>) saturate_to(tiles_.tiling.dtype, results, tiles_.size);
            if (values) tile.store(results, values);
        });
        return true;
    }

  private:
    // Calls body(entry) for every `step`th output of each row, in ascending order.
    template <class Body>
    ALWAYS_INLINE void each_entry(const Tile& tile, i64 step, Body body) const {
        const i64 width = tile.span_after(tiles_.row_dim - 1, tile.outputs);
        tile.each_step(tiles_.row_dim, tile.outputs, nullptr, [&](i64 row, i64, i64) INLINE_LAMBDA {
            for (i64 entry = row; entry < row + width; entry += step) body(entry);
        });
    }

    template <class R>
    void find_values(const Tile& tile, const T* terms, T* results) const {
        each_entry(tile, VECTORS * L, [&](i64 entry) INLINE_LAMBDA {
            V best[VECTORS];
            std::fill_n(best, VECTORS, splat(start_));
            for (size_t tap = 0; tap < heights_.size(); tap++) {
                const T* const from = terms + entry + relief_.taps[tap];
                const V height = splat(heights_[tap]);
                unrolled<VECTORS>([&](int v)
                                      INLINE_LAMBDA { best[v] = R::combine(best[v], load(from + v * L) + height); });
            }
            unrolled<VECTORS>([&](int v) INLINE_LAMBDA { store(results + entry + v * L, best[v]); });
        });
    }

    // `marks` first tells terms from gaps. No window reads an entry before its own, so each output's mark can then
    // give way to the number of its winning tap.
    template <class R>
    void find_winners(const Tile& tile, const T* terms, T* results, T* marks) const {
        using Winning = WithPosition<R>;
        const T gap = 0;
        fill(marks, tiles_.size, T(1));
        if (tile.has_gaps()) tile.fill_gaps(marks, &gap, sizeof(T));
        const auto start = relief_.init.empty() ? Winning::identity() : Winning::lift(splat(start_));
        const i64 width = tile.span_after(tiles_.row_dim - 1, tile.outputs);
        tile.each_step(tiles_.row_dim, tile.outputs, nullptr, [&](i64 row, i64, i64) {
            each_vector<T>(width, [&](i64 column, auto access) {
                const i64 entry = row + column;
                auto best = start;
                for (size_t tap = 0; tap < heights_.size(); tap++) {
                    const i64 at = entry + relief_.taps[tap];
                    const auto term = Winning::lift(load(terms + at) + heights_[tap], i64(tap));
                    best = Winning::combine(best, only_where<Winning>(load(marks + at) != 0, term));
                }
                access.put(results + entry, best.part[0]);
                access.put(marks + entry, best.part[1]);
            });
        });
    }

    void store_positions(const Tile& tile, const T* winners, i64* sources, char* positions) const {
        tile.find_positions(sources);
        each_entry(tile, 1, [&](i64 entry) INLINE_LAMBDA {
            const i64 tap = std::bit_cast<Bits<T>>(winners[entry]);
            sources[entry] = tap < 0 ? -1 : sources[entry + relief_.taps[tap]];
        });
        tile.store(sources, sizeof(i64), nullptr, positions, sizeof(i64));
    }

    const Tiles tiles_;
    const Relief relief_;
    std::vector<T> heights_;
    T start_;
    void (RaisedExtremes::*find_values_)(const Tile&, const T*, T*) const;
    void (RaisedExtremes::*find_winners_)(const Tile&, const T*, T*, T*) const;
};

}  // namespace

Kernel* make_raised_extremes(Tiling tiling, Relief relief) {
    const auto make = [&]<class T>(T) -> Kernel* {
        return new RaisedExtremes<T>(std::move(tiling), std::move(relief));
    };
    switch (tiling.working) {
        case DType::i64: return relief.is_unsigned ? make(u64{}) : make(i64{});
        case DType::f32: return make(float{});
        case DType::f64: return make(double{});
        default: throw std::invalid_argument("heights are not added in that dtype");
    }
}

}  // namespace window
