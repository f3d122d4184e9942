"""What became of the calls that were made under one patch."""

import sys
from collections import defaultdict
from typing import Any

_HEADINGS = "function", "taken", "seconds", "passed on", "seconds", "why"


class Log:
    def __init__(self, warns: bool) -> None:
        self.calls: defaultdict[tuple[str, str | None], list[Any]] = defaultdict(lambda: [0, 0.0])
        """Their number and seconds, by function and by the reason for passing them on, which is None if taken."""
        self._refusals: dict[str, str] = {}
        self._warns = warns

    def leave_alone(self, library: str, reason: str) -> None:
        line = f"{library} is left alone: {reason}"
        if self._warns and library not in self._refusals:
            print(f"adjoint_kernels: {line}", file=sys.stderr)
        self._refusals[library] = line

    def counts(self) -> dict[str, tuple[int, int]]:
        return {name: (taken[0], _totals(passed)[0]) for name, taken, passed in self._functions()}

    def table(self) -> str:
        rows = [_HEADINGS]
        for name, taken, passed in self._functions():
            why = "; ".join(f"{reason} ({calls})" for reason, (calls, _) in passed.items())
            rows.append((name, *_cells(*taken), *_cells(*_totals(passed)), why))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), why]).rstrip()
            for name, *figures, why in rows
        ]
        return "\n".join([*(lines if rows[1:] else ["No patched function was called."]), *self._refusals.values()])

    def _functions(self) -> list[tuple[str, list[Any], dict[Any, list[Any]]]]:
        reasons: defaultdict[str, dict[str | None, list[Any]]] = defaultdict(dict)
        for (name, reason), tally in self.calls.copy().items():
            reasons[name][reason] = tally
        return [(name, tallies.pop(None, [0, 0.0]), tallies) for name, tallies in sorted(reasons.items())]


def _totals(tallies: dict[Any, list[Any]]) -> tuple[int, float]:
    return sum(calls for calls, _ in tallies.values()), sum(seconds for _, seconds in tallies.values())


def _cells(calls: int, seconds: float) -> tuple[str, str]:
    return str(calls), f"{seconds:.3f}" if calls else ""
