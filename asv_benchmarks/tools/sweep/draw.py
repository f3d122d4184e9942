"""What the sweep's calls are made of."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

Option = TypeVar("Option")

MOST_VALUES = 2**20


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    options: dict[str, Any]

    def __str__(self) -> str:
        given = [*map(_described, self.args), *(f"{name}={_described(each)}" for name, each in self.options.items())]
        return f"{self.name}({', '.join(given)})"

    def of(self, module: Any) -> Callable[[], Any]:
        function = getattr(module, self.name)
        return lambda: function(*self.args, **self.options)


def _described(value: Any) -> str:
    if not getattr(value, "ndim", 0):
        return repr(value)
    is_dense = value.flags.c_contiguous if isinstance(value, np.ndarray) else value.is_contiguous()
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{'' if is_dense else ' strided'}"


class Draw(random.Random):
    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.arrays = np.random.default_rng(self.getrandbits(64))

    def one(self, *options: Option) -> Option:
        return self.choice(options)

    def chance(self, share: float) -> bool:
        return self.random() < share

    def scale(self, least: float, most: float) -> float:
        """Each order of magnitude is as likely as any other."""
        return math.exp(self.uniform(math.log(least), math.log(max(most, least))))

    def size(self, least: int, most: float) -> int:
        return round(self.scale(least, most))

    def shape(self, rank: int, most: float = MOST_VALUES) -> tuple[int, ...]:
        """Half of them have axes of about one length. The rest are as uneven as can be."""
        values, spread = self.scale(8, most), self.one(0.1, 3.0)
        shares = [self.lognormvariate(0, spread) for _ in range(rank)]
        return tuple(max(round(values ** (share / sum(shares))), 1) for share in shares)

    def array(self, shape: Sequence[int], dtype: str) -> Any:
        """Mostly in C order, but sometimes in Fortran's, or with gaps."""
        values = (self.arrays.random(shape) < 0.5 if dtype == "bool" else self.arrays.random(shape) * 100).astype(dtype)
        layout = self.one("C", "C", "C", "C", "F", "gaps")
        return np.repeat(values, 2, -1)[..., ::2] if layout == "gaps" else np.asarray(values, order=layout)  # type: ignore[call-overload]
