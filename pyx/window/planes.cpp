// The kernel for planes whose rows are too short to fill a vector. It transposes a group of planes so that each has a
// lane of its own, runs another kernel on that as if they were channels, and transposes the results back.
#include "core/caches.hpp"
#include "core/interleave.hpp"
#include "core/range.hpp"
#include "window/kernels.hpp"

namespace window {
namespace {

// One array's planes.
struct Side {
    Side(i64 item, i64 count, i64 stride) : item(item), plane_bytes(count * item), pitch(stride * item) {}

    const i64 item, plane_bytes, pitch;
    const Interleaving interleaving = Interleaving::of(item);

    // Calls move(planes, place in a transposed row) for each vector's worth of a group. The last plane makes up
    // their number.
    template <class Byte, class Move>
    void each_vector(Byte* array, Range planes, i64 group, Move move) const {
        const i64 lanes = VECTOR_BYTES / item;
        Byte* starts[VECTOR_BYTES];
        for (i64 first = 0; first < group; first += lanes) {
            for (i64 lane = 0; lane < lanes; lane++)
                starts[lane] = array + (planes.first + std::min(first + lane, planes.count - 1)) * pitch;
            if (first < planes.count)
                prefetch_bytes<Cache::second>(starts[0] + group * pitch, pitch == plane_bytes ? lanes * pitch : 0);
            move(starts, first * item);
        }
    }

    void gather(const char* array, Range planes, i64 group, char* block) const {
        each_vector(array, planes, group, [&](const char* const* starts, i64 place) {
            interleaving.gather(starts, plane_bytes, block + place, group * item);
        });
    }

    void scatter(char* array, Range planes, i64 group, const char* block) const {
        each_vector(array, planes, group, [&](char* const* starts, i64 place) {
            interleaving.scatter(starts, plane_bytes, block + place, group * item);
        });
    }
};

class AcrossPlanes : public Splittable {
  public:
    AcrossPlanes(std::unique_ptr<Splittable> inner, Planes planes)
        : Splittable(inner->problem),
          inner_(std::move(inner)),
          planes_(planes.total),
          group_(planes.group),
          source_(size_of(problem.source), planes.inputs, planes.source_stride),
          values_(size_of(problem.dtype), planes.outputs, planes.outputs),
          positions_(sizeof(i64), planes.outputs, planes.outputs) {
        most_parts = ceil_div(planes_, group_);
        scratch_bytes = inner_->scratch_bytes + 2 * slack_bytes();
        for (const Side& each : {source_, values_, positions_}) scratch_bytes += Arena::bytes(each.plane_bytes, group_);
    }

    void run_part(const Arrays& arrays, i64 part, i64 parts, char* scratch) const override {
        Arena arena(scratch);
        char* const source = arena.take<char>(source_.plane_bytes * group_ + 2 * slack_bytes()) + slack_bytes();
        char* const values = arena.take<char>(values_.plane_bytes * group_);
        char* const positions = arena.take<char>(positions_.plane_bytes * group_);
        char* const blocks[] = {source, problem.has_values ? values : positions, positions};
        Arrays transposed(problem, blocks);
        transposed.slack = slack_bytes() / source_.item;
        for (i64 number = cut(most_parts, parts, part); number < cut(most_parts, parts, part + 1); number++) {
            const Range planes = Range{0, planes_}.from(number * group_, group_);
            source_.gather(arrays.source, planes, group_, source);
            inner_->run_part(transposed, 0, 1, arena.rest<char>());
            if (arrays.values) values_.scatter(arrays.values, planes, group_, values);
            if (arrays.positions)
                positions_.scatter(reinterpret_cast<char*>(arrays.positions), planes, group_, positions);
        }
    }

  private:
    // Room for a few columns of padding, so that the inner kernel need not guard its loads.
    static constexpr i64 SLACK_COLUMNS = 4;
    i64 slack_bytes() const { return SLACK_COLUMNS * group_ * source_.item; }

    const std::unique_ptr<Splittable> inner_;
    const i64 planes_, group_;
    const Side source_, values_, positions_;
};

}  // namespace

Splittable* make_across_planes(std::unique_ptr<Splittable> inner, Planes planes) {
    return new AcrossPlanes(std::move(inner), planes);
}

}  // namespace window
