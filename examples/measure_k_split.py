"""Print what cutting k into slices buys `fully_connected` in time and accuracy."""

import statistics
import time
from collections.abc import Iterable

import numpy as np

import adjoint_kernels as K

BLOCKS = {"one slice": None, "4 kB": 4096, "16 kB": 16384, "64 kB": 65536}
SECONDS_PER_ROW = 0.4


def measure(m: int, k: int, n: int, packed: bool) -> list[str]:
    """The median time for each block size, and then the worst relative error for each."""
    rng = np.random.default_rng(0)
    x, weights = rng.random((m, k), np.float32), rng.random((n, k), np.float32)  # positive, so that errors build up
    held = K.pack_weights(weights) if packed else weights
    exact = K.fully_connected(x.astype(np.float64), weights)
    errors = [np.abs(K.fully_connected(x, held, k_block_bytes=block) / exact - 1).max() for block in BLOCKS.values()]
    times: list[list[float]] = [[] for _ in BLOCKS]
    end = time.perf_counter() + SECONDS_PER_ROW
    while len(times[0]) < 7 or time.perf_counter() < end:  # in turns, so that all meet the same noise
        for block, taken in zip(BLOCKS.values(), times, strict=True):
            start = time.perf_counter()
            K.fully_connected(x, held, k_block_bytes=block)
            taken.append(time.perf_counter() - start)
    return [*(f"{statistics.median(taken) * 1e3:.3g}" for taken in times), *(f"{e * 1e7:.1f}" for e in errors)]


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    print(f"{K.get_num_threads()} threads; times in ms, errors in units of 1e-7")
    for m, n, packed in ((8, 10, False), (16, 16, True)):
        print(f"\n{m} rows, {n} outputs, {'packed' if packed else 'plain'} weights:\n")
        print_row(["k", *(f"{what}, {name}" for what in ("Time", "Error") for name in BLOCKS)])
        print_row(["--:"] * (1 + 2 * len(BLOCKS)))
        for k in (4**power for power in range(5, 11)):
            print_row([f"{k:,}", *measure(m, k, n, packed)])
