"""How the cost grows with the window, with a product's inner size, and with the input."""

from typing import Any

from asv_benchmarks.measures import Measured, Timed, Trial
from asv_benchmarks.variants import TYPICAL, typical
from asv_benchmarks.work import Filter, Linear, Moving


class WindowLength(Timed):
    """Flat, if the cost of an element does not depend on the window."""

    param_names = ("reducer", "length")
    params = (["sum", "max", "argmax"], [3, 10, 100, 1000, 10_000])

    def trial(self, *params: Any) -> Trial:
        return Trial(Moving((1_000_000,), *params))


class WindowSide(Timed):
    param_names = ("reducer", "side")
    params = (["sum", "max"], [3, 7, 15, 31, 101])

    def trial(self, *params: Any) -> Trial:
        reducer, side = params
        return Trial(Filter((1080, 1920), reducer, (side, side)))


class InnerSize(Timed):
    """Proportional to k, if slicing keeps a long product in cache."""

    param_names = ("weights", "k")
    params = (["plain", "packed"], [256, 1024, 4096, 16_384, 65_536])

    def trial(self, *params: Any) -> Trial:
        weights, k = params
        return Trial(Linear((64, k), 128, packed=weights == "packed"))


class InputSize(Measured):
    param_names = ("family", "pass", "times")
    params = (list(TYPICAL), ["forward", "gradient"], [1, 10])

    def trial(self, *params: Any) -> Trial:
        family, passes, times = params
        return Trial(typical(family, passes).scaled(times))
