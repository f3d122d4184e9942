// A reduction over no axis, which is a copy. The gradients of sums and of blocks are copies of a broadcast.
#include "axes/plans.hpp"
#include "core/access.hpp"
#include "core/caches.hpp"
#include "core/interleave.hpp"
#include "core/range.hpp"

namespace {

// A slice that repeats is made once, and copied from the result in blocks of these sizes, which the first cache holds.
constexpr i64 LEAST_REPEATED_BYTES = 512, MOST_REPEATED_BYTES = 16 << 10;

template <class T>
class Copy final : public Kernel {
    static constexpr int L = LANES<T>;

  public:
    Copy(const std::vector<Axis>& axes, i64 tasks) : axes_(axes), tasks_(tasks), slices_{1} {
        for (const Axis& axis : axes) slices_.push_back(slices_.back() * axis.size);
    }

    bool run(char* const* arrays, const Team& team) const override {
        team.run(tasks_, 0, [&](i64 task, char*) {
            const Range own = piece_of(slices_.back(), tasks_, task);
            T* const result = reinterpret_cast<T*>(arrays[1]);
            for (i64 at = own.first; at < own.end();) {  // in the largest whole slices that fit
                size_t axis = axes_.size() - 1;
                while (at % slices_[axis] || at + slices_[axis] > own.end()) axis--;
                const i64 count = std::min(own.end() - at, slices_[axis + 1] - at % slices_[axis + 1]) / slices_[axis];
                copy(axis, reinterpret_cast<const T*>(arrays[0]) + locate(axes_, 0, at).source, result + at, count,
                     result + own.end());
                at += count * slices_[axis];
            }
        });
        return true;
    }

  private:
    // `count` slices along an axis. Anything before `limit` may be overwritten.
    void copy(size_t axis, const T* from, T* to, i64 count, const T* limit) const {
        if (axis == 0) return copy_lines(from, to, 1, count, limit);
        const i64 slice = slices_[axis], stride = axes_[axis].stride, bytes = slice * sizeof(T);
        const bool repeats = stride == 0 && bytes <= MOST_REPEATED_BYTES && count * bytes > 2 * LEAST_REPEATED_BYTES;
        const i64 made = repeats ? ceil_div(LEAST_REPEATED_BYTES, bytes) : count;
        if (axis == 1) copy_lines(from, to, made, slice, limit);
        else
            for (i64 i = 0; i < made; i++)
                copy(axis - 1, from + i * stride, to + i * slice, axes_[axis - 1].size, limit);
        for (i64 done = made * slice, block = done; done < count * slice;) {
            std::memcpy(to + done, to, std::min(block, count * slice - done) * sizeof(T));
            done += block;
            if (done * i64(sizeof(T)) <= MOST_REPEATED_BYTES) block = done;
        }
    }

    ALWAYS_INLINE void copy_lines(const T* from, T* to, i64 lines, i64 length, const T* limit) const {
        const i64 step = axes_[0].stride, stride = axes_[1].stride;
        T* const end = to + lines * length;
        // A short line is one whole vector, whose surplus the next lines overwrite.
        const T* const roomy = std::min<const T*>(end, limit - std::min<i64>(L - 1, limit - to));
        if (length <= L) {
            if (step == 0)
                for (; to < roomy; to += length) {
                    store(to, splat(*from));
                    from += stride;
                }
            else if (step == 1 && stride == 0)
                for (const Vec<T> line = load_first(from, length); to < roomy; to += length) store(to, line);
        }
        for (; to < end; to += length) {
            if (step == 0) fill(to, length, *from);
            else if (step == 1)
                each_vector<T>(length,
                               [=](i64 i, auto access) INLINE_LAMBDA { access.put(to + i, access.get(from + i)); });
            else
                for (i64 i = 0; i < length; i++) to[i] = from[i * step];
            from += stride;
        }
    }

    const std::vector<Axis> axes_;
    const i64 tasks_;
    std::vector<i64> slices_;  // the values in one slice along each axis, and then in all
};

// The first axis is contiguous in the result and at least a vector long. The second is contiguous in the source.
template <class T>
class Transpose final : public Kernel {
    static constexpr int L = LANES<T>, WIDE = 512, HIGH = 256 / sizeof(T);  // of a tile of the result

  public:
    Transpose(const std::vector<Axis>& axes, i64 tasks) : axes_(axes), tasks_(tasks) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Axis along = axes_[0], down = axes_[1];
        const i64 across = ceil_div(along.size, WIDE), bands = ceil_div(down.size, HIGH);
        team.run(tasks_, 0, [&](i64 task, char*) {
            const Range own = piece_of(across * bands * size_from(axes_, 2), tasks_, task);
            for (i64 tile = own.first; tile < own.end(); tile++) {
                const Offsets corner = locate(axes_, 2, tile / bands / across);
                const Range rows = Range{0, down.size}.from(tile % bands * HIGH, HIGH);
                const Range columns = piece_of(along.size, across, tile / bands % across);
                const T* const from = reinterpret_cast<const T*>(arrays[0]) + corner.source + rows.first;
                T* const to = reinterpret_cast<T*>(arrays[1]) + corner.result + rows.first * down.result_stride;
                for (i64 next = columns.first; next < columns.end(); next += L) {
                    const i64 column = std::min(next, columns.end() - L);
                    const char* lines[L];
                    for (int i = 0; i < L; i++)
                        lines[i] = reinterpret_cast<const char*>(from + (column + i) * along.stride);
                    // Neither side is a stream that the hardware would follow.
                    for (int i = 0; i < L; i++)
                        prefetch_bytes<Cache::second>(from + (column + 2 * L + i) * along.stride, HIGH * sizeof(T));
                    for (i64 row = 0; row < rows.count; row++)
                        prefetch<Cache::second>(to, row * down.result_stride + column + 3 * L);
                    Interleaver<sizeof(T)>::gather(lines, rows.count * sizeof(T), reinterpret_cast<char*>(to + column),
                                                   down.result_stride * sizeof(T));
                }
            }
        });
        return true;
    }

  private:
    const std::vector<Axis> axes_;
    const i64 tasks_;
};

}  // namespace

Kernel* make_transpose(const Copying& plan) {
    return with_size(plan.item, [&]<class T>(T) -> Kernel* { return new Transpose<T>(plan.axes, plan.tasks); });
}

Kernel* make_copy(const Copying& plan) {
    return with_size(plan.item, [&]<class T>(T) -> Kernel* { return new Copy<T>(plan.axes, plan.tasks); });
}
