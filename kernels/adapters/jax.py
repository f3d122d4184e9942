"""JAX arrays and tracers: one primitive that runs any operation, with its derivative, transpose and batching rules."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from adjoint_kernels import dtypes, registry
from adjoint_kernels.adapters.batching import at_once, in_front
from adjoint_kernels.adapters.operations import PORTABLE, recording, required_rule
from adjoint_kernels.adapters.xla import TARGET, call_text, prepared
from adjoint_kernels.arrays.kinds import NUMPY, Kind, together
from adjoint_kernels.dispatch import apply, conform
from adjoint_kernels.dtypes import DType
from adjoint_kernels.ops.dense.squeezed import Squeezed
from adjoint_kernels.ops.indexing.packed import PackedIndex, flattened, unflattened
from adjoint_kernels.ops.ranges import bounds
from adjoint_kernels.ops.reducer.folds import Fold, FoldDerivative
from adjoint_kernels.ops.windows.correlation import KeptWeights
from adjoint_kernels.ops.windows.quantiles import QuantileTerms
from adjoint_kernels.primitives import AxisReduce, BagReduce, Correlate, RangeReduce, Scatter, WindowReduce
from adjoint_kernels.primitives.composites import Operation, as_tuple, is_ragged, packed
from adjoint_kernels.primitives.geometry import Along, Array, Rows, Spec
from adjoint_kernels.primitives.graphs import EdgeReduce
from adjoint_kernels.primitives.scans import Scan
from adjoint_kernels.pyx.runtime import standard_arithmetic
from adjoint_kernels.pyx.xla import handler
from adjoint_kernels.registry.protocol import Backend

_X64 = "set jax_enable_x64"

primitive = Primitive("adjoint_kernels")
primitive.multiple_results = True
jax.tree_util.register_pytree_node(PackedIndex, flattened, lambda drops, arrays: unflattened(arrays, drops))
jax.tree_util.register_pytree_node(
    bounds.Ranges, bounds.flattened, lambda extent, arrays: bounds.unflattened(arrays, extent)
)


def _held(dtype: DType) -> DType:
    """The dtype in which JAX holds such values: 32 bits at most, unless x64 is on."""
    held: DType = jax.dtypes.canonicalize_dtype(dtype)
    return held


def _narrowed(values: Array) -> Array:
    dtype = _held(values.dtype)
    with standard_arithmetic():
        narrow = values.astype(dtype, copy=False)
    if dtype.kind in "iu" and narrow is not values and (narrow != values).any():
        raise ValueError(f"the integer {values[narrow != values][0]} does not fit in {dtype}; {_X64}")
    return narrow


def _in_held_dtypes(operation: Any) -> Any:
    """With x64 off, an integer identity is that of 32 bits, and an `init` or a fill must fit in them."""
    if not isinstance(operation, WindowReduce | Scatter) or operation.dtype.kind not in "iu":
        return operation
    wide, dtype, field = operation.dtype, _held(operation.dtype), "fill" if isinstance(operation, Scatter) else "init"
    if (value := getattr(operation, field)) == dtypes.identity(operation.reducer, wide):
        value = dtypes.identity(operation.reducer, dtype)
    elif value is not None:
        _narrowed(np.asarray(value, wide))
    source = dtype if operation.source == wide else operation.source
    return operation._replace(source=source, dtype=dtype, **{field: value})


def _keeping_weights(operation: Any, weights: Sequence[Array]) -> Any:
    """With x64 off, constant weights would be rounded, and would no longer cancel or add up to 1."""
    if not isinstance(operation, Correlate) or _held(dtypes.FLOAT64) == dtypes.FLOAT64:
        return operation
    are_wide = all(type(each) is np.ndarray and each.dtype == dtypes.FLOAT64 for each in weights)
    return KeptWeights(operation, tuple(each.tobytes() for each in weights)) if are_wide else operation


def _positions(operation: Any) -> int:
    """The number of terms that its results tell apart by position."""
    match operation:
        case WindowReduce(returns="positions" | "both"):
            return math.prod(operation.axes[axis].size for axis in operation.indexed)
        case AxisReduce(returns="positions" | "both"):
            return operation.terms
        case Squeezed(inner=inner):
            return _positions(inner)
        case QuantileTerms(inner=window):
            return math.prod(window.axes[axis].size for axis in window.touched)
        case Scatter(returns="positions" | "both", lookup=Rows(index_shape=shape)):
            return math.prod(shape)
        case Scatter(returns="positions" | "both", lookup=Along(shape=shape, axes=axes)):
            return math.prod(shape[axis] for axis in axes)
        case Scan(returns="positions" | "both"):
            return operation.series.steps
        case RangeReduce(returns="positions" | "both"):
            return operation.shape[operation.axis]
        case BagReduce(returns="positions" | "both"):
            return operation.bags.members
        case EdgeReduce(returns="both"):
            return operation.edges.shape[0]
    problem = getattr(operation, "positions", False) and operation.problem
    return int(problem.count(problem.statement.contested)) if problem else 0


def _bind(operation: Operation, operands: Sequence[Array]) -> Sequence[Array]:
    if (count := _positions(operation)) > 2**31 and _held(dtypes.INT64) != dtypes.INT64:
        raise ValueError(f"positions among {count} values do not fit in int32; {_X64}")
    results: Sequence[Array] = primitive.bind(*_alike(operands), operation=operation, backend=registry.requested())
    return results


def _varying(array: Array) -> frozenset[Any]:
    """The axes of a `shard_map`'s mesh along which the devices hold different values."""
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def _alike(operands: Sequence[Array]) -> Sequence[Array]:
    """Each made whole, and to vary as any does. Transposing that sums a shared operand's gradient over the devices."""
    if not any(isinstance(x, jax.core.Tracer) for x in operands):
        return operands
    shardings = [jax.typeof(x).sharding for x in operands]
    operands = [
        jax.reshard(x, sharding.update(spec=jax.P())) if any(sharding.spec) else x
        for x, sharding in zip(operands, shardings, strict=True)
    ]
    axes = frozenset().union(*map(_varying, operands))
    return [jax.lax.pcast(x, tuple(missing), to="varying") if (missing := axes - _varying(x)) else x for x in operands]


def _on(backend: Backend | None) -> Any:
    """Compiled code and transposes run later, perhaps on another thread, but on the backend chosen at the call."""
    return registry.use_backend(backend or "auto")


def _on_host(*operands: Array, operation: Operation, backend: Backend | None, held: Sequence[DType]) -> list[Array]:
    with _on(backend), standard_arithmetic():
        results = as_tuple(apply(operation, *map(np.asarray, operands)))
        return [result.astype(dtype, copy=False) for result, dtype in zip(results, held, strict=True)]


@primitive.def_abstract_eval
def _shapes(*operands: Array, operation: Operation, **_: Any) -> list[Any]:
    """A kernel sees whole operands, so its results are whole too. They vary over a mesh as the operands do."""
    first = operands[0]
    whole = first.sharding.update(spec=jax.P())
    return [
        jax.core.ShapedArray(shape, _held(dtype), sharding=whole, manual_axis_type=first.manual_axis_type)
        for shape, dtype in operation.results
    ]


@primitive.def_impl
def _eager(*operands: Array, operation: Operation, backend: Backend | None) -> list[Array]:
    held = [_held(spec.dtype) for spec in operation.results]
    return [
        _beside(result, operands) for result in _on_host(*operands, operation=operation, backend=backend, held=held)
    ]


def _beside(values: Array, operands: Sequence[Array]) -> Array:
    """On the device to which an operand is committed, if there is just one."""
    devices = {device for x in operands if getattr(x, "committed", False) for device in x.devices()}
    return jax.device_put(values, devices.pop() if len(devices) == 1 else None, may_alias=True)


def _through_copies(context: Any, *operands: Any, operation: Operation, backend: Backend | None) -> Any:
    """Not `pure_callback`, which hands over JAX arrays: reading one inside a callback can wait for ever."""
    given, wanted = context.avals_in, context.avals_out
    run = functools.partial(_on_host, operation=operation, backend=backend, held=[each.dtype for each in wanted])
    return mlir.emit_python_callback(context, run, None, list(operands), given, wanted, has_side_effect=False)[0]


def _in_buffers(context: Any, *operands: Any, operation: Operation, backend: Backend | None) -> Any:
    """On the CPU, a custom call: the kernel reads and writes XLA's own memory, in C order."""
    given = tuple(Spec(x.shape, x.dtype) for x in context.avals_in)
    text = call_text(operation, given, [y.dtype for y in context.avals_out], backend)
    prepared(text)  # so that a backend refuses now, and not in the middle of a run
    return jax.ffi.ffi_lowering(TARGET)(context, *operands, call=text.decode())


jax.ffi.register_ffi_target(TARGET, handler(prepared), platform="cpu")
mlir.register_lowering(primitive, _through_copies)
mlir.register_lowering(primitive, _in_buffers, platform="cpu")


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Any], *, operation: Operation, backend: Backend | None
) -> tuple[Sequence[Array], list[Any]]:
    operands, count = list(map(jnp.asarray, operands)), len(operation.results)
    with _on(backend):
        if operation.results[0].dtype.kind in "biu":
            outputs, pushed = _bind(operation, operands), ()
        else:
            rule, outputs = required_rule(operation), _bind(recording(operation).operation, operands)
            seeds = [None if type(tangent) is ad.Zero else jnp.asarray(tangent) for tangent in tangents]
            pushed = rule(operation, operands, outputs).pushforward(seeds)
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs[len(pushed) : count]]
    return outputs[:count], [*pushed, *zeros]


def _transpose(cotangents: Sequence[Any], *operands: Any, operation: Operation, backend: Backend | None) -> list[Any]:
    """A tangent's operation is linear in the unknown operands, so its gradient is the same at any value of them."""
    if type(cotangents[0]) is ad.Zero:
        return [None] * len(operands)
    places = [place for place, x in enumerate(operands) if ad.is_undefined_primal(x)]
    known = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else jnp.asarray(x) for x in operands]
    with _on(backend):
        pulled = required_rule(operation)(operation, known, ()).pullback(places, jnp.asarray(cotangents[0]))
    return list(map(dict(zip(places, pulled, strict=True)).get, range(len(operands))))


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, operation: Operation, backend: Backend | None
) -> tuple[Sequence[Array], list[int]]:
    moved, mapped, size = in_front(list(map(jnp.asarray, operands)), axes, jnp.moveaxis)

    def one(members: Sequence[Array]) -> Sequence[Array]:
        return _bind(operation, [x if member is None else member for x, member in zip(moved, members, strict=True)])

    with _on(backend):
        if found := at_once(operation, moved, mapped, size):
            whole, batched, axis = found
            return _bind(whole, batched), [axis] * len(whole.results)
        members = [x if is_mapped else None for x, is_mapped in zip(moved, mapped, strict=True)]
        return jax.lax.map(one, members), [0] * len(operation.results)


ad.primitive_jvps[primitive] = _jvp
ad.primitive_transposes[primitive] = _transpose
batching.primitive_batchers[primitive] = _batch


def _fold(operation: Fold, operands: Sequence[Array]) -> Any:
    """A `Reducer`'s functions are traced. JAX differentiates `combine` itself, unless there is a pullback."""

    def run(*arrays: Array) -> Any:
        return operation.run(*conform(operation, arrays, KIND))

    def pushed(arrays: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
        derivative = FoldDerivative(operation, list(map(jnp.asarray, arrays)))
        return derivative.result, packed(operation, derivative.pushforward(list(map(jnp.asarray, tangents))))

    operands = _alike(operands)
    if operation.reducer.pullback is None:
        return run(*operands)
    differentiable = jax.custom_jvp(run)
    differentiable.defjvp(pushed)
    return differentiable(*operands)


class _Jax(Kind):
    name, xp, classes, takes_out = "JAX", jnp, (jax.Array, jax.core.Tracer), False
    has_views = False

    def cast(self, array: Array, dtype: DType) -> Array:
        return super().cast(array, _held(dtype))

    def constant(self, values: Any, like: Array) -> Array:
        array = np.asarray(values)
        return jnp.asarray(_narrowed(array.astype(NUMPY.spec(array).dtype, copy=False)))

    def detached(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def resident(self, array: Array, name: str) -> Array:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(f"{name} is taken as a constant, so it cannot be traced by jit, grad or vmap")
        return np.asarray(array)

    def apply(self, operation: Any, operands: Sequence[Array], out: Any) -> Any:
        operands, operation = together(operands), _keeping_weights(_in_held_dtypes(operation), operands[1:])
        if isinstance(operation, PORTABLE):
            return operation.run(*conform(operation, operands, self))
        if isinstance(operation, Fold):
            return _fold(operation, operands)
        if not is_ragged(operation):
            return packed(operation, _bind(operation, operands))
        if any(isinstance(x, jax.core.Tracer) for x in operands):
            raise TypeError("embedding_bag_backward cannot be traced: the length of its result depends on the data")
        results = as_tuple(apply(operation, *map(np.asarray, operands)))
        return tuple(_beside(_narrowed(result), operands) for result in results)


KIND = _Jax()
