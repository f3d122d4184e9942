// The separable kernel, for every geometry, dtype and reducer. Each tile of outputs is encoded if need be,
// reduced along one dim after another between two buffers that stay in cache, and decoded if need be.
// Tiles are cut by shape alone, since the cuts affect rounding.
#include "core/range.hpp"
#include "window/kernels.hpp"
#include "window/separable/codec.hpp"
#include "window/separable/reduction.hpp"

namespace window {
namespace {

constexpr i64 PATTERN_VALUES = 1024;          // of positions or divisors: enough for long loops over them
constexpr i64 SPARE_BYTES = 3 * CACHE_LINE;   // after a buffer, since codecs touch whole vectors
constexpr double MOST_BUFFER_BYTES = 0x1p58;  // so that the sum of all buffers cannot overflow

// What to divide a mean's sums by: one number, or a table that repeats with this period.
struct Divisors {
    double all;
    const char* each;
    i64 period;
};

class Separable : public Splittable {
  public:
    Separable(const Problem& problem, const std::vector<Stage>& stages, const std::vector<int>& order, bool copies)
        : Splittable(problem),
          rank_(int(problem.dims.size())),
          order_(order),
          codec_(make_codec(problem)),
          value_bytes_(codec_->passes.value_bytes) {
        std::vector<Reduction> reversed;
        for (int d = rank_ - 1; d >= 0; d--) {
            i64 inner = 1;  // a later dim has its outputs if its pass comes first, and otherwise its inputs
            const auto turn = std::find(order.begin(), order.end(), d);
            for (int later = d + 1; later < rank_; later++) {
                const Reduction& other = reversed[rank_ - 1 - later];
                inner *= std::find(order.begin(), turn, later) != turn ? other.most_outputs : other.most_inputs;
            }
            reversed.emplace_back(problem.dims[d], stages[d], codec_->passes, inner, codec_->needs_counts);
        }
        for (int d = rank_ - 1; d >= 0; d--) {
            const Reduction& added = reductions_.emplace_back(std::move(reversed[d]));
            most_parts *= i64(added.cuts.size());
            pass_bytes_ = std::max(pass_bytes_, added.scratch_bytes);
            for (const Cut& cut : added.cuts) has_pieces_ |= cut.pieces.size() > 1;
        }
        encodes_ = copies || order.empty() || !codec_->reads_as_is;
        decodes_ = has_pieces_ || order.empty() || !codec_->writes_as_is;
        measure_buffers();
        choose_rows();
        // An odd number of cache lines keeps the parts of a state out of each other's sets.
        codec_->passes.part_pitch = (2 * buffer_bytes_ + 2 * stash_bytes_ + pass_bytes_) | CACHE_LINE;
        scratch_bytes = codec_->passes.parts * codec_->passes.part_pitch;
    }

    void run_part(const Arrays& arrays, i64 part, i64 parts, char* scratch) const override {
        for (i64 tile = cut(most_parts, parts, part), end = cut(most_parts, parts, part + 1); tile < end; tile++) {
            Tile current(*this, arrays, tile, scratch);
            // A thread mostly goes on to the next task, so this holds for a task's last tile too.
            if (tile + 1 < most_parts) current.prefetch_for(Tile(*this, arrays, tile + 1, scratch));
            current.run();
        }
    }

  private:
    void measure_buffers() {
        std::vector<i64> extents;
        for (const Reduction& reduction : reductions_) extents.push_back(reduction.most_inputs);
        // Only the dim of the pass that reads a buffer has margins in it.
        const auto bytes_before = [&](size_t pass) {
            double size = double(value_bytes_);
            for (int d = 0; d < rank_; d++)
                size *= double(extents[d] + (pass < order_.size() && d == order_[pass]) * reductions_[d].most_margins);
            if (size > MOST_BUFFER_BYTES) throw std::bad_alloc();
            return round_up(i64(size), CACHE_LINE) + SPARE_BYTES;
        };
        if (encodes_ || reductions_[order_[0]].most_margins) buffer_bytes_ = bytes_before(0);
        for (size_t pass = 0; pass < order_.size(); pass++) {
            extents[order_[pass]] = reductions_[order_[pass]].most_outputs;
            if (pass + 1 < order_.size() || decodes_) buffer_bytes_ = std::max(buffer_bytes_, bytes_before(pass + 1));
        }
        if (has_pieces_ || codec_->needs_counts) stash_bytes_ = bytes_before(order_.size());
    }

    // The encoder takes the last dims as one row, as far as they are evenly spaced in the source and never cut.
    void choose_rows() {
        const std::vector<Dim>& dims = problem.dims;
        std::vector<i64> pattern{0};
        const auto repeat = [&](i64 times, i64 advance) {
            const size_t period = pattern.size();
            for (size_t i = period; i < times * period; i++) pattern.push_back(pattern[i - period] + advance);
        };
        for (row_dim_ = rank_ - 1; row_dim_ > 0; row_dim_--) {
            const Dim& dim = dims[row_dim_];
            const Reduction& reduction = reductions_[row_dim_];
            const bool whole = !reduction.most_margins && reduction.cuts.size() == 1 &&
                               reduction.most_inputs == dim.axis.size && dim.axis.size > 0;
            if (!whole || dim.axis.size > PATTERN_VALUES / i64(pattern.size()) ||
                dims[row_dim_ - 1].source_stride != dim.axis.size * dim.source_stride)
                break;
            repeat(dim.axis.size, dim.position_stride);
        }
        if (!problem.has_positions) return;
        const i64 times =
            std::max<i64>(std::min(PATTERN_VALUES / i64(pattern.size()), reductions_[row_dim_].most_inputs), 1);
        repeat(times, dims[row_dim_].position_stride);
        codec_->set_row_positions(pattern, times * dims[row_dim_].position_stride);
    }

    class Tile {
      public:
        Tile(const Separable& kernel, const Arrays& arrays, i64 number, char* scratch)
            : kernel_(kernel),
              dims_(kernel.problem.dims),
              codec_(*kernel.codec_),
              rank_(kernel.rank_),
              arrays_(arrays),
              buffers_{scratch, scratch + kernel.buffer_bytes_},
              totals_(scratch + 2 * kernel.buffer_bytes_),
              divisors_(totals_ + kernel.stash_bytes_),
              pass_scratch_(divisors_ + kernel.stash_bytes_) {
            const auto take = [&](int d) {
                const std::vector<Cut>& cuts = kernel.reductions_[d].cuts;
                cuts_[d] = &cuts[cuts.size() > 1 ? number % cuts.size() : 0];
                if (cuts.size() > 1) number /= cuts.size();
                result_ += cuts_[d]->outputs.begin * dims_[d].result_stride;
                size_ *= cuts_[d]->outputs.size();
            };
            // Tiles that follow each other share the inputs where their first pass overlaps.
            const int fastest = kernel.order_.empty() ? 0 : kernel.order_[0];
            take(fastest);
            for (int d = rank_ - 1; d >= 0; d--)
                if (d != fastest) take(d);
        }

        // While this tile is reduced, fetch its place in the result, then the inputs that only the next one has.
        void prefetch_for(const Tile& next) {
            Nest results, inputs;
            const i64 source_bytes = size_of(kernel_.problem.source);
            const char* source = arrays_.source;
            for (int d = 0; d < rank_; d++) {
                const Interval mine = cuts_[d]->pieces[0].inputs;
                Interval fresh = next.cuts_[d]->pieces[0].inputs;
                if (fresh.begin >= mine.begin && fresh.end > mine.end) fresh.begin = std::max(fresh.begin, mine.end);
                source += fresh.begin * dims_[d].source_stride * source_bytes;
                inputs.add({fresh.size(), dims_[d].source_stride, 0});
                results.add({cuts_[d]->outputs.size(), dims_[d].result_stride, 0});
            }
            const auto shape_of = [](Nest& nest) {
                const i64 count = nest.pop_run(1, 0);
                const Loop rows = nest.pop();
                return [=](const void* start, i64 bytes) {
                    return Region{static_cast<const char*>(start), count * bytes, rows.count, rows.from * bytes};
                };
            };
            const auto result_region = shape_of(results);
            const i64 result_bytes = size_of(kernel_.problem.dtype);
            if (arrays_.values) prefetcher_.add(result_region(arrays_.values + result_ * result_bytes, result_bytes));
            if (arrays_.positions) prefetcher_.add(result_region(arrays_.positions + result_, sizeof(i64)));
            prefetcher_.add(shape_of(inputs)(source, source_bytes));
        }

        void run() {
            const Divisors divisors = codec_.needs_counts ? count_taps() : Divisors{1, nullptr, size_};
            const char* reduced = reduce();
            if (kernel_.decodes_) decode(reduced, divisors);
        }

      private:
        i64 bytes() const { return size_ * kernel_.value_bytes_; }

        // The product of each dim's counts. The table spans only as many of the last dims as it must.
        Divisors count_taps() const {
            int first_varying = 0;
            i64 all = 1, period = 1;
            while (first_varying < rank_ && cuts_[first_varying]->divisor >= 0) first_varying++;
            if (first_varying == rank_) {
                const auto times = [](double product, const Cut* cut) { return product * double(cut->divisor); };
                return {std::accumulate(cuts_, cuts_ + rank_, 1.0, times), nullptr, size_};
            }
            int first_spanned = rank_;
            for (; first_spanned > first_varying || (first_spanned && period < PATTERN_VALUES); first_spanned--)
                period *= cuts_[first_spanned - 1]->outputs.size();
            for (int d = 0; d < first_spanned; d++) all *= cuts_[d]->divisor;
            i64 block = 1;
            for (int d = rank_ - 1; d >= first_spanned; d--) {
                const Cut& cut = *cuts_[d];
                const Axis& counted = dims_[d].counted;
                const Interval full = counted.base_dilation == 1 ? counted.interior() : Interval{0, 0};
                const bool is_last = d == rank_ - 1;
                i64 end = cut.outputs.end;
                while (end > cut.outputs.begin) {  // backwards, as the first block is the model
                    const i64 o =
                        is_last && end <= full.end ? std::clamp(full.begin, cut.outputs.begin, end - 1) : end - 1;
                    char* const to = divisors_ + (o - cut.outputs.begin) * block * kernel_.value_bytes_;
                    codec_.scale(is_last ? nullptr : divisors_, counted.span(o).count * (is_last ? all : 1), to,
                                 (end - o) * block);
                    end = o;
                }
                block *= cut.outputs.size();
            }
            return {0, divisors_, period};
        }

        // Returns the dense box of reduced values, unless they went straight to the result.
        const char* reduce() {
            size_t piece[MOST_DIMS];
            std::fill_n(piece, rank_, 0);
            for (bool first = true;; first = false) {
                for (int d = 0; d < rank_; d++) pieces_[d] = &cuts_[d]->pieces[piece[d]];
                const char* const reduced = reduce_piece();
                if (!kernel_.has_pieces_) return reduced;
                const i64 shifts[] = {0, distance(reduced, totals_)};
                codec_.passes.combine({reduced, totals_, bytes(), 0, 0, 1, 0, 0}, shifts, first ? 1 : 2,
                                      codec_.passes.part_pitch, prefetcher_);
                int d = rank_ - 1;
                for (; d >= 0 && piece[d] + 1 == cuts_[d]->pieces.size(); d--) piece[d] = 0;
                if (d < 0) return totals_;
                piece[d]++;
            }
        }

        const char* reduce_piece() {
            Box boxes[2], *from = boxes, *to = boxes + 1;
            const i64 source_bytes = size_of(kernel_.problem.source);
            from->data = const_cast<char*>(arrays_.source);
            for (int d = 0; d < rank_; d++) {
                from->extents[d] = pieces_[d]->inputs.size();
                to->extents[d] = from->extents[d];
                from->strides[d] = dims_[d].source_stride * source_bytes;
                from->data += pieces_[d]->inputs.begin * from->strides[d];
            }
            const std::vector<int>& order = kernel_.order_;
            const auto margins = [&](size_t pass) {
                return pass < order.size() ? kernel_.reductions_[order[pass]].margins(*pieces_[order[pass]]->program)
                                           : Margins{};
            };
            const auto place_for = [&](size_t pass) {
                to->place(buffers_[pass % 2], rank_, kernel_.value_bytes_, pass < order.size() ? order[pass] : 0,
                          margins(pass));
            };
            if (kernel_.encodes_ || margins(0).before || margins(0).after) {
                place_for(0);
                encode(*from, *to);
                std::swap(from, to);
            }
            for (size_t pass = 0; pass < order.size(); pass++) {
                const int d = order[pass];
                std::copy_n(from->extents, rank_, to->extents);
                to->extents[d] = cuts_[d]->outputs.size();
                place_for(pass + 1);
                if (d == order.back() && !kernel_.decodes_) {
                    to->data = arrays_.values + result_ * kernel_.value_bytes_;
                    for (int e = 0; e < rank_; e++) to->strides[e] = dims_[e].result_stride * kernel_.value_bytes_;
                }
                kernel_.reductions_[d].run(*pieces_[d]->program, d, rank_, *from, *to, pass_scratch_, prefetcher_);
                std::swap(from, to);
            }
            return from->data;
        }

        void encode(const Box& from, const Box& to) const {
            Nest nest;
            i64 origin = 0, count = 1;
            for (int d = 0; d < rank_; d++) {
                origin += pieces_[d]->inputs.begin * dims_[d].position_stride;
                if (d < kernel_.row_dim_)
                    nest.add({from.extents[d], from.strides[d], to.strides[d], dims_[d].position_stride});
                else count *= from.extents[d];
            }
            const i64 stride = dims_.back().source_stride;
            nest.each([&](i64 source, i64 encoded, i64 position) {
                codec_.encode(from.data + source, arrays_.second, stride, to.data + encoded, count, origin + position);
            });
        }

        void decode(const char* reduced, Divisors divisors) const {
            Nest nest;
            for (i64 d = 0, inner = size_; d < rank_; d++) {
                const i64 extent = cuts_[d]->outputs.size();
                inner /= extent;
                nest.add({extent, inner, dims_[d].result_stride});
            }
            const i64 count = nest.pop_run(1, 1), result_bytes = size_of(kernel_.problem.dtype);
            nest.each([&](i64 from, i64 to, i64) {
                for (i64 done = 0, length; done < count; done += length) {
                    const i64 phase = divisors.each ? (from + done) % divisors.period : 0, result = result_ + to + done;
                    length = std::min(count - done, divisors.period - phase);
                    codec_.decode(reduced + (from + done) * kernel_.value_bytes_, divisors.all,
                                  divisors.each ? divisors.each + phase * kernel_.value_bytes_ : nullptr,
                                  arrays_.values ? arrays_.values + result * result_bytes : nullptr,
                                  arrays_.positions ? arrays_.positions + result : nullptr, length);
                }
            });
        }

        const Separable& kernel_;
        const std::vector<Dim>& dims_;
        const Codec& codec_;
        const int rank_;
        const Arrays& arrays_;
        char *const buffers_[2], *const totals_, *const divisors_, *const pass_scratch_;
        const Cut* cuts_[MOST_DIMS];
        const Piece* pieces_[MOST_DIMS];
        Prefetcher prefetcher_;
        i64 result_ = 0, size_ = 1;
    };

    const int rank_;
    const std::vector<int> order_;
    const std::unique_ptr<Codec> codec_;
    const i64 value_bytes_;
    std::vector<Reduction> reductions_;
    bool encodes_, decodes_, has_pieces_ = false;
    int row_dim_;
    i64 buffer_bytes_ = 0, stash_bytes_ = 0, pass_bytes_ = 0;
};

}  // namespace

Splittable* make_separable(const Problem& problem, const std::vector<Stage>& stages, const std::vector<int>& order,
                           bool copies) {
    return new Separable(problem, stages, order, copies);
}

}  // namespace window
