// Takes the loops of `loops.hpp` through an array.
#include "core/converter.hpp"
#include "window/bands/loops.hpp"
#include "window/bands/margins.hpp"

namespace window {
namespace {

constexpr i64 PARTS_OF_THREAD = 8;               // more would end no closer together, and each has a start to make
constexpr i64 SPARE_VECTORS = 4 * ACROSS_LINES;  // after a buffer: a step rounds its length up to whole blocks

// Where the taps of these outputs lie.
Range places_of(const Extent& extent, Range outputs) {
    return {outputs.first - extent.low, outputs.count + extent.window - 1};
}

Range inputs_of(const Extent& extent, Range outputs) {
    const Range places = places_of(extent, outputs);
    const i64 first = std::max<i64>(places.first, 0);
    return {first, std::min(places.end(), extent.size) - first};
}

// Some columns of a band, in values.
struct Strip {
    Range outputs, inputs;
    i64 margin;  // before the inputs
    LineMargins margins;
};

// The lines that a pass down reads: those of the source or of a slab, from number `first` on.
struct Lines {
    const char* start;
    i64 first, pitch;
};

class Bands : public Kernel {
  public:
    explicit Bands(Banding banding) : plan_(std::move(banding)) {
        if (squares_) margin_lanes_ = margin_lanes(plan_.columns.size, plan_.pixel, plan_.padding);
        for (i64 number = 0; !squares_ && number < plan_.columns.cuts; number++) add_strip(number);
        for (const Step& step : plan_.steps) {
            buffers_ = std::max(buffers_, step.buffer + 1);
            std::vector<i64>& shifts = shifts_.emplace_back();
            for (const Shifted& term : step.terms) shifts.push_back(term.buffer * buffer_bytes_ + term.shift * item_);
        }
        for (const Batch& batch : plan_.batches) sequences_ *= batch.size;
        for (const Factors& factors : plan_.weights) weight_count_ += std::ssize(factors.offsets);
        converter(plan_.source, plan_.working)(plan_.constant.data(), 0, constants_, 1, LineMargins::PATCH / item_);
    }

    bool run(char* const* arrays, const Team& team) const override {
        const Buffer<char> weights(team, weight_count_ * item_);
        Call call{arrays[0], arrays[plan_.operands], {}};
        if (!read_weights(arrays, weights, call)) return false;
        const i64 count = sequences_ * turns_;
        const i64 parts = team.threads == 1 ? 1 : std::min({plan_.tasks, count, PARTS_OF_THREAD * team.threads});
        team.run(parts, Worker::bytes(*this), [&](i64 part, char* scratch) {
            Worker(*this, call, Arena(scratch)).run(piece_of(count, parts, part));
        });
        return true;
    }

  private:
    struct Call {
        const char* source;
        char* result;
        const void* weights[3];  // for the planes, the lines and the last step
    };

    void add_strip(i64 number) {
        const Extent& columns = plan_.columns;
        const Range outputs = piece_of(columns.outputs, columns.cuts, number);
        const Range inputs = inputs_of(columns, outputs), places = places_of(columns, outputs);
        const auto in_values = [&](Range pixels) {
            return Range{pixels.first * plan_.pixel, pixels.count * plan_.pixel};
        };
        strips_.push_back({in_values(outputs), in_values(inputs), (inputs.first - places.first) * plan_.pixel,
                           LineMargins(inputs, places, columns.size, plan_.pixel * item_, plan_.padding)});
    }

    bool read_weights(char* const* arrays, char* to, Call& call) const {
        const auto read = [&]<class T>(T* weights) {
            bool are_finite = true;
            for (int pass = 0; const Factors& factors : plan_.weights) {
                const Convert convert = converter(factors.dtype, plan_.working);
                const i64 item = size_of(factors.dtype);
                call.weights[pass] = weights;
                pass++;
                for (i64 offset : factors.offsets) {
                    convert(arrays[factors.operand] + offset * item, 1, weights, 1, 1);
                    are_finite &= std::isfinite(*weights);
                    weights++;
                }
            }
            return are_finite || copies_border_;
        };
        return item_ == sizeof(float) ? read(reinterpret_cast<float*>(to)) : read(reinterpret_cast<double*>(to));
    }

    // One task's scratch, and its way through the bands.
    class Worker {
      public:
        static i64 bytes(const Bands& k) {
            return Arena::bytes(k.buffers_ * k.buffer_bytes_, 1) + Arena::bytes(k.row_count_) +
                   Arena::bytes(k.line_carry_bytes_, 1) + Arena::bytes(k.slab_bytes(), 1) +
                   Arena::bytes(k.plane_carry_bytes(), 1) + Arena::bytes(k.gap_values(), k.source_item_) +
                   Arena::bytes(k.row_values_ + k.lanes_, k.item_) + Arena::bytes(k.finished_bytes(), 1);
        }

        Worker(const Bands& k, const Call& call, Arena arena)
            : k(k),
              plan_(k.plan_),
              call_(call),
              buffers_(arena.take<char>(k.buffers_ * k.buffer_bytes_)),
              rows_(arena.take<const char*>(k.row_count_)),
              line_carry_(arena.take<char>(k.line_carry_bytes_)),
              slabs_(arena.take<char>(k.slab_bytes())),
              plane_carry_(arena.take<char>(k.plane_carry_bytes())),
              source_gaps_(arena.take<char>(k.gap_values() * k.source_item_)),
              slab_gaps_(arena.take<char>((k.row_values_ + k.lanes_) * k.item_)),
              finished_(arena.take<char>(k.finished_bytes())) {
            // Steps also add up what lies between the lines, and an overflow there would be taken for a mean's.
            if (plan_.fold == Fold::mean && is_float(plan_.working))
                std::fill_n(buffers_, k.buffers_ * k.buffer_bytes_, 0);
        }

        // A turn is a band, or in a volume a slab. Those of a sequence follow each other along the first touched dim.
        void run(Range turns) {
            const Extent &lines = plan_.lines, &leading = k.is_volume_ ? plan_.planes : lines;
            for (i64 turn = turns.first, count; turn < turns.end(); turn += count) {
                const i64 sequence = turn / k.turns_, first = turn % k.turns_;
                count = std::min(k.turns_ - first, turns.end() - turn);
                const char* source = call_.source;
                char* result = call_.result;
                i64 rest = sequence / lines.cuts;
                for (auto batch = plan_.batches.rbegin(); batch < plan_.batches.rend(); ++batch) {
                    source += rest % batch->size * batch->source_stride * k.source_item_;
                    result += rest % batch->size * batch->result_stride * k.result_item_;
                    rest /= batch->size;
                }
                const Range outputs =
                    Range{0, leading.outputs}.from(first * leading.together, count * leading.together);
                if (k.is_volume_)
                    run_slabs(source, result, outputs, piece_of(lines.outputs, lines.cuts, sequence % lines.cuts));
                else run_bands({source, 0, lines.source_stride * k.source_item_}, result, outputs);
            }
        }

      private:
        // The rows of some outputs' taps. Those that only a spare window reads repeat the last.
        void list_rows(const Extent& extent, Range outputs, Lines from, bool of_slab) {
            const Range places = places_of(extent, outputs);
            for (i64 i = 0; i < places.count; i++) {
                const i64 source = source_of(places.first + i, extent.size, plan_.padding);
                rows_[i] = source < 0 ? gaps(of_slab) : from.start + (source - from.first) * from.pitch;
            }
            std::fill_n(rows_ + places.count, MOST_SHARED - 1, rows_[places.count - 1]);
        }

        const char* gaps(bool of_slab) {
            if (!has_gaps_) {
                converter(plan_.source, plan_.source)(plan_.constant.data(), 0, source_gaps_, 1, k.gap_values());
                if (k.is_volume_) k.copy_(k.constants_, 0, slab_gaps_, 1, k.row_values_ + k.lanes_);
            }
            has_gaps_ = true;
            return of_slab ? slab_gaps_ : source_gaps_;
        }

        void run_slabs(const char* source, char* result, Range planes, Range lines) {
            const Range inputs = inputs_of(plan_.lines, lines);
            const i64 runs = k.has_flat_planes_ ? 1 : inputs.count, width = inputs.count / runs * k.row_values_;
            const i64 line_pitch = plan_.lines.source_stride * k.source_item_;
            for (const Range slab : PartsOf{planes, plan_.planes.together}) {
                for (i64 run = 0; run < runs; run++) {
                    const char* const start = source + (inputs.first + run) * line_pitch;
                    list_rows(plan_.planes, slab, {start, 0, plan_.planes.source_stride * k.source_item_}, false);
                    char* const carry =
                        k.plane_carry_bytes() ? plane_carry_ + run * round_up(width, k.lanes_) * k.item_ : nullptr;
                    k.through_planes_({rows_, 0, slabs_ + run * width * k.item_, k.slab_pitch_, slab.count, width,
                                       plan_.planes.window, call_.weights[0], carry, slab.first > planes.first});
                }
                for (i64 plane = 0; plane < slab.count; plane++)
                    run_bands({slabs_ + plane * k.slab_pitch_, inputs.first, k.row_values_ * k.item_},
                              result + (slab.first + plane) * plan_.planes.result_stride * k.result_item_, lines);
            }
        }

        void run_bands(Lines from, char* result, Range lines) {
            const i64 result_pitch = plan_.lines.result_stride * k.result_item_;
            for (const Range band : PartsOf{lines, plan_.lines.together}) {
                list_rows(plan_.lines, band, from, k.is_volume_);
                char* const to = result + band.first * result_pitch;
                const i64 fresh = places_of(plan_.lines, band).end();  // the first line that only the next band reads
                Ahead source_ahead, result_ahead;
                if (plan_.prefetches && !k.is_volume_ && fresh < plan_.lines.size)
                    source_ahead = {from.start + fresh * from.pitch, k.source_item_};
                if (plan_.prefetches) result_ahead = {to + band.count * result_pitch, k.result_item_};
                if (k.squares_) {
                    k.squares_({rows_, to, result_pitch, band.count, k.row_values_, plan_.pixel,
                                static_cast<const float*>(call_.weights[1]),
                                static_cast<const float*>(call_.weights[2]), k.margin_lanes_.data(),
                                plan_.dtype != DType::f32, source_ahead, result_ahead});
                    continue;
                }
                for (i64 number = 0; const Strip& strip : k.strips_) {
                    const i64 done = strip.outputs.first * band.count;
                    load(strip, number, band.count, band.first > lines.first, result_ahead.after(done));
                    reduce(strip, band.count, to + strip.outputs.first * k.result_item_, source_ahead.after(done));
                    number++;
                }
            }
        }

        // Leaves the band in the first buffer, with its margins.
        void load(const Strip& strip, i64 number, i64 lines, bool resumes, Ahead ahead) const {
            char* const first = buffers_ + k.lead_bytes_;
            if (k.down_lines_) {
                k.down_lines_({rows_, strip.inputs.first, first, k.pitch_, lines,
                               std::max(strip.inputs.count, k.lanes_), plan_.lines.window, call_.weights[1],
                               k.line_carry_bytes_ ? line_carry_ + number * k.pitch_ : nullptr, resumes, ahead});
            } else {
                lines += plan_.lines.window - 1;
                for (i64 line = 0; line < lines; line++)
                    k.read_(rows_[line] + strip.inputs.first * k.source_item_, 1, first + line * k.pitch_, 1,
                            strip.inputs.count);
            }
            if (k.copies_border_) strip.margins.copy(first, k.pitch_, lines);
            else strip.margins.fill(first, k.pitch_, lines, k.constants_);
        }

        void reduce(const Strip& strip, i64 lines, char* result, Ahead ahead) const {
            // The steps before the last take the band as one run, which is cut into as many lines as the loop likes.
            for (size_t step = 0; step + 1 < plan_.steps.size(); step++) {
                const i64 length = plan_.steps[step].length - (plan_.lines.together - lines) * plan_.pitch;
                const i64 width = round_up(ceil_div(k.lead_bytes_ / k.item_ + length, ACROSS_LINES), 2 * k.lanes_);
                k.step_({buffers_, buffers_ + plan_.steps[step].buffer * k.buffer_bytes_, width * k.item_,
                         width * k.item_, ACROSS_LINES, width, k.shifts_[step].data(), std::ssize(k.shifts_[step])});
            }
            const i64 result_pitch = plan_.lines.result_stride * k.result_item_, width = strip.outputs.count;
            const i64 pitch = k.writes_result_ ? result_pitch : plan_.pitch * size_of(plan_.finished);
            k.last_step_({buffers_ + k.lead_bytes_ - strip.margin * k.item_, k.writes_result_ ? result : finished_,
                          k.pitch_, pitch, lines, std::max(width, k.lanes_), k.shifts_.back().data(),
                          std::ssize(k.shifts_.back()), call_.weights[2], plan_.divisor, ahead});
            for (i64 line = 0; !k.writes_result_ && line < lines; line++)
                k.write_(finished_ + line * pitch, 1, result + line * result_pitch, 1, width);
        }

        const Bands& k;
        const Banding& plan_;
        const Call& call_;
        char* const buffers_;
        const char** const rows_;
        char *const line_carry_, *const slabs_, *const plane_carry_, *const source_gaps_, *const slab_gaps_,
                                                                                              *const finished_;
        bool has_gaps_ = false;
    };

    i64 slab_bytes() const { return is_volume_ ? plan_.planes.together * slab_pitch_ : 0; }
    i64 plane_carry_bytes() const {
        return plan_.planes.sharing == Sharing::running ? slab_lines_ * round_up(row_values_, lanes_) * item_ : 0;
    }
    i64 gap_values() const { return copies_border_ ? 0 : is_volume_ ? slab_lines_ * row_values_ : row_values_; }
    i64 finished_bytes() const {
        return writes_result_ ? 0 : plan_.lines.together * plan_.pitch * size_of(plan_.finished);
    }

    const Banding plan_;
    const bool is_volume_ = plan_.planes.sharing != Sharing::none, copies_border_ = plan_.padding > Padding::constant;
    const i64 item_ = size_of(plan_.working), source_item_ = size_of(plan_.source), result_item_ = size_of(plan_.dtype);
    const i64 lanes_ = VECTOR_BYTES / item_, row_values_ = plan_.columns.size * plan_.pixel;
    const bool has_flat_planes_ = plan_.lines.source_stride == row_values_;
    const bool writes_result_ = plan_.finished == plan_.dtype && plan_.columns.outputs * plan_.pixel >= lanes_;

    // A line of a band has its first input on a whole vector, and the first line has room for its margin before it.
    const i64 pitch_ = plan_.pitch * item_;
    const i64 lead_bytes_ = round_up(plan_.columns.low * plan_.pixel * item_ + LineMargins::PATCH, VECTOR_BYTES);
    const i64 band_lines_ = plan_.lines.together + (plan_.lines.sharing == Sharing::none) * (plan_.lines.window - 1);
    const i64 buffer_bytes_ = round_up(lead_bytes_ + band_lines_ * pitch_ + SPARE_VECTORS * VECTOR_BYTES, CACHE_LINE);
    const i64 line_carry_bytes_ = plan_.lines.sharing == Sharing::running ? plan_.columns.cuts * pitch_ : 0;
    const i64 row_count_ =
        MOST_SHARED + std::max(plan_.planes.together + plan_.planes.window, plan_.lines.together + plan_.lines.window);

    // An odd number of cache lines keeps the planes of a slab out of each other's sets.
    const i64 slab_lines_ =
        std::min(ceil_div(plan_.lines.outputs, plan_.lines.cuts) + plan_.lines.window - 1, plan_.lines.size);
    const i64 slab_pitch_ = round_up((slab_lines_ * row_values_ + lanes_) * item_, CACHE_LINE) | CACHE_LINE;

    const i64 turns_ = is_volume_ ? ceil_div(plan_.planes.outputs, plan_.planes.together)
                                  : ceil_div(plan_.lines.outputs, plan_.lines.together);

    const Fold partial_ = plan_.fold == Fold::mean ? Fold::sum : plan_.fold;
    const DType of_lines_ = is_volume_ ? plan_.working : plan_.source;
    const SquaresLoop squares_ = plan_.steps.empty() ? squares_loop(of_lines_, plan_.lines.window) : nullptr;
    const DownLoop through_planes_ =
        is_volume_ ? down_loop(partial_, plan_.planes.sharing, plan_.source, plan_.working) : nullptr;
    const DownLoop down_lines_ = plan_.lines.sharing == Sharing::none
                                     ? nullptr
                                     : down_loop(partial_, plan_.lines.sharing, of_lines_, plan_.working);
    const AcrossLoop step_ = plan_.steps.size() > 1 ? across_loop(partial_, plan_.working, plan_.working) : nullptr;
    const AcrossLoop last_step_ = plan_.fold == Fold::median
                                      ? square_median_loop(plan_.working, std::ssize(plan_.steps[0].terms))
                                      : across_loop(plan_.fold, plan_.working, plan_.finished);
    const Convert read_ = converter(plan_.source, plan_.working), copy_ = converter(plan_.working, plan_.working);
    const Convert write_ = converter(plan_.finished, plan_.dtype);

    std::vector<Strip> strips_;
    std::vector<std::int32_t> margin_lanes_;
    std::vector<std::vector<i64>> shifts_;  // of each step, in bytes
    i64 buffers_ = 1, sequences_ = plan_.lines.cuts, weight_count_ = 0;
    alignas(u64) char constants_[LineMargins::PATCH];
};

}  // namespace

Kernel* make_bands(Banding banding) { return new Bands(std::move(banding)); }

}  // namespace window
