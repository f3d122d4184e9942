// Reduces a footprint run by run: the planner's steps build a table for each length of run, and then combine one
// shifted table for each run. So the cost follows the footprint's height, and nothing is ever subtracted.
#include "core/caches.hpp"
#include "window/separable/codec.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

constexpr i64 WIDEST = sizeof(i64);  // of sources, results and positions

class Runs : public Kernel {
  public:
    Runs(Tiling tiling, const Problem& problem, std::vector<Step> steps, i64 taps)
        : tiles_(std::move(tiling)),
          problem_(problem),
          codec_(make_codec(problem)),
          passes_(codec_->passes),
          pitch_(tiles_.buffer_bytes(passes_.value_bytes) | CACHE_LINE),
          steps_(std::move(steps)),
          taps_(taps) {
        for (const Step& step : steps_) {
            buffers_ = std::max(buffers_, step.buffer + 1);
            std::vector<i64>& shifts = shifts_.emplace_back();
            for (const Shifted& term : step.terms)
                shifts.push_back(term.buffer * pitch_ + term.shift * passes_.value_bytes);
        }
        codec_->passes.part_pitch = (buffers_ + codec_->needs_counts) * pitch_;
        if (!problem.has_positions) return;
        const std::vector<i64> order = tiles_.tie_order();
        codec_->set_row_positions(order, 0);
        entries_.resize(order.size());
        for (i64 entry = 0; entry < tiles_.size; entry++) entries_[order[entry]] = entry;
    }

    bool run(char* const* data, const Team& team) const override {
        const Arrays arrays(problem_, data);
        const i64 states = passes_.parts * passes_.part_pitch;
        const i64 bytes = Arena::bytes(states, 1) +
                          tiles_.buffer_bytes(WIDEST) * (1 + 2 * problem_.has_positions + problem_.has_second);
        tiles_.each(team, arrays.source, nullptr, bytes, [&](const Tile& tile, Arena& arena) {
            char* const buffers = arena.take<char>(states);
            char* const raw = tiles_.take_buffer<char>(arena, WIDEST);
            const char* const counts = codec_->needs_counts && tile.has_gaps() ? count_taps(tile, buffers) : nullptr;
            char* const second = problem_.has_second ? tiles_.take_buffer<char>(arena, WIDEST) : raw;
            load(tile, arrays, raw, second, buffers);
            if (codec_->writes_as_is && tiles_.has_dense_rows(tiles_.row_dim))
                return reduce(tile, buffers, arrays.values, true);
            char* const reduced = buffers + steps_.back().buffer * pitch_;
            reduce(tile, buffers, reduced, false);
            finish(tile, reduced, counts, arrays, raw, arena);
        });
        return true;
    }

  private:
    void load(const Tile& tile, const Arrays& arrays, char* raw, char* second, char* buffers) const {
        if (codec_->reads_as_is) return tile.load(arrays.source, buffers, passes_.identity);
        constexpr u64 ZERO = 0;
        tile.load(arrays.source, raw, &ZERO);
        if (problem_.has_second) tile.load(displaced(arrays.source, arrays.second), second, &ZERO);
        codec_->encode(raw, second - raw, 1, buffers, tiles_.size, 0);
        for (i64 part = 0; tile.has_gaps() && part < passes_.parts; part++)
            tile.fill_gaps(buffers + part * passes_.part_pitch, passes_.identity + part * VECTOR_BYTES,
                           passes_.value_bytes);
    }

    // A mean's counts are the same sums, of ones.
    const char* count_taps(const Tile& tile, char* buffers) const {
        codec_->scale(nullptr, 1, buffers, tiles_.size);
        tile.fill_gaps(buffers, passes_.identity, passes_.value_bytes);
        reduce(tile, buffers, buffers + buffers_ * pitch_, false);
        return buffers + buffers_ * pitch_;
    }

    void reduce(const Tile& tile, char* buffers, char* to, bool is_result) const {
        const i64 item = passes_.value_bytes;
        const auto combine = [&](size_t step, const Rows& rows) {
            passes_.combine(rows, shifts_[step].data(), int(shifts_[step].size()), passes_.part_pitch, tile.prefetcher);
        };
        const size_t last = steps_.size() - 1;
        for (size_t step = 0; step < last; step++)
            combine(step, {buffers, buffers + steps_[step].buffer * pitch_, steps_[step].length * item, 0, 0, 1, 0, 0});
        const int lines = tiles_.row_dim - 1;
        const i64 width = tile.span_after(lines, tile.outputs) * item, pitch = tiles_.pitches[lines] * item;
        const i64 result_pitch = is_result ? tiles_.tiling.dims[lines].result_stride * item : pitch;
        tile.each_step(lines, tile.outputs, nullptr, [&](i64 entry, i64 result, i64) {
            char* const first = to + (is_result ? result : entry) * item;
            combine(last, {buffers + entry * item, first, width, 0, 0, tile.outputs[lines], pitch, result_pitch});
        });
    }

    void finish(const Tile& tile, const char* reduced, const char* counts, const Arrays& arrays, char* raw,
                Arena& arena) const {
        const i64 item = passes_.value_bytes, result_item = size_of(problem_.dtype);
        i64* const winners = problem_.has_positions ? tiles_.take_buffer<i64>(arena) : nullptr;
        i64* const positions = problem_.has_positions ? tiles_.take_buffer<i64>(arena) : nullptr;
        if (positions) tile.find_positions(positions);
        const i64 width = tile.span_after(tiles_.row_dim - 1, tile.outputs);
        tile.each_step(tiles_.row_dim, tile.outputs, nullptr, [&](i64 entry, i64, i64) {
            codec_->decode(reduced + entry * item, double(taps_), counts ? counts + entry * item : nullptr,
                           arrays.values ? raw + entry * result_item : nullptr, winners ? winners + entry : nullptr,
                           width);
            for (i64 at = entry; winners && at < entry + width; at++)
                winners[at] = winners[at] < 0 ? -1 : positions[entries_[winners[at]]];
        });
        if (arrays.values) tile.store(raw, result_item, nullptr, arrays.values, result_item);
        if (winners) tile.store(winners, sizeof(i64), nullptr, reinterpret_cast<char*>(arrays.positions), sizeof(i64));
    }

    const Tiles tiles_;
    const Problem problem_;
    const std::unique_ptr<Codec> codec_;
    const Passes& passes_;
    const i64 pitch_;
    const std::vector<Step> steps_;
    const i64 taps_;
    std::vector<std::vector<i64>> shifts_;
    std::vector<i64> entries_;  // by their number in the order of ties
    i64 buffers_ = 1;
};

}  // namespace

Kernel* make_runs(Tiling tiling, const Problem& problem, std::vector<Step> steps, i64 taps) {
    return new Runs(std::move(tiling), problem, std::move(steps), taps);
}

}  // namespace window
