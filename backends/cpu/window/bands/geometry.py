"""Sees a window task as planes, lines and columns, and cuts it into slabs, bands and strips."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target, ceil_div, dtype_member, round_up
from adjoint_kernels.backends.cpu.window.bands.records import Banding, Batch, Divisor, Extent, Factors
from adjoint_kernels.backends.cpu.window.steps import Steps
from adjoint_kernels.backends.cpu.window.tiled.tiles import PIXEL_BYTES, UNIT, Dim, aligned_pitch, dims_of
from adjoint_kernels.plugin import Array, Border, Layout, Plan, Sliding, dtypes

NARROW = tuple(map(np.dtype, ("uint8", "int16", "uint16")))  # the integers that the kernel reads as they lie
LEAST_SHARED, LONGEST = 3, 95  # windows: a shorter one has no lines to share, and van Herk's scans beat a longer one
_TOGETHER = {"none": 4, "three_taps": 4, "fours": 4, "eights": 8, "running": 4}  # windows, by the C++ `Sharing`
_PATCH_BYTES = 16  # that filling a margin may write beyond it
_TALLEST_BAND = 32  # lines; more would save little of its start
_HALO_SHARE = 3  # a cut is so many times as long as the inputs that it shares with the next, if its buffer allows
_SHORTEST_STRIP = 8  # vectors
_SLAB_TILES = 4  # the size of a slab, which is passed over only twice
_WORK_OF_CYCLE = 8  # bytes. A band starts at almost no cost, so threads repay sooner than they do on tiles.
_STRIP_TABLE_BYTES = 100  # in the kernel's list of them


class Image(NamedTuple):
    """Or a volume, or a batch of either. A line is contiguous: it has `pixel` values for each column."""

    batches: list[Dim]
    planes: Dim
    lines: Dim
    columns: Dim
    pixel: int

    @property
    def is_volume(self) -> bool:
        return self.planes is not UNIT

    @property
    def touched(self) -> list[Dim]:
        return [self.planes] * self.is_volume + [self.lines, self.columns]

    @property
    def row(self) -> int:
        """The values in a line of the source."""
        return self.columns.axis.size * self.pixel

    @property
    def batch(self) -> int:
        return math.prod([dim.axis.size for dim in self.batches])

    @property
    def outputs(self) -> int:
        return self.batch * math.prod([dim.axis.outputs for dim in self.touched]) * self.pixel

    @property
    def is_separable(self) -> bool:
        """Whether the dims before the columns can have a pass each."""
        return all(dim.axis.window >= LEAST_SHARED for dim in self.touched[:-1])

    def fills(self, lanes: int) -> bool:
        """Whether the first of those passes can read whole vectors."""
        is_flat = self.is_volume and self.lines.strides[0] == self.row
        return self.row * (min(self.lines.axis.window, self.lines.axis.size) if is_flat else 1) >= lanes


def _moves_by_one(axis: Any) -> bool:
    if not (isinstance(axis, Sliding) and axis.stride == axis.dilation == axis.base_dilation == 1):
        return False
    overhangs = axis.low, axis.reach.stop - axis.size
    return min(axis.size, axis.outputs) > 0 and min(overhangs) >= 0 and max(overhangs) < axis.window


def image_of(axes: Sequence[Any], source: Layout, result: Layout) -> Image | None:
    if not all(map(_moves_by_one, axes)) or max([axis.window for axis in axes], default=0) > LONGEST:
        return None
    dims, pixel = dims_of(axes, source, result), 1
    if dims and dims[-1].axis.untouched and dims[-1].strides[:2] == (1, 1):
        pixel = dims.pop().axis.size
    touched = [dim for dim in dims if not dim.axis.untouched]
    if len(touched) not in (2, 3) or touched[-1] is not dims[-1] or dims[-1].strides[:2] != (pixel, pixel):
        return None
    planes, lines, columns = (UNIT, *touched)[-3:]
    batches = [dim for dim in dims if dim.axis.untouched]
    return Image(batches, planes, lines, columns, pixel) if pixel * source.dtype.itemsize <= PIXEL_BYTES else None


class Arithmetic(NamedTuple):
    """`fold` and `sharing` name members of the C++ enums. The other fields are those of `Banding`."""

    fold: str
    source: dtypes.DType
    working: dtypes.DType
    finished: dtypes.DType
    dtype: dtypes.DType
    border: Border | None
    gap: dtypes.Scalar = 0
    """What stands for no term, where there is no border."""
    divisor: Divisor = Divisor()


class Bands:
    """`sharing` is for the planes and the lines. A vector of outputs takes about so many cycles."""

    def __init__(
        self,
        image: Image,
        arithmetic: Arithmetic,
        sharing: tuple[str, str],
        cycles: float,
        band_bytes: int,
        target: Target,
    ) -> None:
        self.image, self.arithmetic, self.sharing, self.target = image, arithmetic, sharing, target
        self.compiled, item = target.compiled("window"), arithmetic.working.itemsize
        self.lanes: int = self.compiled.VECTOR_BYTES // item
        self.moved = image.outputs * (arithmetic.source.itemsize + arithmetic.dtype.itemsize)
        self.work = self.moved + image.outputs / self.lanes * cycles * _WORK_OF_CYCLE
        self.halo = image.lines.axis.window - 1 if sharing[1] == "none" else 0
        """The lines that a band has beyond those of its outputs."""
        lines, columns, unit = image.lines.axis, image.columns.axis, _TOGETHER[sharing[1]]
        least = round_up(max(_HALO_SHARE * self.halo, unit), unit)
        widest = max(band_bytes // item // (least + self.halo), _SHORTEST_STRIP * self.lanes)
        self.strips = self._cuts(columns, widest // image.pixel)
        places = ceil_div(columns.outputs, self.strips) + columns.window - 1
        self.pitch = aligned_pitch(places * image.pixel + _PATCH_BYTES // item, self.lanes)
        self.slabs = self._slabs() if image.is_volume else 1
        fitting = min(band_bytes // item // self.pitch - self.halo, _TALLEST_BAND + _HALO_SHARE * self.halo)
        self.height = self._height(ceil_div(lines.outputs, self.slabs), max(fitting // unit * unit, least), unit)

    def _slabs(self) -> int:
        """Into which the lines are cut, for a slab to stay in a core's cache, and for many cores to have some each."""
        image, machine, together = self.image, self.target.machine, _TOGETHER[self.sharing[0]]
        fitting = _SLAB_TILES * machine.tile_bytes // (together * image.row * self.arithmetic.working.itemsize)
        turns = image.batch * ceil_div(image.planes.axis.outputs, together)
        wanted = ceil_div(min(machine.workers(self.work), machine.least_tasks), turns)
        return self._cuts(image.lines.axis, min(fitting, ceil_div(image.lines.axis.outputs, wanted)))

    def _height(self, lines: int, most: int, unit: int) -> int:
        """Bands are nearly equal. Where cores share an image they come in pairs, and are lower if they are too few."""
        bands, machine = ceil_div(lines, most), self.target.machine
        wanted = min(machine.workers(self.work), machine.least_tasks) // self.image.batch
        if wanted > 1 and not self.image.is_volume and lines >= 2 * self.halo:
            bands = round_up(max(bands, min(wanted, lines // max(_HALO_SHARE * self.halo, unit))), 2)
        return round_up(ceil_div(lines, bands), unit)

    def _cuts(self, axis: Sliding, most: int) -> int:
        """Each has the inputs that the border copies for it, which for a periodic one are at the other end."""
        border = self.arithmetic.border
        if border and border.mode == "wrap":
            return 1
        least = max(_HALO_SHARE * (axis.window - 1), axis.window, ceil_div(self.lanes, self.image.pixel))
        return max(min(ceil_div(axis.outputs, max(most, 1)), axis.outputs // least), 1)

    def taps(self, mask: Array | None = None) -> Array:
        """Their offsets in a band, in row-major order. `mask` has an axis for each of x."""
        lines, columns = self.image.lines, self.image.columns
        offsets = np.add.outer(np.arange(self.halo + 1) * self.pitch, np.arange(columns.axis.window) * self.image.pixel)
        if mask is None:
            return offsets.ravel()
        return offsets[np.moveaxis(mask, (lines.place, columns.place), (0, 1)).reshape(offsets.shape)]

    def _extent(self, dim: Dim, sharing: str, together: int, cuts: int) -> Extent:
        axis, (source_stride, result_stride, *_) = dim.axis, dim.strides
        place = axis.size, axis.outputs, axis.window, axis.low
        return Extent(*place, source_stride, result_stride, self.compiled.Sharing[sharing], together, cuts)

    def plan(self, steps: Steps, weights: Sequence[Factors] = (), instead: Callable[..., bool] | None = None) -> Plan:
        """`instead(arrays)` runs where the kernel refuses the weights."""
        image, own, machine = self.image, self.arithmetic, self.target.machine
        banding = Banding(
            batches=[Batch(dim.axis.size, *dim.strides[:2]) for dim in image.batches],
            planes=self._extent(image.planes, self.sharing[0], _TOGETHER[self.sharing[0]], 1),
            lines=self._extent(image.lines, self.sharing[1], self.height, self.slabs),
            columns=self._extent(image.columns, "none", 1, self.strips),
            pixel=image.pixel,
            pitch=self.pitch,
            steps=steps.in_buffers((self.height + self.halo) * self.pitch),
            fold=self.compiled.Fold[own.fold],
            weights=list(weights),
            divisor=own.divisor,
            padding=self.compiled.Padding[own.border.mode if own.border else "none"],
            constant=np.asarray(own.border.value if own.border else own.gap).astype(own.source).tobytes(),
            source=dtype_member(own.source),
            working=dtype_member(own.working),
            finished=dtype_member(own.finished),
            dtype=dtype_member(own.dtype),
            prefetches=self.moved > machine.shared_cache_bytes,
            operands=1 + max([each.operand for each in weights], default=0),
            tasks=machine.tasks(self.work),
        )
        kernel, table_bytes = self.compiled.bands(banding), self.strips * _STRIP_TABLE_BYTES
        details = f" in {own.working.type.__name__}, {self.height} lines at a time"
        details += ", in registers" * (not steps.steps)
        return self.target.driven(kernel, self.work, details, instead, table_bytes)
