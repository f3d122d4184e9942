"""`python -m adjoint_kernels`: the version, backends, instruction set and threads."""

import sys

from adjoint_kernels import BackendError, __version__, available_backends, get_num_threads, registry
from adjoint_kernels.backends import cpu


def main() -> None:
    print(f"adjoint-kernels {__version__}")
    for name, availability in available_backends().items():
        print(f"backend {name}: {availability}")
    try:
        requested = registry.requested()
        print(f"selected backend: {requested.name if requested else 'auto'}")
        print(f"instruction set: {cpu.load().isa}")
        print(f"threads: {get_num_threads()}")
    except (BackendError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
