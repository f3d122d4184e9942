"""Train a small convolutional network on handwritten digits: once with this library, and once in plain NumPy.

Both start from the same weights and see the same batches. A layer returns its result and its pullback, and images are
(batch, height, width, channels). The digits are those of scikit-learn, collected by E. Alpaydin and C. Kaynak.
"""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

import kernels

BATCH, RATE, MOMENTUM, HELD_OUT = 64, 0.02, 0.9, 450
WEIGHT_SHAPES = (32, 3 * 3 * 1), (32, 3 * 3 * 32), (10, 2 * 2 * 32)

Layer = tuple[np.ndarray, Callable[[np.ndarray], Any]]


@functools.cache
def neighbours(height: int, width: int) -> np.ndarray:
    """The numbers of the 3 x 3 pixels round each pixel, with -1 beyond the border."""
    numbers = np.pad(np.arange(height * width).reshape(height, width), 1, constant_values=-1)
    return sliding_window_view(numbers, (3, 3)).copy()


class WithKernels:
    """`kernels.vjp` would supply any of these pullbacks. Three are written out, to show each op's transpose."""

    name = "adjoint-kernels"

    def patches(self, x: np.ndarray) -> Layer:
        """Each pixel's 3 x 3 neighbourhood. An index of -1 is dropped, so it reads 0."""
        n, height, width, channels = x.shape
        pixels, index = x.reshape(n, -1, channels), neighbours(height, width)

        def pullback(g: np.ndarray) -> np.ndarray:
            return kernels.scatter_add(np.zeros_like(pixels), index, g, axis=1, mode="drop").reshape(x.shape)

        return kernels.gather(pixels, index, axis=1, mode="drop"), pullback

    def dense(self, x: np.ndarray, weights: np.ndarray, bias: np.ndarray, relu: bool) -> Layer:
        return kernels.vjp(kernels.fully_connected, x, weights, bias, clamp=(0, None) if relu else None)

    def max_pool(self, x: np.ndarray) -> Layer:
        pooled, indices = kernels.max_pool_with_indices(x, 2, channels_last=True)
        return pooled, lambda g: kernels.max_pool_backward(g, indices, x.shape, channels_last=True)

    def window_sums(self, x: np.ndarray) -> Layer:
        sums = kernels.reduce_window(x, "sum", 3, axis=(1, 2))
        return sums, lambda g: kernels.reduce_window_transpose(g, x.shape, 3, axis=(1, 2))


class WithNumPy:
    """The same layers as whole-array slices and BLAS products, with none of NumPy's slow `add.at` or `argmax`."""

    name = "plain NumPy"

    def patches(self, x: np.ndarray) -> Layer:
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = sliding_window_view(padded, (3, 3), axis=(1, 2))

        def pullback(g: np.ndarray) -> np.ndarray:
            total = np.zeros_like(padded)
            for down, right in np.ndindex(3, 3):
                total[:, down : down + x.shape[1], right : right + x.shape[2]] += g[:, :, :, down, right]
            return total[:, 1:-1, 1:-1]

        return np.moveaxis(windows, 3, -1), pullback

    def dense(self, x: np.ndarray, weights: np.ndarray, bias: np.ndarray, relu: bool) -> Layer:
        y = x @ weights.T
        y += bias
        if relu:
            np.maximum(y, 0, out=y)

        def pullback(g: np.ndarray) -> tuple[np.ndarray, ...]:
            g = g * (y > 0) if relu else g
            return g @ weights, g.T @ x, g.sum(axis=0)

        return y, pullback

    def max_pool(self, x: np.ndarray) -> Layer:
        rows = np.maximum(x[:, ::2], x[:, 1::2])
        pooled = np.maximum(rows[:, :, ::2], rows[:, :, 1::2])

        def pullback(g: np.ndarray) -> np.ndarray:
            spread, unclaimed = np.empty_like(x), np.ones(g.shape, bool)
            for down, right in np.ndindex(2, 2):
                wins = unclaimed & (x[:, down::2, right::2] == pooled)
                np.multiply(g, wins, out=spread[:, down::2, right::2])
                unclaimed ^= wins
            return spread

        return pooled, pullback

    def window_sums(self, x: np.ndarray) -> Layer:
        rows = x[:, :-2] + x[:, 1:-1] + x[:, 2:]

        def pullback(g: np.ndarray) -> np.ndarray:
            total = np.zeros_like(x)
            for down, right in np.ndindex(3, 3):
                total[:, down : down + g.shape[1], right : right + g.shape[2]] += g
            return total

        return rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:], pullback


Layers = WithKernels | WithNumPy


def network(layers: Layers, parameters: Sequence[np.ndarray], images: np.ndarray) -> Layer:
    """A score for each digit, and the pullback to the parameters. A convolution is a dense layer on patches."""
    n = len(images)
    x, _ = layers.patches(images)
    x, through_first = layers.dense(x.reshape(n * 8 * 8, -1), *parameters[0:2], relu=True)
    x, through_pool = layers.max_pool(x.reshape(n, 8, 8, -1))
    x, through_patches = layers.patches(x)
    x, through_second = layers.dense(x.reshape(n * 4 * 4, -1), *parameters[2:4], relu=True)
    x, through_sums = layers.window_sums(x.reshape(n, 4, 4, -1))
    scores, through_last = layers.dense(x.reshape(n, -1) / 9, *parameters[4:6], relu=False)

    def pullback(g: np.ndarray) -> list[np.ndarray]:
        g, *for_last = through_last(g)
        g = through_sums(g.reshape(n, 2, 2, -1) / 9)
        g, *for_second = through_second(g.reshape(n * 4 * 4, -1))
        g = through_pool(through_patches(g.reshape(n, 4, 4, 3, 3, -1)))
        _, *for_first = through_first(g.reshape(n * 8 * 8, -1))
        return [*for_first, *for_second, *for_last]

    return scores, pullback


def cross_entropy_gradient(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return (odds / odds.sum(axis=1, keepdims=True) - (labels[:, None] == np.arange(10))) / len(labels)


def train(layers: Layers, images: np.ndarray, labels: np.ndarray, epochs: int) -> list[np.ndarray]:
    """Stochastic gradient descent with momentum, at a rate that falls to zero."""
    rng = np.random.default_rng(1)
    pairs = [(rng.normal(0, (2 / k) ** 0.5, (n, k)), np.zeros(n)) for n, k in WEIGHT_SHAPES]
    parameters = [each.astype(np.float32) for each in itertools.chain(*pairs)]
    velocities = [np.zeros_like(each) for each in parameters]
    for epoch in range(epochs):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            scores, pullback = network(layers, parameters, images[batch])
            gradients = pullback(cross_entropy_gradient(scores, labels[batch]))
            for parameter, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
                velocity *= MOMENTUM
                velocity += gradient
                parameter -= RATE * (1 - epoch / epochs) * velocity
    return parameters


def main(epochs: int = 40) -> None:
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 8 - 0.5).astype(np.float32).reshape(-1, 8, 8, 1)
    held_out, training = np.split(np.random.default_rng(0).permutation(len(images)), [HELD_OUT])
    print(f"A convolutional network, {epochs} epochs on {len(training):,} handwritten digits, {HELD_OUT} held out:")
    for layers in (WithKernels(), WithNumPy()):
        start = time.perf_counter()
        parameters = train(layers, images[training], labels[training], epochs)
        seconds = time.perf_counter() - start
        scores, _ = network(layers, parameters, images[held_out])
        print(f"  {layers.name:<16} {np.mean(scores.argmax(axis=1) == labels[held_out]):.1%} right, in {seconds:.2f} s")


if __name__ == "__main__":
    main()
