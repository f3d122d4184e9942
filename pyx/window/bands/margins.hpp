// Fills in the border on both sides of each line of a band, from the line itself.
#pragma once
#include <vector>

#include "core/lanes.hpp"
#include "core/range.hpp"
#include "window/bands/bands.hpp"

namespace window {

class LineMargins {
  public:
    // A margin is written in patches of so many bytes, and the last may reach that far beyond it.
    static constexpr int PATCH = 16;

    // The line has the pixels `inputs`, and should have the places `places`.
    LineMargins(Range inputs, Range places, i64 size, i64 pixel_bytes, Padding padding) {
        const i64 bytes = inputs.count * pixel_bytes;
        const auto source = [&](i64 byte) {
            const i64 pixel = floor_div(byte, pixel_bytes);
            if (padding <= Padding::constant) return i64(0);
            return byte + (source_of(inputs.first + pixel, size, padding) - inputs.first - pixel) * pixel_bytes;
        };
        add_patches(-1, -1, (inputs.first - places.first) * pixel_bytes, bytes, source);
        add_patches(bytes, 1, (places.end() - inputs.end()) * pixel_bytes, bytes, source);
    }

    void copy(char* first, i64 pitch, i64 lines) const {
        for (const Patch patch : patches_)
            for (i64 line = 0; line < lines; line++) {
                Byte* const bytes = reinterpret_cast<Byte*>(first + line * pitch);
                store(bytes + patch.to, permute(load<Byte, PATCH>(bytes + patch.from), patch.picks));
            }
    }

    // `constants` has a patch of them.
    void fill(char* first, i64 pitch, i64 lines, const char* constants) const {
        const auto values = load<char, PATCH>(constants);
        for (const Patch patch : patches_)
            for (i64 line = 0; line < lines; line++) store(first + line * pitch + patch.to, values);
    }

  private:
    using Byte = std::uint8_t;

    struct Patch {
        Vec<Byte, PATCH> picks;
        i64 to, from;
    };

    // They go outwards, so each writes over what the one before had to spare.
    void add_patches(i64 byte, int direction, i64 left, i64 line_bytes, auto source) {
        while (left > 0) {
            i64 sources[PATCH], lowest = INT64_MAX, highest = 0;
            int count = 0;
            for (; count < std::min<i64>(left, PATCH); count++) {
                const i64 own = source(byte + count * direction);
                if (std::max(highest, own) - std::min(lowest, own) >= PATCH) break;
                sources[count] = own;
                lowest = std::min(lowest, own);
                highest = std::max(highest, own);
            }
            // A load that ends within the line does not wait for the patch before.
            // Its spare bytes stay whole values, whose sums will not overflow.
            Patch patch{iota<Byte, PATCH>(), direction > 0 ? byte : byte + 1 - PATCH,
                        std::clamp<i64>(line_bytes - PATCH, 0, lowest)};
            for (int i = 0; i < count; i++) patch.picks[direction > 0 ? i : PATCH - 1 - i] = sources[i] - patch.from;
            patches_.push_back(patch);
            byte += count * direction;
            left -= count;
        }
    }

    std::vector<Patch> patches_;
};

// For a line of floats that stays in registers, the lanes that make three vectors: the one before the line, from its
// first vector, and the two after its whole ones, from its last. A lane beyond those stands for 0.
inline std::vector<std::int32_t> margin_lanes(i64 size, i64 pixel, Padding padding) {
    constexpr i64 L = LANES<float>;
    const i64 width = size * pixel, whole = width / L * L;
    std::vector<std::int32_t> lanes;
    for (const i64 first : {-L, whole, whole + L})
        for (i64 place = first; place < first + L; place++) {
            const i64 column = floor_div(place, pixel), source = source_of(column, size, padding);
            const i64 lane = place + (source - column) * pixel - (first < 0 ? 0 : width - L);
            lanes.push_back(std::int32_t(source >= 0 && lane >= 0 && lane < L ? lane : L));
        }
    return lanes;
}

}  // namespace window
