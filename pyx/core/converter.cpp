#include "core/converter.hpp"

#include "core/access.hpp"

namespace {

template <class T>
constexpr bool IS_WHOLE = std::is_integral_v<T> || std::is_same_v<T, Bool>;

// Whether a kernel may compute in `Working` on an array of `Stored`.
template <class Working, class Stored>
constexpr bool SERVES =
    IS_AMONG<Working, float, double> ||
    (IS_AMONG<Working, std::int32_t, i64> && IS_WHOLE<Stored> && sizeof(Stored) <= sizeof(Working)) ||
    (std::is_same_v<Working, std::int16_t> && std::is_same_v<Stored, std::int8_t>) ||
    (std::is_same_v<Working, std::uint8_t> && std::is_same_v<Stored, Bool>);

// Only these pairs repay the time that vector loops take to compile.
template <class To, class From>
constexpr bool IS_TUNED = IS_AMONG<To, From, Bool> || SERVES<To, From> || SERVES<From, To>;

template <class To, class From>
void convert_line(const void* source, i64 from_stride, void* result, i64 to_stride, i64 count) {
    const From* const from = static_cast<const From*>(source);
    To* const to = static_cast<To*>(result);
    if constexpr (!IS_TUNED<To, From>) {
        for (i64 i = 0; i < count; i++) to[i * to_stride] = convert<To>(from[i * from_stride]);
    } else if (from_stride == 0 && to_stride == 1 && count) {  // an empty array has no value to read
        using Word = std::conditional_t<IS_HALF<To>, std::uint16_t, std::conditional_t<sizeof(To) == 1, char, To>>;
        fill(static_cast<Word*>(result), count, __builtin_bit_cast(Word, convert<To>(*from)));
    } else if (std::is_same_v<To, From> && from_stride == 1 && to_stride == 1) {
        std::memcpy(result, source, count * sizeof(To));
    } else {
        convert_run(from, from_stride, to, to_stride, count);
    }
}

}  // namespace

Convert converter(DType from, DType to) {
    if (same_bits(from, to))
        return with_size(size_of(to), []<class Word>(Word) -> Convert { return convert_line<Word, Word>; });
    return with_type(from, [to]<class From>(From) {
        return with_type(to, []<class To>(To) -> Convert {
            if constexpr (std::is_same_v<To, From>) __builtin_unreachable();
            else if constexpr (std::is_same_v<To, u64> && IS_WHOLE<From>) return convert_line<i64, From>;
            else if constexpr (std::is_same_v<From, u64> && IS_WHOLE<To>) return convert_line<To, i64>;
            else return convert_line<To, From>;
        });
    });
}
