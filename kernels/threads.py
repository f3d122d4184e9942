"""The cpu backend's thread count. It never changes a result's bits."""

import contextlib
from typing import SupportsIndex

from adjoint_kernels.arguments import integer
from adjoint_kernels.backends.thread_count import MOST_THREADS, configure, set_count
from adjoint_kernels.pyx import runtime
from adjoint_kernels.version import __version__


def set_num_threads(n: SupportsIndex) -> None:
    """Let each call use up to `n` threads, in the whole process.

    >>> before = get_num_threads()
    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(before)
    """
    count = integer("n", n, least=1)
    if count > MOST_THREADS:
        raise ValueError(f"n must be at most {MOST_THREADS}, not {count}")
    set_count(count)


def get_num_threads() -> int:
    """How many threads a call from this thread may use.

    >>> get_num_threads() >= 1
    True
    """
    configure()
    return runtime.threads()


# It must know of these threads before it is asked to limit them, which may be before the first call here.
with contextlib.suppress(ImportError):
    from threadpoolctl import LibController, register

    class _Controller(LibController):  # type: ignore[misc]
        user_api, internal_api = "openmp", "adjoint_kernels"  # as with OpenMP, a limit holds for the calling thread
        filename_prefixes, check_symbols = ("runtime.",), ("adjoint_kernels_runtime",)

        def get_num_threads(self) -> int:
            configure()
            return runtime.own_threads()

        def set_num_threads(self, num_threads: int) -> None:
            runtime.limit_threads(max(num_threads, 1) if num_threads < runtime.thread_setting() else 0)

        def get_version(self) -> str:
            return __version__

    register(_Controller)
