"""The libraries that the drop-ins stand in for, which take whatever does not run here."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, ParamSpec

from adjoint_kernels.arrays.conversion import unlabelled
from adjoint_kernels.arrays.kinds import NUMPY, kind_of
from adjoint_kernels.lazy import import_module
from adjoint_kernels.patching.seams import original_of

Parameters = ParamSpec("Parameters")


class Unsupported(Exception):
    """Raised, before anything is written, for a call that only the original can take."""


class Original(NamedTuple):
    """A package of functions on NumPy arrays. It is imported only when one of its names is needed."""

    package: str
    dropin: str
    """The module that stands in for it."""
    version: str
    """The release whose interface that follows, for a program that asks where the package is not installed."""
    homes: tuple[str, ...]
    """The submodules that define its functions. A program may have rebound the package's own names to the drop-in's."""
    functions: tuple[str, ...]

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Run the original's function, for a call that cannot run here."""
        for value in (*args, *kwargs.values()):
            for leaf in value if isinstance(value, tuple) else (value,):
                if (kind := kind_of(unlabelled(leaf))) is not NUMPY:
                    raise TypeError(
                        f"this call of {name} does not run in adjoint-kernels, and {self.package} takes only NumPy "
                        f"arrays, not {kind.name} ones; convert the array yourself"
                    )
        return original_of(self._function(name))(*args, **kwargs)

    def or_original(self, function: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
        """For a function that finds out as it goes that a call is `Unsupported`."""

        @functools.wraps(function)
        def either(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
            with contextlib.suppress(Unsupported):
                return function(*args, **kwargs)
            return self.call(function.__name__, *args, **kwargs)

        return either

    def attribute(self, name: str) -> Any:
        """The drop-in's `__getattr__`."""
        if name in self.functions:
            found = self._forwarder(name)
        elif name.startswith("_") and name != "__version__":
            raise AttributeError(f"module {self.dropin!r} has no attribute {name!r}")
        else:
            try:
                found = getattr(self._imported(self.package, name), name)
            except ImportError as error:
                if name == "__version__":
                    return self.version
                raise AttributeError(str(error)) from None
        setattr(sys.modules[self.dropin], name, found)
        return found

    def others(self, here: Sequence[str]) -> list[str]:
        return [name for name in self.functions if name not in here]

    def _forwarder(self, name: str) -> Callable[..., Any]:
        """It exists even without the original, so that only a program that calls it needs that."""

        def forward(*args: Any, **kwargs: Any) -> Any:
            return self.call(name, *args, **kwargs)

        try:
            functools.update_wrapper(forward, self._function(name), updated=())
        except ImportError as error:
            forward.__doc__ = str(error)
        forward.__module__, forward.__name__, forward.__qualname__ = self.dropin, name, name
        return forward

    @functools.cache  # noqa: B019  (an original lives as long as its module)
    def _function(self, name: str) -> Any:
        for home in self.homes:
            if function := getattr(self._imported(f"{self.package}.{home}", name), name, None):
                return function
        raise ImportError(f"{name} does not run in adjoint-kernels, and the installed {self.package} lacks it")

    def _imported(self, module: str, name: str) -> ModuleType:
        """A program may have put the drop-in in the package's place, so that other libraries import it."""
        is_shadowed = sys.modules.get(self.package) is sys.modules[self.dropin]
        if is_shadowed:
            del sys.modules[self.package]
        try:
            return import_module(module)
        except ImportError as error:
            raise ImportError(
                f"this use of {name} does not run in adjoint-kernels, so it needs {self.package}, "
                f"which is not installed or cannot be imported ({error})"
            ) from None
        finally:
            if is_shadowed:
                sys.modules[self.package] = sys.modules[self.dropin]


SCIPY = Original(
    "scipy.ndimage",
    "adjoint_kernels.dropin.ndimage",
    "1.17.0",
    ("_filters", "_fourier", "_interpolation", "_measurements", "_morphology"),
    tuple(
        """
        affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes binary_hit_or_miss
        binary_opening binary_propagation black_tophat center_of_mass convolve convolve1d correlate correlate1d
        distance_transform_bf distance_transform_cdt distance_transform_edt extrema find_objects fourier_ellipsoid
        fourier_gaussian fourier_shift fourier_uniform gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
        gaussian_laplace generate_binary_structure generic_filter generic_filter1d generic_gradient_magnitude
        generic_laplace geometric_transform grey_closing grey_dilation grey_erosion grey_opening histogram
        iterate_structure label labeled_comprehension laplace map_coordinates maximum maximum_filter maximum_filter1d
        maximum_position mean median median_filter minimum minimum_filter minimum_filter1d minimum_position
        morphological_gradient morphological_laplace percentile_filter prewitt rank_filter rotate shift sobel
        spline_filter spline_filter1d standard_deviation sum sum_labels uniform_filter uniform_filter1d value_indices
        variance vectorized_filter watershed_ift white_tophat zoom
        """.split()  # noqa: SIM905
    ),
)
BOTTLENECK = Original(
    "bottleneck",
    "adjoint_kernels.dropin.bottleneck",
    "1.6.0",
    ("move", "reduce", "nonreduce", "nonreduce_axis"),
    tuple(
        """
        allnan anynan argpartition median move_argmax move_argmin move_max move_mean move_median move_min move_rank
        move_std move_sum move_var nanargmax nanargmin nanmax nanmean nanmedian nanmin nanrankdata nanstd nansum nanvar
        partition push rankdata replace ss
        """.split()  # noqa: SIM905
    ),
)
