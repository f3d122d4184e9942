// A reduction over no axis, which is a copy. The gradient of a sum is one, from a broadcast.
#include "axes/reduction.hpp"
#include "core/access.hpp"
#include "core/range.hpp"

namespace {

template <class T>
class Copy final : public Kernel {
  public:
    Copy(const std::vector<Axis>& axes, i64 tasks) : axes_(axes), tasks_(tasks), size_(size_from(axes, 0)) {}

    bool run(char* const* arrays, const Team& team) const override {
        team.run(tasks_, 0, [&](i64 task, char*) {
            const Range own = piece_of(size_, tasks_, task);
            const i64 length = axes_[0].size, height = axes_[1].size;
            for (i64 at = own.first; at < own.end();) {
                const i64 count = std::min(length - at % length, own.end() - at);
                const i64 lines = count < length ? 1 : std::min((own.end() - at) / length, height - at / length % height);
                copy_lines(reinterpret_cast<const T*>(arrays[0]) + locate(axes_, 0, at).source,
                           reinterpret_cast<T*>(arrays[1]) + at, lines, count);
                at += lines * count;
            }
        });
        return true;
    }

  private:
    void copy_lines(const T* from, T* to, i64 lines, i64 length) const {
        const i64 step = axes_[0].stride, stride = axes_[1].stride;
        for (T* const end = to + lines * length; to < end; from += stride, to += length) {
            // A short line is one whole vector, whose surplus the next lines overwrite.
            if (step == 0) fill(to, end - to >= LANES<T> ? std::max<i64>(length, LANES<T>) : length, *from);
            else if (step == 1) each_vector<T>(length, [=](i64 i, auto access) INLINE_LAMBDA { access.put(to + i, access.get(from + i)); });
            else
                for (i64 i = 0; i < length; i++) to[i] = from[i * step];
        }
    }

    const std::vector<Axis> axes_;
    const i64 tasks_, size_;
};

}  // namespace

Kernel* make_copy(i64 item, const std::vector<Axis>& axes, i64 tasks) {
    return with_size(item, [&]<class T>(T) -> Kernel* { return new Copy<T>(axes, tasks); });
}
