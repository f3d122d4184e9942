// Hands out a launch's tasks. Each worker starts on a consecutive stretch of its own, and then helps the others:
// so from call to call it meets the same data, which may still be in its cache, and yet nobody waits for a straggler.
#pragma once
#include "core/kernel.hpp"

class TaskQueue {
  public:
    void reset(int workers, i64 tasks) {
        count_ = std::min(workers, MOST_STRETCHES);
        const auto start = [&](int s) { return tasks / count_ * s + std::min<i64>(s, tasks % count_); };
        for (int s = 0; s < count_; s++) {
            stretches_[s].next = start(s);
            stretches_[s].end = start(s + 1);
        }
    }

    void drain(int worker, Team::Body body, void* context) {
        for (int s = 0; s < count_; s++) {
            Stretch& stretch = stretches_[(worker + s) % count_];
            for (i64 task; (task = __atomic_fetch_add(&stretch.next, 1, __ATOMIC_RELAXED)) < stretch.end;)
                body(context, task, worker);
        }
    }

  private:
    static constexpr int MOST_STRETCHES = 64;

    struct alignas(CACHE_LINE) Stretch {
        i64 next, end;
    };

    Stretch stretches_[MOST_STRETCHES];
    int count_;
};
