"""The race's table and chart."""

import importlib.metadata
import json
import platform
import re
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import adjoint_kernels
from asv_benchmarks.tools import machine, peers
from asv_benchmarks.work import Work

OURS = "adjoint-kernels"
FOLDER = machine.ROOT / "build/peers"
PAGE, CHART = machine.ROOT / "docs/performance.md", machine.ROOT / "docs/images/peers.png"
LOST_RATIO, CALL_SECONDS = 0.9, 1e-6


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-4 else f"{seconds * 1e3:.3g} ms"


@dataclass(frozen=True)
class Standing:
    """Each contender's time on one workload."""

    seconds: dict[str, float]

    @classmethod
    def median(cls, runs: list[Self]) -> Self:
        return cls({name: statistics.median(run.seconds[name] for run in runs) for name in runs[0].seconds})

    @property
    def peers(self) -> list[str]:
        """The fastest first."""
        return sorted(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.peers[0]] / self.seconds[OURS]

    @property
    def is_lost(self) -> bool:
        """By more than noise, and by more than the cost of a call."""
        return self.speedup < LOST_RATIO and self.seconds[OURS] * (1 - self.speedup) > CALL_SECONDS

    def __str__(self) -> str:
        others = "; ".join(f"{name} {duration(self.seconds[name])}" for name in self.peers)
        return f"{self.speedup:6.2f}x {duration(self.seconds[OURS]):>9} | {others}"


Standings = dict[str, Standing]


class Conditions(NamedTuple):
    hardware: str
    software: str
    runs: int
    seed: int | None
    """If the workloads were drawn."""


def conditions(runs: int, seed: int | None) -> Conditions:
    distributions = [peers.LIBRARIES[library] for library in peers.installed()]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in distributions)
    return Conditions(
        f"{machine.processor()}, {adjoint_kernels.get_num_threads()} threads, {machine.instruction_set()} kernels",
        f"{OURS} {adjoint_kernels.__version__}, Python {platform.python_version()} on {platform.system()}, {versions}",
        runs,
        seed,
    )


def by_family(standings: Standings) -> dict[str, Standings]:
    families: dict[str, Standings] = {}
    for name, standing in standings.items():
        families.setdefault(name.partition("/")[0], {})[name] = standing
    return families


def mean_speedup(standings: Standings) -> float:
    return statistics.geometric_mean(standing.speedup for standing in standings.values())


def markdown(header: list[str], alignment: str, rows: list[list[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def summary(standings: Standings) -> str:
    rows = []
    for family, members in by_family(standings).items():
        speedups = [standing.speedup for standing in members.values()]
        ratios = mean_speedup(members), min(speedups), max(speedups)
        lost = statistics.mean(standing.is_lost for standing in members.values())
        rows.append([family, str(len(members)), *(f"{ratio:.2f}x" for ratio in ratios), f"{lost:.0%}"])
    return markdown(["Family", "Workloads", "Speed-up (geometric mean)", "Worst", "Best", "Lost"], "lrrrrr", rows)


def details(standings: Standings, workloads: dict[str, Work]) -> str:
    rows = []
    for name, standing in standings.items():
        rival = standing.peers[0]
        ours, theirs = duration(standing.seconds[OURS]), duration(standing.seconds[rival])
        rows.append([name, workloads[name].describe(), ours, rival, theirs, f"{standing.speedup:.2f}x"])
    return markdown(["Workload", "Work", "Ours", "Fastest peer", "Its time", "Speed-up"], "llrlrr", rows)


def caption(measured: Conditions) -> str:
    runs = "One run" if measured.runs == 1 else f"The median of {measured.runs} runs"
    seed = "" if measured.seed is None else f", with seed {measured.seed},"
    return f"{runs}{seed} on {measured.hardware}.\nVersions: {measured.software}."


def with_tables(page: str, kind: str, text: str) -> str:
    """The page with `text` between the markers for that kind of workloads, which are added if it has none."""
    begin, end = f"<!-- make bench-peers writes the {kind} workloads from here -->", "<!-- to here -->"
    region = f"{begin}\n\n{text}\n\n{end}"
    replaced, count = re.subn(f"{begin}.*?{end}", lambda _: region, page, flags=re.DOTALL)
    return replaced if count else f"{page}\n{region}\n"


def draw(standings: Standings, measured: Conditions, path: Path) -> None:
    from asv_benchmarks.tools import chart  # only this needs Matplotlib

    panels = [
        chart.Panel(
            f"{family}: {mean_speedup(members):.2f}x",
            [chart.Bar(name.partition("/")[2], s.speedup, s.peers[0]) for name, s in members.items()],
        )
        for family, members in by_family(standings).items()
    ]
    chart.draw(panels, measured.hardware, path)


def write(standings: Standings, workloads: dict[str, Work], measured: Conditions, to_docs: bool) -> None:
    """The page gets only the summary of drawn workloads, which have no chart either."""
    brief, is_drawn = f"{summary(standings)}\n\n{caption(measured)}", measured.seed is not None
    whole = f"{brief}\n\n{details(standings, workloads)}"
    seconds = {name: standing.seconds for name, standing in standings.items()}
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "times.json").write_text(json.dumps({**measured._asdict(), "seconds": seconds}, indent=1))
    (FOLDER / "table.md").write_text(f"{whole}\n", "utf-8")
    if not is_drawn:
        draw(standings, measured, FOLDER / CHART.name)
    print(f"\n{summary(standings)}\n\nWrote the table and every contender's time to {FOLDER}")
    if to_docs:
        kind, text = ("drawn", brief) if is_drawn else ("fixed", whole)
        PAGE.write_text(with_tables(PAGE.read_text("utf-8"), kind, text), "utf-8")
        if not is_drawn:
            shutil.copy(FOLDER / CHART.name, CHART)
        print(f"Updated {PAGE}")
