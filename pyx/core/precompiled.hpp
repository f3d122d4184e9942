// The system's headers that most kernels read. They take longer to parse than a small file takes to compile, so
// `setup.py` parses them once for each instruction set. A file still includes what it uses.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>
#if defined(__SSE3__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif
