"""A short run of the generated calls, and the faults that longer ones have found."""

import subprocess
import sys

import numpy as np
import pytest
from support import TESTS, assert_same
from support.processes import on_linux

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.backends.reference import ReferenceBackend
from fuzz.checks import check
from fuzz.draw import call
from fuzz.recipes import RECIPES


@on_linux
def test_generated_calls(cpu):
    seed = sum(cpu.encode()) * 1000
    command = [sys.executable, "-m", "fuzz", "--isa", cpu, "--seed", str(seed), "--cases", "2700", "--seconds", "60"]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_public_function_that_takes_arguments_is_driven():
    within_others = {"vjp", "jvp", "explain", "use_backend", "get_num_threads", "set_num_threads", "patch"}
    assert {name for name in K.__all__ if name.islower()} - set(RECIPES) - within_others == {"available_backends"}


class OffByOne(ReferenceBackend):
    def plan(self, task):
        plan = super().plan(task)

        def run(*arrays):
            plan.run(*arrays)
            arrays[-1][(*[slice(1)] * arrays[-1].ndim, ...)] += np.ones((), arrays[-1].dtype)

        return plan._replace(run=run)


@pytest.mark.parametrize("name", ["reduce_window", "avg_pool", "scatter_reduce", "fully_connected", "define"])
def test_one_wrong_element_is_noticed(name):
    with pytest.raises(AssertionError, match="1 are wrong"):
        for seed in range(5):
            check(name, seed, OffByOne(), elements=10_000)


def flat_image(draw):
    draw.differentiates, x = True, np.full((4, 12, 2), 16, "float16")
    return call(K.warp, x, np.float32([[0.75, 0.75]]), (340,), order=3, pad_mode="reflect", axis=1), (x,)


def close_pairs(draw):
    draw.differentiates, draw.flavour, pair = True, "smooth", tuple(1 + draw.arrays.random((2, 50)) / 100)
    return call(K.reduce_window, pair, "corr", 2), pair


@pytest.mark.parametrize("recipe", [flat_image, close_pairs])
def test_a_slope_of_zero_is_allowed_the_rounding_of_its_terms(cpu, monkeypatch, recipe):
    def check_some(cancels):
        def drawn(draw):
            found, operands = recipe(draw)
            return found._replace(cancelling=operands * cancels)

        monkeypatch.setitem(RECIPES, "drawn", drawn)
        for seed in range(8):
            check("drawn", seed, CpuBackend(cpu))

    check_some(cancels=True)
    with pytest.raises(AssertionError, match="vjp"):
        check_some(cancels=False)


@pytest.mark.parametrize("rank", [33, 64])
def test_as_many_axes_as_numpy_has(backend, rank):
    x = np.arange(3.0).reshape((3,) + (1,) * (rank - 1))
    assert_same(K.gather(x, [2, 0]), x[::-2])
    assert_same(K.scatter_along_axis(x, x.astype(int), x, 0), 2 * x)
    assert_same(K.fully_connected(x, [[2.0]]), 2 * x)


@pytest.mark.parametrize(
    "deepen",
    [
        lambda x: K.expand_dims(x, 0),
        lambda x: K.gather(x, [[0]]),
        lambda x: K.scatter_add(x, [[0]], 1.0),
        lambda x: K.sum(x.astype(complex)),
    ],
)
def test_more_axes_are_refused(deepen):
    with pytest.raises(ValueError, match=r"would have 6\d axes, but .* at most 6\d"):
        deepen(np.ones((1,) * 64))


def test_an_option_that_is_no_valid_unicode_is_named():
    with pytest.raises(ValueError, match="mode must be one of"):
        K.gather(np.ones(2), np.zeros(1, int), mode="\ud800")


def test_the_gradient_of_an_empty_batch_counts_no_terms(cpu):
    x = np.empty((0, 2**40 + 1, 5, 2))
    result, pullback = K.vjp(K.adaptive_avg_pool, x, (4, 2), channels_last=True)
    assert pullback(result)[0].shape == x.shape
