// A sum of doubles, and of products of doubles, that is held exactly and rounded once.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace precise {

// A floating-point format: its significant bits, and the exponent of its smallest positive value.
struct Format {
    int bits, least_exponent;
};

// One long fixed-point number that spans every product of two doubles. Its digits stand 16 bits apart but hold 128,
// so adding a term is one integer addition, and carries wait until the end. It takes up to 2^48 terms.
class ExactSum {
public:
    void add(double term) {
        if (!std::isfinite(term)) {
            not_finite_ += term;
            return;
        }
        const auto [mantissa, exponent] = split(term);
        add_scaled(mantissa, exponent);
    }

    void add_product(double a, double b) {
        if (!std::isfinite(a) || !std::isfinite(b)) {
            not_finite_ += a * b;
            return;
        }
        const Parts x = split(a), y = split(b);
        const Wide product = Wide{x.mantissa} * y.mantissa;
        add_scaled(static_cast<int64_t>(product & ((Wide{1} << 53) - 1)), x.exponent + y.exponent);
        add_scaled(static_cast<int64_t>(product >> 53), x.exponent + y.exponent + 53);
    }

    // The value of `format` nearest to the sum over `divisor`, with ties to even. Starts a new sum.
    double take(uint64_t divisor, Format format) {
        const double result = divisor == 0 ? NAN : not_finite_ != 0 ? not_finite_ : quotient(divisor, format);
        for (int place = low_; place < end_; ++place) digits_[place] = 0;
        low_ = DIGITS, end_ = 0, not_finite_ = 0;
        return result;
    }

private:
    using Wide = __int128;

    static constexpr int DIGIT_BITS = 16, LEAST_EXPONENT = 2 * -1074, GREATEST_EXPONENT = 2 * 971 + 53;
    static constexpr int CARRY_DIGITS = 128 / DIGIT_BITS;
    static constexpr int DIGITS = (GREATEST_EXPONENT - LEAST_EXPONENT) / DIGIT_BITS + 1 + CARRY_DIGITS;

    struct Parts {  // mantissa * 2^exponent
        int64_t mantissa;
        int exponent;
    };

    static Parts split(double value) {
        const auto bits = std::bit_cast<int64_t>(value);
        const int biased = (bits >> 52) & 0x7ff;
        const int64_t magnitude = (bits & ((int64_t{1} << 52) - 1)) | int64_t{biased != 0} << 52;
        const int64_t sign = bits >> 63;  // 0 or -1: a branch on it would be mispredicted half the time
        return {(magnitude ^ sign) - sign, std::max(biased, 1) - 1075};
    }

    void add_scaled(int64_t mantissa, int exponent) {
        if (mantissa == 0) return;
        const unsigned bit = exponent - LEAST_EXPONENT;
        const int place = bit / DIGIT_BITS;
        digits_[place] += Wide{mantissa} * (int64_t{1} << bit % DIGIT_BITS);
        low_ = std::min(low_, place), end_ = std::max(end_, place + 1);
    }

    // Multiplies by `sign`, and leaves each digit in [0, 2^16) but the last, which has the sign of the whole.
    void carry(int sign) {
        Wide carried = 0;
        for (int place = low_; place < end_; ++place) {
            carried += sign * digits_[place];
            digits_[place] = place + 1 < end_ ? carried & ((1 << DIGIT_BITS) - 1) : carried;
            carried >>= DIGIT_BITS;
        }
    }

    double quotient(uint64_t divisor, Format format) {
        if (end_ == 0) return 0;
        end_ += CARRY_DIGITS;
        carry(1);
        const bool negative = digits_[end_ - 1] < 0;
        if (negative) carry(-1);
        int place = end_;
        while (place > low_ && digits_[place - 1] == 0) --place;
        if (place == low_) return 0;

        // Long division, until the quotient has more bits than any format keeps.
        Wide leading = 0;
        uint64_t remainder = 0;
        while (leading >> 64 == 0) {
            --place;
            remainder = remainder << DIGIT_BITS | (place >= low_ ? static_cast<uint64_t>(digits_[place]) : 0);
            leading = leading << DIGIT_BITS | remainder / divisor;
            remainder %= divisor;
        }
        bool inexact = remainder != 0;
        for (int rest = low_; rest < place; ++rest) inexact |= digits_[rest] != 0;
        const double magnitude = nearest(leading | inexact, place * DIGIT_BITS + LEAST_EXPONENT, format);
        return negative ? -magnitude : magnitude;
    }

    // Rounds `value * 2^exponent`, where `value` has more than 64 bits.
    static double nearest(Wide value, int exponent, Format format) {
        const int length = 64 + std::bit_width(static_cast<uint64_t>(value >> 64));
        const int dropped = std::max(length - format.bits, format.least_exponent - exponent);
        if (dropped > length) return 0;
        const Wide kept = value >> dropped, rest = value - (kept << dropped), half = Wide{1} << (dropped - 1);
        const bool up = rest > half || (rest == half && kept % 2 == 1);
        return std::ldexp(static_cast<double>(static_cast<int64_t>(kept) + up), exponent + dropped);
    }

    std::array<Wide, DIGITS> digits_{};
    int low_ = DIGITS, end_ = 0;  // digits outside [low_, end_) are zero
    double not_finite_ = 0;       // the sum of the infinities and NaNs
};

}  // namespace precise
