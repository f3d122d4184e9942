"""Lets threadpoolctl limit the cpu backend's threads."""

from threadpoolctl import LibController, register

from adjoint_kernels.backends.thread_count import configure
from adjoint_kernels.pyx import runtime
from adjoint_kernels.version import __version__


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
