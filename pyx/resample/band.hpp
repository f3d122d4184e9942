// Resizing along one axis is a product with a banded matrix.
#pragma once
#include <numeric>
#include <span>

#include "resample/taps.hpp"

namespace resample {

// Some rows of that matrix, without their zeros.
class Band {
  public:
    struct Tap {
        i64 place;
        double weight;
    };

    std::vector<double> outside;  // each output's weight for the constant
    std::vector<char> lost;       // whether it has no value

    Band(const Spline& spline, const Basis& basis, const Stretch& stretch, Range outputs) {
        constexpr i64 BLOCK = 256;
        double positions[BLOCK], cells[BLOCK], weights[4 * BLOCK], outside_room[BLOCK], lost_room[BLOCK];
        Taps<double> found{BLOCK, cells, weights, {outside_room, BLOCK}};
        Rare<double> is_lost{lost_room, BLOCK};
        taps_.reserve(outputs.count * spline.taps);
        for (i64 first = outputs.first; first < outputs.end(); first += BLOCK) {
            const i64 count = outputs.from(first, BLOCK).count, padded = round_up(count, LANES<double>);
            for (i64 i = 0; i < padded; i++)
                positions[i] = (double(first + i) + stretch.lead) * stretch.scale / stretch.divisor + stretch.shift;
            is_lost.clear();
            locate(spline, basis, stretch.size, Listed<double>{positions, padded}, found, is_lost);
            for (i64 i = 0; i < count; i++) {
                for (i64 tap = 0; tap < spline.taps; tap++) {
                    const i64 place = i64(cells[i]) + tap;
                    const double weight = weights[tap * BLOCK + i];
                    if (weight) taps_.push_back({place < stretch.size ? place : place - stretch.size, weight});
                }
                starts_.push_back(taps_.size());
                outside.push_back(found.outside.values ? found.outside.values[i] : 0);
                lost.push_back(is_lost.values && is_lost.values[i]);
            }
        }
    }

    // The identity on an axis of one place.
    static Band of_one() {
        Band band;
        band.taps_ = {{0, 1}};
        band.starts_ = {0, 1};
        band.outside = {0};
        band.lost = {false};
        return band;
    }

    i64 outputs() const { return starts_.size() - 1; }

    std::span<const Tap> taps(i64 output) const {
        return {taps_.data() + starts_[output], taps_.data() + starts_[output + 1]};
    }

    i64 most_taps() const {
        size_t most = 0;
        for (i64 output = 0; output < outputs(); output++) most = std::max(most, taps(output).size());
        return most;
    }

    Band transposed(i64 size) const {
        Band other;
        other.outside.resize(size);
        other.lost.resize(size);
        other.starts_.resize(size + 1);
        other.taps_.resize(taps_.size());
        for (const Tap& tap : taps_) other.starts_[tap.place + 1]++;
        std::partial_sum(other.starts_.begin(), other.starts_.end(), other.starts_.begin());
        std::vector<i64> next = other.starts_;
        for (i64 output = 0; output < outputs(); output++)
            for (const Tap& tap : taps(output)) other.taps_[next[tap.place]++] = {output, tap.weight};
        return other;
    }

  private:
    Band() = default;

    std::vector<i64> starts_{0};
    std::vector<Tap> taps_;
};

// Whether each output is a copy of one input, whose bits must not change.
inline bool only_moves(const Resizing& plan) { return plan.spline.taps == 1 && !plan.transposed; }

}  // namespace resample
