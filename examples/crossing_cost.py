"""What it costs to call this library on PyTorch tensors and JAX arrays: the same max pool on each kind of array."""

import timeit
from collections.abc import Callable

import jax
import numpy as np
import torch

import adjoint_kernels as K


def pool(x: object) -> object:
    return K.max_pool(x, 2)


def calls(x: np.ndarray) -> dict[str, Callable[[], object]]:
    tensor, leaf, array = torch.from_numpy(x), torch.from_numpy(x).requires_grad_(), jax.numpy.asarray(x)
    compiled = jax.jit(pool)
    native = jax.jit(lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"))
    return {
        "NumPy": lambda: pool(x),
        "NumPy, with indices": lambda: K.max_pool_with_indices(x, 2),
        "PyTorch": lambda: pool(tensor),
        "PyTorch, recording a gradient": lambda: pool(leaf),
        "JAX": lambda: pool(array).block_until_ready(),
        "JAX, under jit": lambda: compiled(array).block_until_ready(),
        "lax.reduce_window, under jit": lambda: native(array).block_until_ready(),
    }


def main() -> None:
    for shape, number in (((1, 2, 4, 4), 500), ((8, 64, 112, 112), 3)):
        print(f"float32 {shape}")
        for name, call in calls(np.random.default_rng(0).random(shape, np.float32)).items():
            print(f"  {name:30} {min(timeit.repeat(call, number=number, repeat=15)) / number * 1e6:9.1f} µs")


if __name__ == "__main__":
    main()
