// The OpenMP runtime that PyTorch has loaded, if it has. This library neither links to OpenMP nor ships it.
#pragma once
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "runtime/platform.hpp"
#include "runtime/task_queue.hpp"

namespace openmp {

template <class Function>
Function* find(const char* name) {
    return reinterpret_cast<Function*>(platform::find_openmp(name));
}

// Under OMP_PROC_BIND the main thread is pinned to one core, and a thread that it starts would be pinned beside it.
inline void allow_all_places() {
    const auto is_bound = find<int()>("omp_get_proc_bind"), places = find<int()>("omp_get_num_places");
    const auto size_of_place = find<int(int)>("omp_get_place_num_procs");
    const auto list_place = find<void(int, int*)>("omp_get_place_proc_ids");
    if (!is_bound || !is_bound() || !places || !size_of_place || !list_place) return;
    std::vector<int> cores;
    for (int place = 0; place < places(); place++) {
        const size_t first = cores.size();
        cores.resize(first + size_of_place(place));
        list_place(place, cores.data() + first);
    }
    platform::allow_cores(cores);
}

// PyTorch's threads spin for milliseconds after each of its ops, and would keep other threads from the cores. So a call
// on tensors runs on them, as PyTorch's own ops do. Each calling thread has a team of its own.
class BorrowedTeam {
  public:
    // The size of PyTorch's team during a call on tensors, and otherwise 0.
    int size = 0;

    // Returns false, having run nothing, if the library's own threads should do the work.
    bool run(TaskQueue& queue, int workers) {
        if (size < 2 || Clock::now() < avoided_until_ || !is_ready()) return false;
        Region region{queue, workers, thread_number_};
        // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
        parallel_(Region::join, &region, size, 0);
        // A team waits for every member, so where cores are contested each call would stall.
        if (const Clock::duration delay{region.delay}; delay > STALL)
            avoided_until_ = Clock::now() + std::min<Clock::duration>(100 * delay, std::chrono::seconds(1));
        return true;
    }

  private:
    using Clock = std::chrono::steady_clock;
    static constexpr std::chrono::milliseconds STALL{1};

    struct Region {
        TaskQueue& queue;
        int workers;
        int (*thread_number)();
        Clock::time_point start = Clock::now();
        std::atomic<Clock::rep> delay = 0;  // of a member that came late

        static void join(void* pointer) {
            Region& region = *static_cast<Region*>(pointer);
            if (const auto delay = Clock::now() - region.start; delay > STALL) region.delay = delay.count();
            if (const int worker = region.thread_number(); worker < region.workers) region.queue.drain(worker);
        }
    };

    // OpenMP ends the process if it cannot start a thread, so this first sees that so many can start.
    bool is_ready() {
        if (size <= largest_tried_) return true;
        parallel_ = find<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
        thread_number_ = find<int()>("omp_get_thread_num");
        if (parallel_ && thread_number_ && can_start(size - 1)) {
            largest_tried_ = size;
            return true;
        }
        avoided_until_ = Clock::time_point::max();
        return false;
    }

    static bool can_start(int count) {
        std::vector<std::thread> threads;
        std::atomic<bool> counted = false;
        try {
            while (std::ssize(threads) < count) threads.emplace_back([&] { counted.wait(false); });
        } catch (const std::exception&) {
        }
        counted = true;
        counted.notify_all();
        for (std::thread& thread : threads) thread.join();
        return std::ssize(threads) == count;
    }

    void (*parallel_)(void (*body)(void*), void* context, unsigned threads, unsigned flags) = nullptr;
    int (*thread_number_)() = nullptr;
    int largest_tried_ = 0;
    Clock::time_point avoided_until_;
};

}  // namespace openmp
