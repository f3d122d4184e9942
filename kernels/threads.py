"""The cpu backend's thread count. It never changes a result's bits."""

from typing import SupportsIndex

from adjoint_kernels.arguments import integer
from adjoint_kernels.backends.thread_count import MOST_THREADS, configure, set_count
from adjoint_kernels.pyx import runtime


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
