"""Run the conformance suite on a backend. The exit status is 0 if some case passed and none failed."""

import argparse
import sys
from collections.abc import Sequence

from adjoint_kernels.registry.protocol import BackendError
from adjoint_kernels.testing.report import check_backend


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m adjoint_kernels.testing", description=__doc__)
    parser.add_argument("backend", help="its name, such as cpu")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="run the cases with all these words")
    parser.add_argument("--skip", nargs="+", default=[], metavar="WORD", help="leave out those with any of these")
    parser.add_argument("--seed", type=int, default=0, help="draw other shapes, layouts and values")
    parser.add_argument("--verbose", "-v", action="store_true", help="name each case before it runs")
    options = parser.parse_args(arguments)
    try:
        only, skip = " ".join(options.only), " ".join(options.skip)
        report = check_backend(options.backend, only=only, skip=skip, seed=options.seed, verbose=options.verbose)
    except (BackendError, ValueError) as error:
        parser.error(str(error))
    print(report)
    return 0 if report else 1


if __name__ == "__main__":
    sys.exit(main())
