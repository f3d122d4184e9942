"""Plans separable correlations on bands."""

import functools

from adjoint_kernels.backends.cpu.planning import dtype_member
from adjoint_kernels.backends.cpu.window.bands.geometry import NARROW, Arithmetic, Bands, Image, image_of
from adjoint_kernels.backends.cpu.window.bands.records import Factors
from adjoint_kernels.backends.cpu.window.steps import Steps
from adjoint_kernels.backends.cpu.window.tiled.correlation.job import STORE_CYCLES, Job, on_fault
from adjoint_kernels.backends.cpu.window.tiled.tiles import Dim
from adjoint_kernels.plugin import Plan, dtypes

_NO_WEIGHTS = Factors(0, 0, [])


@functools.lru_cache(maxsize=1)
def _image(job: Job) -> Image | None:
    return image_of(job.correlation.axes, job.source, job.result)


def accepts(job: Job) -> bool:
    own, working = job.correlation, job.working
    if len(own.weights) == 1 or own.precise or own.skips_zeros or not (own.saturates or dtypes.is_float(own.dtype)):
        return False
    is_read = own.source == working or (own.source in NARROW and working == dtypes.FLOAT32)
    has_constant = own.border and not own.border.copies and own.border.value
    if not (is_read and dtypes.is_float(working)) or has_constant or not (image := _image(job)):
        return False
    return len(own.weights) == len(image.touched) and image.is_separable and image.fills(job.lanes)


def _factors(job: Job, dim: Dim) -> Factors:
    number = job.weights_along(dim.place)
    stride = job.strides(number)[dim.place]
    return Factors(
        1 + number, dtype_member(job.weights[number].dtype), [tap * stride for tap in range(dim.axis.window)]
    )


def _fits_in_registers(job: Job, image: Image) -> bool:
    own, columns = job.correlation, image.columns.axis
    of_lines, radius = job.working if image.is_volume else own.source, columns.window // 2
    if job.working != dtypes.FLOAT32 or own.dtype not in (of_lines, job.working):
        return False
    is_centred = (columns.low, columns.outputs, columns.window) == (radius, columns.size, image.lines.axis.window)
    wraps = own.border and own.border.mode == "wrap"
    has_near_border = (radius + 1) * image.pixel <= job.lanes <= image.row and not wraps
    has_loop = job.target.compiled("window").weighs_in_registers(dtype_member(of_lines), columns.window)
    return bool(is_centred and has_near_border and has_loop)


def plan(job: Job) -> Plan:
    own, image, working = job.correlation, _image(job), job.working
    assert image
    finished = own.dtype if own.dtype in NARROW and working == dtypes.FLOAT32 else working
    arithmetic = Arithmetic("weighted", own.source, working, finished, own.dtype, own.border)
    sharing = "fours" if image.is_volume else "none", "fours"
    weights = [_NO_WEIGHTS] * (not image.is_volume) + [_factors(job, dim) for dim in image.touched]
    has_band, machine = not _fits_in_registers(job, image), job.target.machine
    cycles = sum(job.taps) + STORE_CYCLES
    band_bytes = machine.first_cache_bytes // 2 if has_band else machine.tile_bytes
    bands, steps = Bands(image, arithmetic, sharing, cycles, band_bytes, job.target), Steps(may_overlap=False)
    if has_band:
        steps.add_taps(bands.taps())
    return bands.plan(steps, weights, on_fault(job.plan))
