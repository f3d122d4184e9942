// Counts the 32-byte sectors of global memory that warps ask for.
//
// Kernels are compiled with -fsanitize=thread, which calls a function for each load and store, and are linked with
// these in place of the sanitizer's. A request is the nth access that a warp's lanes make from one place in the code,
// of up to 16 bytes a lane. It moves each sector that it touches once, and no cache holds one for the next request.
#include <stdint.h>

#include <algorithm>
#include <utility>
#include <unordered_map>
#include <vector>

#include "device.hpp"

extern char __ehdr_start, _end;  // of this library, which holds the kernels' argument, stacks and shared memory

namespace {

constexpr uintptr_t SECTOR = 32, WIDEST_ACCESS = 16, WARP = 32;

struct Site {
    unsigned turn = 0;  // of the running lane
    std::vector<std::vector<uintptr_t>> requests;
};

std::unordered_map<uintptr_t, Site> sites;
unsigned last_block, last_thread;
uint64_t sectors;

void end_requests() {
    for (auto& [place, site] : sites) {
        for (auto& request : site.requests) {
            std::ranges::sort(request);
            sectors += std::unique(request.begin(), request.end()) - request.begin();
            request.clear();
        }
    }
}

// A warp's lanes run in rising order, each until it must wait for the others.
void follow_thread() {
    if (blockIdx.x == last_block && threadIdx.x == last_thread) return;
    if (blockIdx.x != last_block || threadIdx.x < last_thread || threadIdx.x / WARP != last_thread / WARP)
        end_requests();
    for (auto& [place, site] : sites) site.turn = 0;
    last_block = blockIdx.x;
    last_thread = threadIdx.x;
}

void note(const char* address, uintptr_t bytes, const void* place) {
    if (address >= &__ehdr_start && address < &_end) return;
    follow_thread();
    Site& site = sites[uintptr_t(place)];
    for (uintptr_t done = 0; done < bytes; done += WIDEST_ACCESS, ++site.turn) {
        if (site.turn == site.requests.size()) site.requests.emplace_back();
        site.requests[site.turn].push_back((uintptr_t(address) + done) / SECTOR);
    }
}

}  // namespace

#define ACCESSES(kind)                                                                                       \
    void __tsan_##kind##1(char* at) { note(at, 1, __builtin_return_address(0)); }                            \
    void __tsan_##kind##2(char* at) { note(at, 2, __builtin_return_address(0)); }                            \
    void __tsan_##kind##4(char* at) { note(at, 4, __builtin_return_address(0)); }                            \
    void __tsan_##kind##8(char* at) { note(at, 8, __builtin_return_address(0)); }                            \
    void __tsan_##kind##16(char* at) { note(at, 16, __builtin_return_address(0)); }                          \
    void __tsan_##kind##_range(char* at, uintptr_t bytes) { note(at, bytes, __builtin_return_address(0)); }

extern "C" {
ACCESSES(read)
ACCESSES(write)
void __tsan_init() {}

// Since the last call.
uint64_t bytes_moved() {
    end_requests();
    sites.clear();
    return std::exchange(sectors, 0) * SECTOR;
}
}
