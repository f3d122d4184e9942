"""Time this library's calls in turn with NumPy's BLAS and with PyTorch's ops, which have threads of their own."""

import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

import adjoint_kernels as K


def microseconds(theirs: Callable[[], object], ours: Callable[[], object]) -> float:
    """For one call of each: the mean, since a stall may be rare, in the best of five runs."""
    runs = []
    for _ in range(5):
        time.sleep(0.2)  # until the threads of the run before have gone to sleep
        start = time.perf_counter()
        for _ in range(100):
            theirs(), ours()
        runs.append((time.perf_counter() - start) / 100 * 1e6)
    return min(runs)


def main() -> None:
    square, image = np.ones((256, 256), "float32"), np.ones((1, 64, 56, 56), "float32")
    tensor, filters = torch.from_numpy(image), torch.ones(64, 64, 1, 1)
    tokens, weights, hidden = torch.ones(128, 384), torch.ones(1536, 384), torch.ones(128, 1536)
    mixes = {
        "NumPy's `@`, then a pool of an array": (lambda: square @ square, lambda: K.max_pool(image, 2)),
        "PyTorch's convolution, then a pool of a tensor": (
            lambda: F.conv2d(tensor, filters),
            lambda: K.max_pool(tensor, 2),
        ),
        "PyTorch's GELU, then a dense layer on tensors": (
            lambda: F.gelu(hidden),
            lambda: K.fully_connected(tokens, weights),
        ),
        "NumPy's `@`, then a pool of an array again": (lambda: square @ square, lambda: K.max_pool(image, 2)),
        "NumPy's `@`, then a pool of a tensor": (lambda: square @ square, lambda: K.max_pool(tensor, 2)),
    }
    print("| Mix | Microseconds |\n|---|---|")
    for name, pair in mixes.items():
        print(f"| {name} | {microseconds(*pair):.0f} |")


if __name__ == "__main__":
    main()
