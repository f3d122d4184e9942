// A correlation of pixels whose channels fill vectors. Each tap is then a plain load from the source, so no tile is
// copied, and a window at an edge simply has fewer taps.
#include "core/caches.hpp"
#include "core/range.hpp"
#include "window/kernels.hpp"
#include "window/lanes.hpp"

namespace window {
namespace {

// The taps of one output along one axis that fall on inputs.
struct Taps {
    i64 first, count, input;

    Taps(const Axis& axis, i64 output) {
        const Span span = axis.span(output);
        const i64 skipped = span.count ? span.first - (output * axis.stride - axis.low) : 0;
        first = skipped ? skipped / axis.dilation : 0;
        count = span.count;
        input = span.first;
    }
};

template <class T>
class Depthwise final : public Kernel, Pixels {
    using V = Vec<T>;
    static constexpr int L = LANES<T>, PIXELS = 4, VECTORS = 2;  // as many sums as keep the multipliers busy

  public:
    explicit Depthwise(const Pixels& pixels) : Pixels(pixels) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Buffer<T> weights(team, lines.axis.window * columns.axis.window * tap_pitch_);
        T* next = weights;
        for (i64 down = 0; down < lines.axis.window; down++)
            for (i64 across = 0; across < columns.axis.window; across++, next += tap_pitch_) {
                const i64 tap = down * lines.weight_stride + across * columns.weight_stride;
                read_as(weights_dtype, arrays[1] + tap * size_of(weights_dtype), channel_weight_stride, next, channels);
            }
        const i64 width = columns.axis.outputs, height = lines.axis.outputs;
        team.run(tasks, 0, [&](i64 task, char*) {
            const Range own = piece_of(images.axis.outputs * height * width, tasks, task);
            for (i64 row = own.first / width; row * width < own.end(); row++) {
                const i64 image = row / height, line = row % height;
                const Taps down(lines.axis, line);
                const Window start{
                    reinterpret_cast<const T*>(arrays[0]) + image * images.source_stride +
                        down.input * lines.source_stride,
                    weights + down.first * columns.axis.window * tap_pitch_,
                    reinterpret_cast<T*>(arrays[2]) + image * images.result_stride + line * lines.result_stride,
                    down.count, 0};
                run_row(start, {std::max<i64>(own.first - row * width, 0), std::min(own.end() - row * width, width)});
            }
        });
        return true;
    }

  private:
    // The first tap of an output, and how many it has.
    struct Window {
        const T *source, *weights;
        T* result;
        i64 down, across;
    };

    Window at(const Window& row, i64 column) const {
        const Taps taps(columns.axis, column);
        return {row.source + taps.input * columns.source_stride, row.weights + taps.first * tap_pitch_,
                row.result + column * columns.result_stride, row.down, taps.count};
    }

    void run_row(const Window& row, Interval outputs) const {
        Interval inner{std::max(outputs.begin, interior_.begin), std::min(outputs.end, interior_.end)};
        if (inner.size() < PIXELS) inner = {outputs.end, outputs.end};
        const auto run_singly = [&](i64 begin, i64 end) {
            for (i64 column = begin; column < end; column++) run_pixels<1, 2 * VECTORS, false>(at(row, column), 1);
        };
        run_singly(outputs.begin, inner.begin);
        if (inner.size() && columns.axis.stride == columns.axis.dilation)
            run_pixels<PIXELS, VECTORS, true>(at(row, inner.begin), inner.size());
        else if (inner.size()) run_pixels<PIXELS, VECTORS, false>(at(row, inner.begin), inner.size());
        run_singly(inner.end, outputs.end);
    }

    // Pixels with the same taps, P at a time. The last of those blocks may overlap the one before.
    template <int P, int N, bool SHARES>
    [[gnu::noinline]] void run_pixels(const Window& first, i64 count) const {
        for (i64 done = 0; done < count; done += P) {
            Window window = first;
            window.source += std::min(done, count - P) * advance_;
            window.result += std::min(done, count - P) * columns.result_stride;
            i64 c = 0;
            for (; c + N * L <= channels; c += N * L) sum<P, N, SHARES>(window, c, Whole{});
            each_vector<T>(channels - c,
                           [&](i64 i, auto access) INLINE_LAMBDA { sum<P, 1, SHARES>(window, c + i, access); });
        }
    }

    // N vectors of channels, for P neighbouring pixels. With SHARES, each pixel's next tap is its neighbour's last.
    template <int P, int N, bool SHARES>
    ALWAYS_INLINE void sum(const Window& window, i64 channel, auto access) const {
        const i64 advance = advance_, result_stride = columns.result_stride;
        if (prefetches) fetch_next_line<P, N>(window, channel);
        V sums[P][N] = {}, terms[P][N];
        for (i64 down = 0; down < window.down; down++) {
            const T* from = window.source + down * line_step_ + channel;
            const T* weight = window.weights + down * columns.axis.window * tap_pitch_ + channel;
            if constexpr (SHARES) UNROLLED
                for (int p = 1; p < P; p++) UNROLLED
                    for (int v = 0; v < N; v++) terms[p][v] = access.get(from + (p - 1) * advance + v * L);
            for (i64 across = 0; across < window.across; across++, from += column_step_, weight += tap_pitch_) UNROLLED
                for (int v = 0; v < N; v++) {
                    const V factor = access.get(weight + v * L);
                    UNROLLED for (int p = 0; p < P; p++) {
                        terms[p][v] =
                            SHARES && p + 1 < P ? terms[(p + 1) % P][v] : access.get(from + p * advance + v * L);
                        sums[p][v] = multiply_add(terms[p][v], factor, sums[p][v]);
                    }
                }
        }
        UNROLLED for (int p = 0; p < P; p++) UNROLLED
            for (int v = 0; v < N; v++) access.put(window.result + p * result_stride + channel + v * L, sums[p][v]);
    }

    // What the same pixels of the next line write, and what they are the first to read.
    template <int P, int N>
    ALWAYS_INLINE void fetch_next_line(const Window& window, i64 channel) const {
        const T* const last_tap = window.source + (window.down - 1) * line_step_ + (window.across - 1) * column_step_;
        for (i64 down = 1; down <= new_lines_; down++)
            for (i64 pixel = 0; pixel < P * new_columns_; pixel++)
                unrolled<N>([&](int v) INLINE_LAMBDA {
                    prefetch<Cache::second>(
                        last_tap, down * lines.source_stride + pixel * columns.source_stride + channel + v * L);
                });
        UNROLLED for (int p = 0; p < P; p++) UNROLLED
            for (int v = 0; v < N; v++)
                prefetch<Cache::second>(window.result,
                                        lines.result_stride + p * columns.result_stride + channel + v * L);
    }

    const i64 new_lines_ = std::min(lines.axis.stride, lines.axis.window),
              new_columns_ = std::min(columns.axis.stride, columns.axis.window);
    const Interval interior_ = columns.axis.interior();
    const i64 tap_pitch_ = round_up(channels, L), advance_ = columns.axis.stride * columns.source_stride;
    const i64 line_step_ = lines.axis.step() * lines.source_stride;
    const i64 column_step_ = columns.axis.step() * columns.source_stride;
};

}  // namespace

Kernel* make_depthwise(const Pixels& pixels) {
    return pixels.dtype == DType::f32 ? static_cast<Kernel*>(new Depthwise<float>(pixels))
                                      : new Depthwise<double>(pixels);
}

}  // namespace window
