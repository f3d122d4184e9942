// An axis's windows as a short list of sweeps: regular runs down the rows, with one running value.
#pragma once
#include <vector>

#include "window/axis.hpp"

namespace window {

// For each of `outputs` rows: combine `taps` more input rows into the running value, then use it.
struct Sweep {
    enum class Use {
        fold,   // store it, and start afresh `advance` rows after the last start
        store,  // store it and go on
        merge,  // combine it into the output and go on
        keep,   // nothing
    };

    Use use;
    bool resumes = false, suspends = false;  // whether the running value comes from, or goes to, another sweep
    i64 input, input_step, output, output_step, outputs, taps, advance = 0;
};

class SweepList {
  public:
    // A sweep reads about `most_rows` input rows at most, since the CPU can follow only so many streams.
    explicit SweepList(i64 most_rows) : most_rows_(most_rows) {}

    std::vector<Sweep> sweeps;

    // Each window on its own.
    void fold(const Axis& axis) {
        const i64 step = axis.step();
        axis.each_run({0, axis.outputs}, [&](const Run& run) {
            const i64 together = std::max<i64>(most_rows_ - run.taps, 0) / std::max<i64>(run.advance, 1) + 1;
            for (i64 o = 0; o < run.outputs; o += together) {
                const i64 input = run.input + o * run.advance, output = run.output + o * run.period;
                if (run.taps > most_rows_) {
                    begin(input, step, 0);
                    extend(Sweep::Use::store, run.taps, output);
                } else {
                    sweeps.push_back({Sweep::Use::fold, false, false, input, step, output, run.period,
                                      std::min(together, run.outputs - o), run.taps, run.advance});
                }
            }
        });
    }

    // van Herk, Gil and Werman's method, for any geometry. The windows that hold a pivot row each take a suffix
    // that ends there and a prefix that starts after it: three combines for each row, and no subtraction.
    void scan(const Axis& axis) {
        // Windows this far apart draw their taps from the same rows.
        const i64 period = std::min(axis.dilation / std::gcd(axis.dilation, axis.stride), axis.outputs),
                  step = axis.step();
        const auto end_of = [&](Span span) { return span.first + span.count * step; };
        const auto rows_in = [&](i64 length) { return step == 1 ? length : length / step; };
        for (i64 phase = 0; phase < period; phase++)
            for (i64 first = phase, next; first < axis.outputs; first = next) {
                const i64 pivot = end_of(axis.span(first));
                next = first + period;
                if (!pivot) {
                    begin(0, 0, 0);
                    extend(Sweep::Use::store, 0, first);
                    continue;
                }
                const auto holds_pivot = [&](Span span) { return span.count && span.first < pivot; };
                while (next < axis.outputs && holds_pivot(axis.span(next))) next += period;
                begin(pivot - step, -step, -period);
                for (i64 o = next - period, reached = pivot; o >= first; o -= period) {
                    const i64 start = axis.span(o).first;
                    extend(Sweep::Use::store, rows_in(reached - start), o);
                    reached = start;
                }
                begin(pivot, step, period);
                for (i64 o = first, reached = pivot; o < next; o += period) {
                    const i64 end = end_of(axis.span(o));
                    if (end <= pivot) continue;
                    extend(Sweep::Use::merge, rows_in(end - reached), o);
                    reached = end;
                }
            }
    }

  private:
    void begin(i64 input, i64 input_step, i64 output_step) {
        input_ = input;
        input_step_ = input_step;
        output_step_ = output_step;
        running_ = false;
    }

    void extend(Sweep::Use use, i64 taps, i64 output) {
        for (; taps > most_rows_; taps -= most_rows_) extend(Sweep::Use::keep, most_rows_, output);
        Sweep* last = running_ ? &sweeps.back() : nullptr;
        if (last && use != Sweep::Use::keep && last->use == use && last->taps == taps &&
            (last->outputs + 1) * std::max<i64>(taps, 1) <= most_rows_) {
            last->outputs++;
        } else {
            if (last) last->suspends = true;
            sweeps.push_back({use, running_, false, input_, input_step_, output, output_step_, 1, taps});
        }
        input_ += taps * input_step_;
        running_ = true;
    }

    const i64 most_rows_;
    i64 input_ = 0, input_step_ = 0, output_step_ = 0;
    bool running_ = false;
};

}  // namespace window
