"""Complex windows that kernels cannot take as pairs of floats."""

from collections.abc import Sequence
from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Array


class ComplexSum(Wrapper[WindowReduce]):
    """A windowed sum with a complex `init`."""

    algorithm = "init added afterwards"

    def run(self, *operands: Array) -> Array:
        return apply(InParts(self.inner) if needs_parts(self.inner) else self.inner, *operands) + self.argument


def needs_parts(window: Any) -> bool:
    has_constant = window.border is not None and window.border.value != 0
    has_complex_weights = any(each.dtype.kind == "c" for each in getattr(window, "weights", ()))
    return window.dtype.kind == "c" and (has_constant or has_complex_weights)


class InParts(Wrapper[Any]):
    """A sum, a mean or a correlation whose weights are complex, or whose constant differs between the parts."""

    algorithm = "the real and imaginary parts, one at a time"

    @property
    def primitives(self) -> tuple[Any, ...]:
        return (self._on_part(0),)

    def _on_part(self, value: float) -> Any:
        window, real = self.inner, dtypes.real
        window = window._replace(source=real(window.source), dtype=real(window.dtype))
        if not isinstance(window, WindowReduce):
            window = window._replace(weights=tuple(each._replace(dtype=real(each.dtype)) for each in window.weights))
        return window._replace(border=window.border and window.border._replace(value=value))

    def run(self, x: Array, *weights: Array) -> Array:
        value = complex(self.inner.border.value if self.inner.border else 0)
        x = cast(x, self.inner.source)
        return self._summed(x.real, value.real, (), weights) + 1j * self._summed(x.imag, value.imag, (), weights)

    def _summed(self, x: Array, value: float, real: Sequence[Array], others: Sequence[Array]) -> Array:
        """Over each way to take one part of each of `others`."""
        if not others:
            return apply(self._on_part(value), x, *real)
        first, *rest = others
        if spec_of(first).dtype.kind != "c":
            return self._summed(x, value, (*real, first), rest)
        return self._summed(x, value, (*real, first.real), rest) + 1j * self._summed(
            x, value, (*real, first.imag), rest
        )
