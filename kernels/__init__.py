"""Fast moving statistics, image filters, pooling, scatters, graph and dense layers, each with exact gradients."""

import importlib.util
from typing import TYPE_CHECKING

from adjoint_kernels.lazy import import_module as _import_module
from adjoint_kernels.patching import load_ipython_extension as load_ipython_extension
from adjoint_kernels.patching import patch as patch
from adjoint_kernels.patching import unload_ipython_extension as unload_ipython_extension
from adjoint_kernels.patching.imports import when_imported as _when_imported
from adjoint_kernels.version import __version__ as __version__

if TYPE_CHECKING:
    from adjoint_kernels.public import *  # noqa: F403
    from adjoint_kernels.public import __all__ as __all__
else:

    def __getattr__(name):
        """The ops are imported on first use, so that a patched program starts as fast as it did, and before NumPy."""
        if not name.startswith("_") and name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = _import_module(f"{__name__}.public")
            globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*__getattr__("__all__"), *globals()})


# It must know of our threads before it is asked to limit them, which may be before the first call here.
_when_imported("threadpoolctl", lambda: _import_module(f"{__name__}.thread_limits"))
