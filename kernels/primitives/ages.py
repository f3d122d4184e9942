"""How long ago a moving extreme was."""

from typing import NamedTuple

from adjoint_kernels.dtypes import DType, for_mean
from adjoint_kernels.primitives.geometry import Shape, Spec


class Ages(NamedTuple):
    """For the `window` terms along `axis` that end at each one, the number of steps back to their extreme.

    `reducer` is max or min. NaN counts as the infinity that loses, and the latest of equal terms wins. A window with
    fewer than `min_count` other terms gives NaN. `source` is float32, float64, int32 or int64. It is asked only of
    backends for the CPU.
    """

    shape: Shape
    axis: int
    reducer: str
    window: int
    min_count: int
    source: DType

    @property
    def dtype(self) -> DType:
        return for_mean(self.source)

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec(self.shape, self.source),)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.shape, self.dtype),)
