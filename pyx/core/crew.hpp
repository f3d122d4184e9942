// The threads that help a caller with its tasks.
//
// By default they are not OpenMP's, which spin without yielding and must all turn up before a call can end. Beside
// another library's busy threads, such as those of NumPy's BLAS, that makes each call wait milliseconds for the
// scheduler. Here whoever waits yields the core, and the caller does the share of a helper that is late.
#pragma once
#include <omp.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <thread>

#include "core/task_queue.hpp"

class Crew {
  public:
    // Never destroyed, since its threads outlive the program's static objects.
    static Crew& get() {
        static Crew& crew = *new Crew;
        return crew;
    }

    // Where OpenMP's threads spin anyway, as PyTorch's do, they would keep ours from the cores.
    std::atomic<bool> uses_openmp = false;

    // One call has the helpers at a time. Others meanwhile work alone.
    static void launch(int workers, i64 tasks, Team::Body body, void* context) noexcept {
        Crew& crew = get();
        if (workers > 1 && crew.uses_openmp) return share_with_openmp(workers, {body, context}, tasks);
        if (workers > 1 && crew.lock_.try_lock()) {
            crew.share(workers, {body, context}, tasks);
            return crew.lock_.unlock();
        }
        for (i64 task = 0; task < tasks; task++) body(context, task, 0);
    }

    // A forked child would have none of the threads, so they end first. The next call starts new ones.
    void before_fork() {
        lock_.lock();
        for (Helper& helper : helpers_) helper.send(Helper::dismissed), helper.thread.join();
        helpers_.clear();
        if (uses_openmp) omp_pause_resource_all(omp_pause_soft);
    }

    void after_fork(bool in_child) {
        if (in_child) uses_openmp = false;  // not every OpenMP library can start again
        lock_.unlock();
    }

  private:
    struct Job {
        Team::Body body;
        void* context;
    };

    // Its state is a phase, and a count of calls so that even one that it missed wakes it.
    struct alignas(CACHE_LINE) Helper {
        enum Phase : unsigned { idle, called, working, dismissed, PHASES };

        std::atomic<unsigned> state = idle;
        std::thread thread;

        Helper(Crew& crew, int worker) : thread([this, &crew, worker] { serve(crew, worker); }) {}

        void send(Phase phase) {
            state += PHASES + phase;
            state.notify_one();
        }

        // Withdraws the call, or waits for the end of the work.
        void settle() {
            unsigned seen = state;
            if (seen % PHASES == called && state.compare_exchange_strong(seen, seen - called)) return;
            spin_until([&] { return state % PHASES == idle; });
        }

        void serve(Crew& crew, int worker) {
            use_openmp_places();
            for (unsigned seen; (seen = state) % PHASES != dismissed;) {
                if (seen % PHASES == idle) {
                    const auto bedtime = std::chrono::steady_clock::now() + WAKEFUL;
                    spin_until([&] { return state != seen || std::chrono::steady_clock::now() > bedtime; });
                    state.wait(seen);
                } else if (state.compare_exchange_strong(seen, seen - called + working)) {
                    crew.queue_.drain(worker, crew.job_.body, crew.job_.context);
                    state -= working;
                }
            }
        }
    };

    static constexpr std::chrono::microseconds WAKEFUL{1000};  // after a call; waking from sleep takes tens of these

    static void spin_until(auto is_done) {
        while (!is_done()) std::this_thread::yield();
    }

    // Under OMP_PROC_BIND the calling thread is pinned to one place, and a new thread would be pinned beside it.
    static void use_openmp_places() {
        cpu_set_t cores;
        CPU_ZERO(&cores);
        for (int place = 0, ids[CPU_SETSIZE]; place < omp_get_num_places() && omp_get_proc_bind(); place++) {
            omp_get_place_proc_ids(place, ids);
            for (int i = omp_get_place_num_procs(place); i--;) CPU_SET(ids[i], &cores);
        }
        if (CPU_COUNT(&cores)) sched_setaffinity(0, sizeof cores, &cores);
    }

    static void share_with_openmp(int workers, Job job, i64 tasks) {
        TaskQueue queue;
        queue.reset(workers, tasks);
#pragma omp parallel num_threads(workers)
        queue.drain(omp_get_thread_num(), job.body, job.context);
    }

    void share(int workers, Job job, i64 tasks) {
        try {
            while (std::ssize(helpers_) < workers - 1) helpers_.emplace_back(*this, int(helpers_.size()) + 1);
        } catch (const std::exception&) {
            workers = int(helpers_.size()) + 1;  // fewer threads give the same result
        }
        job_ = job, queue_.reset(workers, tasks);
        for (int h = 0; h < workers - 1; h++) helpers_[h].send(Helper::called);
        queue_.drain(0, job.body, job.context);
        for (int h = 0; h < workers - 1; h++) helpers_[h].settle();
    }

    std::mutex lock_;
    std::deque<Helper> helpers_;
    Job job_;
    TaskQueue queue_;
};
