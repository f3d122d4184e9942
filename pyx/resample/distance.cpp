// Exact Euclidean distances, an axis at a time. Between the passes, the array holds squared distances.
//
// The first pass counts steps to the nearest zero. Each later one replaces line[i] by the least, over all j, of
// line[j] + (spacing * (i - j))^2: the lower envelope of one parabola for each j.
#include "core/lanes.hpp"
#include "resample/panels.hpp"

namespace resample {
namespace {

template <class T>
constexpr T NEVER = std::numeric_limits<T>::infinity();

template <class T, class V>
void count_steps(const Line<V> line, T spacing) {
    V steps = NEVER<T> - V{};
    for (i64 place = 0; place < line.length; place++) {
        steps = line[place] == 0 ? V{} : steps + 1;
        line[place] = steps;
    }
    for (i64 place = line.length - 1; place >= 0; place--) {
        steps = smaller(line[place], steps + 1);
        const V distance = steps * spacing;
        line[place] = distance * distance;
    }
}

// Felzenszwalb and Huttenlocher's method, in time that is linear in the length whatever the line holds.
template <class T>
class StackEnvelope {
    struct Parabola {
        double place, height;
        double start;  // where it becomes the lowest
    };

  public:
    static i64 bytes(i64 length) { return Arena::bytes(length, sizeof(Parabola)); }

    static void run(const Line<T> line, double spacing, Arena arena) {
        Parabola* const stack = arena.take<Parabola>(line.length);
        const double weight = spacing * spacing;
        i64 count = 0;
        for (i64 place = 0; place < line.length; place++) {
            Parabola next{double(place), line[place], -NEVER<double>};
            if (next.height == NEVER<double>) continue;
            for (; count > 0; count--) {
                const Parabola& top = stack[count - 1];
                next.start =
                    ((next.height - top.height) / (weight * (next.place - top.place)) + next.place + top.place) / 2;
                if (count == 1 || next.start > top.start) break;
            }
            stack[count++] = next;
        }
        for (i64 place = 0, lowest = 0; count > 0 && place < line.length; place++) {
            while (lowest + 1 < count && stack[lowest + 1].start < double(place)) lowest++;
            const double distance = (double(place) - stack[lowest].place) * spacing;
            line[place] = T(stack[lowest].height + distance * distance);
        }
    }
};

// For a vector of lines, with no branch on any one lane. The j that wins never falls as i rises, and neighbouring
// lines have much the same winners. So bisection finds the winners' range at every STRIDE-th row, and the rows between
// two of those try each j in that range.
template <class T>
class LaneEnvelope {
    using V = Vec<T>;
    static constexpr int STRIDE = 8;
    static constexpr i64 WIDEST =
        20 * LANES<T>;  // at ranges wider than this on average, a stack for each lane is faster

  public:
    static i64 bytes(i64 length) {
        return Arena::bytes(length + STRIDE, sizeof(V)) + Arena::bytes(2 * (length + STRIDE), sizeof(T)) +
               Arena::bytes(length / STRIDE + 2, sizeof(Winners));
    }

    LaneEnvelope(const Line<V> line, double spacing, Arena arena)
        : line_(line),
          marks_(ceil_div(line.length, STRIDE)),
          lowest_(arena.take<V>(line.length + STRIDE)),
          squares_(arena.take<T>(2 * (line.length + STRIDE)) + line.length + STRIDE),
          winners_(arena.take<Winners>(marks_ + 1)) {
        const i64 reach = line.length + STRIDE;
        each_vector<T>(2 * reach, [&](i64 at, auto access) INLINE_LAMBDA {
            const V distances = (iota<T>() + T(at - reach)) * T(spacing);
            access.put(squares_ - reach + at, distances * distances);
        });
    }

    // False, with the line as it was, if the lanes differ too much.
    bool run() {
        winners_[0] = search(0, {0, line_.length - 1});
        if (winners_[0].last < 0) return true;  // no line has a finite value
        winners_[marks_] = search(marks_, {winners_[0].first, line_.length - 1});
        i64 budget = WIDEST * (marks_ + 1);
        for (i64 half = i64(std::bit_ceil(u64(marks_))) / 2; half > 0; half /= 2)
            for (i64 mark = half; mark < marks_; mark += 2 * half) {
                winners_[mark] =
                    search(mark, {winners_[mark - half].first, winners_[std::min(mark + half, marks_)].last});
                budget -= winners_[mark].last - winners_[mark].first;
                if (budget < 0) return false;
            }
        for (i64 mark = 0; mark < marks_; mark++)
            fill_rows(mark * STRIDE, {winners_[mark].first, winners_[mark + 1].last});
        for (i64 place = 0; place < line_.length; place++) line_[place] = lowest_[place];
        return true;
    }

  private:
    struct Winners {
        i64 first, last;
    };

    Winners search(i64 mark, Winners among) const {
        using Places = Vec<Bits<T>>;
        const T* const squares = squares_ - mark * STRIDE;
        V lowest = splat(NEVER<T>);
        Places winners = Places{} - 1, places = splat(Bits<T>(among.first));
        for (i64 place = among.first; place <= among.last; place++) {
            const V height = line_[place] + squares[place];
            winners = height < lowest ? places : winners;
            lowest = smaller(height, lowest);
            places += 1;
        }
        const auto least = [](auto a, auto b) INLINE_LAMBDA { return a < b ? a : b; };
        const auto most = [](auto a, auto b) INLINE_LAMBDA { return a > b ? a : b; };
        return {combine_halves<1>(winners < 0 ? places : winners, least)[0], combine_halves<1>(winners, most)[0]};
    }

    void fill_rows(i64 first, Winners among) {
        const T* const squares = squares_ - first;
        V lowest[STRIDE];
        unrolled<STRIDE>([&](int row) INLINE_LAMBDA { lowest[row] = splat(NEVER<T>); });
        for (i64 place = among.first; place <= among.last; place++) {
            const V height = line_[place];
            unrolled<STRIDE>([&](int row)
                                 INLINE_LAMBDA { lowest[row] = smaller(lowest[row], height + squares[place - row]); });
        }
        unrolled<STRIDE>([&](int row) INLINE_LAMBDA { lowest_[first + row] = lowest[row]; });
    }

    const Line<V> line_;
    const i64 marks_;
    V* const lowest_;
    T* const squares_;  // of each number of steps, either way
    Winners* const winners_;
};

// Arrays: the source and the result, which may be the same.
template <class T>
struct Distances : Kernel {
    const DistancePass plan;

    explicit Distances(const DistancePass& plan) : plan(plan) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 length = plan.lines.length, in_lanes = plan.lines.width > 1 ? LaneEnvelope<T>::bytes(length) : 0;
        const i64 scratch = plan.is_first ? 0 : std::max(StackEnvelope<T>::bytes(length), in_lanes);
        const auto change = [&](auto line, char* room) {
            if (plan.is_first) count_steps(line, T(plan.spacing));
            else take_envelope(line, Arena(room));
        };
        const auto put = [&](T* squares, char* to, i64 stride, i64 count) {
            if (!plan.is_last) Rows<T>::write(plan.lines.result.dtype, squares, to, stride, count);
            else if (stores<double>(plan.lines.result.dtype)) write_roots<double>(squares, to, stride, count);
            else write_roots<T>(squares, to, stride, count);
        };
        each_line(plan.lines, arrays, team, NEVER<T>, scratch, change, put);
        return true;
    }

    void take_envelope(const Line<T> line, Arena arena) const { StackEnvelope<T>::run(line, plan.spacing, arena); }

    void take_envelope(const Line<Vec<T>> lines, Arena arena) const {
        if (LaneEnvelope<T>(lines, plan.spacing, arena).run()) return;
        for (int lane = 0; lane < LANES<T>; lane++)
            take_envelope(Line<T>{reinterpret_cast<T*>(lines.values) + lane, lines.length, lines.pitch * LANES<T>},
                          arena);
    }

    // Squares that are exact in float32 can have their roots taken in float64.
    template <class Root>
    void write_roots(const T* squares, char* to, i64 stride, i64 count) const {
        constexpr i64 PIECE = 256;
        const DType dtype = plan.lines.result.dtype;
        const bool is_direct = stores<Root>(dtype) && stride == 1;
        const Root unit = Root(plan.unit);
        for (i64 first = 0; first < count; first += PIECE) {
            Root apart[PIECE];
            Root* const roots = is_direct ? reinterpret_cast<Root*>(to) + first : apart;
            const i64 length = std::min(PIECE, count - first);
            each_vector<Root>(length, [&](i64 at, auto access) INLINE_LAMBDA {
                access.put(roots + at, square_root(load_as<Root>(access, squares + first + at)) * unit);
            });
            if (!is_direct) Rows<Root>::write(dtype, roots, to + first * stride * size_of(dtype), stride, length);
        }
    }
};

}  // namespace

Kernel* make_distance_pass(const DistancePass& plan) { return make_for<Distances>(plan.lines.working, plan); }

}  // namespace resample
