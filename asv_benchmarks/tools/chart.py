"""Speed-ups as bars that start from 1, on a logarithmic axis, so that a loss points the other way."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIN, LOSS, FAINT = "#2a7ab9", "#d1495b", "#666666"
ROW_INCHES, MARGIN_INCHES, COLUMN_INCHES = 0.215, 1.1, 6.2
TALLEST_COLUMN = 20  # in bars; a chart with more has two columns
TICKS = (0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Bar(NamedTuple):
    workload: str
    speedup: float
    peer: str


class Panel(NamedTuple):
    title: str
    bars: list[Bar]


def height(panels: list[Panel]) -> float:
    return sum(len(panel.bars) + 1.5 for panel in panels)


def in_columns(panels: list[Panel]) -> list[list[Panel]]:
    if len(panels) == 1 or height(panels) <= TALLEST_COLUMN:
        return [panels]
    splits = ([panels[:cut], panels[cut:]] for cut in range(1, len(panels)))
    return min(splits, key=lambda columns: max(map(height, columns)))


def draw_column(axes: Axes, panels: list[Panel], rows: float) -> None:
    row, labels = 0.0, {}
    beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
    for panel in panels:
        axes.annotate(panel.title, (1, row), weight="bold", fontsize=11, **beside)
        for bar in panel.bars:
            row += 1
            labels[row] = bar.workload
            axes.barh(row, bar.speedup - 1, left=1, height=0.72, color=WIN if bar.speedup >= 1 else LOSS)
            ratio = axes.annotate(f"{bar.speedup:.2f}x", (max(bar.speedup, 1), row), fontsize=9, **beside)
            axes.annotate(bar.peer, (1, 0.5), xycoords=ratio, fontsize=7.5, color=FAINT, **beside)
        row += 1.5
    axes.set_yticks(list(labels), list(labels.values()), fontsize=9)
    axes.set_ylim(rows - 0.7, -0.8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)


def draw(panels: list[Panel], hardware: str, path: Path) -> None:
    columns = in_columns(panels)
    speedups = [bar.speedup for panel in panels for bar in panel.bars]
    rows = max(map(height, columns))
    figure = Figure((COLUMN_INCHES * len(columns), MARGIN_INCHES + ROW_INCHES * rows), layout="constrained")
    for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        axes.set_xscale("log")
        axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
        axes.minorticks_off()
        axes.set_xlim(min(*speedups, 1) / 1.1, max(*speedups, 2) ** 1.25)  # with room for the labels
        draw_column(axes, column, rows)
    figure.suptitle("Speed-up over the fastest peer on each workload", weight="bold", fontsize=13)
    figure.supxlabel(f"Headings give geometric means.\n{hardware}.", fontsize=9, color=FAINT)
    figure.savefig(path, dpi=110)
