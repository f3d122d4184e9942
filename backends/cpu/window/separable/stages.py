"""The steps of a pass along one dim, once its method and its tile are chosen."""

import functools

from adjoint_kernels.backends.cpu.planning import ceil_div, round_up
from adjoint_kernels.backends.cpu.window.problem import interior
from adjoint_kernels.backends.cpu.window.records import Doubling, Stretch
from adjoint_kernels.plugin import Sliding, WindowAxis

_MOST_TAPS = 10  # of one step: the kernel's MOST_DOUBLED_TAPS
_COPIES = (3, 4, 5)  # of the step before. With fewer there are too many steps, and with more too many loads.
_STEP_LOADS = 2  # what starting a step and storing its results cost


def stretches(axis: WindowAxis, tile: int, segments: int) -> list[Stretch]:
    """Segments share their sweeps, so they must have no edge, and must all start alike among any holes."""
    if segments == 1:
        return [Stretch(0, axis.outputs, tile, 1)]
    assert isinstance(axis, Sliding)
    inside, unit, edge_tile = interior(axis), segments * axis.base_dilation, ceil_div(tile, segments)
    end = inside.stop - len(inside) % unit
    return [
        Stretch(0, inside.start, edge_tile, 1),
        Stretch(inside.start, end, round_up(tile, unit), segments),
        Stretch(end, axis.outputs, edge_tile, 1),
    ]


@functools.lru_cache(maxsize=256)
def doublings(window: int, may_overlap: bool) -> list[Doubling]:
    """The steps with the fewest loads."""
    ways = [[Doubling(window, [], list(range(window)))]] if window <= _MOST_TAPS else []
    for copies in _COPIES if window > max(_COPIES) else ():
        part = ceil_div(window, copies) if may_overlap else window // copies
        of_last = [min(copy * part, window - part) for copy in range(copies)]
        ways.append([*doublings(part, may_overlap), Doubling(window, of_last, list(range(copies * part, window)))])
    return min(ways, key=lambda steps: sum(len(step.of_last) + len(step.of_row) + _STEP_LOADS for step in steps))
