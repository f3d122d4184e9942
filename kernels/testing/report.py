"""Run the cases on a backend, and count what came of them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from adjoint_kernels import registry
from adjoint_kernels.registry.protocol import Backend
from adjoint_kernels.testing.cases import select_cases
from adjoint_kernels.testing.runner import Outcome, check_case

_FAILURES_SHOWN = 10


class Report(NamedTuple):
    """True if some case passed and none failed. Prints as the first failures and a table of counts."""

    backend: str
    outcomes: tuple[Outcome, ...]

    @property
    def passed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "passed"]

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "failed"]

    @property
    def not_supplied(self) -> list[Outcome]:
        """The cases that the backend declined. Nothing ran for them."""
        return [outcome for outcome in self.outcomes if outcome.status == "not supplied"]

    def __bool__(self) -> bool:
        return bool(self.passed) and not self.failed

    def __str__(self) -> str:
        lines = list(map(str, self.failed[:_FAILURES_SHOWN]))
        if len(self.failed) > _FAILURES_SHOWN:
            lines.append(f"and {len(self.failed) - _FAILURES_SHOWN} more failures")
        for primitive in dict.fromkeys(type(outcome.case.primitive) for outcome in self.outcomes):
            its = (outcome for outcome in self.outcomes if type(outcome.case.primitive) is primitive)
            lines.append(f"{primitive.__name__:<13}{_counts(its, 5)}")
        return "\n".join([*lines, f"{self.backend}: {_counts(self.outcomes, 0)}"])

    def __repr__(self) -> str:
        return str(self)  # which is what pytest shows for `assert report`


def _counts(outcomes: Iterable[Outcome], width: int) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return ", ".join(f"{counts[status]:{width}} {status}" for status in ("passed", "failed", "not supplied"))


def check_backend(
    backend: str | Backend, *, only: str = "", skip: str = "", seed: int = 0, verbose: bool = False
) -> Report:
    """Check a backend, given by name or as an object, on the cases that `select_cases` gives.

    `verbose` prints each case's name before it runs, so the last line names any that ends the process.

    >>> report = check_backend("reference", only="AxisReduce mean float32", skip="large")
    >>> bool(report), report.failed, report.not_supplied
    (True, [], [])
    """
    resolved = registry.resolve(backend)
    if isinstance(resolved, str):
        raise ValueError(f"backend must name one backend, such as 'cpu', not {backend!r}")
    outcomes = []
    for case in select_cases(only, skip, seed):
        if verbose:
            print(case.name, end=": ", flush=True)
        outcomes.append(check_case(resolved, case))
        if verbose:
            print(outcomes[-1].status)
    return Report(resolved.name, tuple(outcomes))
