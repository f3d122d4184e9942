"""The operation behind `embedding_bag_backward`: a scatter into only the rows that were read."""

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.indices import check_indices, resolve_index
from adjoint_kernels.arrays.kinds import cast, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.ops.bags.rules import per_member
from adjoint_kernels.ops.indexing.packed import sorted_stably
from adjoint_kernels.primitives import BagScatter
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Array, Spec
from adjoint_kernels.reducers import REDUCERS


class SparseBagScatter(Wrapper[BagScatter]):
    """The rows that the index names, and their numbers. The reducer "mean" shares out each bag's row first."""

    algorithm, ragged = "number the distinct rows", True

    @property
    def results(self) -> tuple[Spec, ...]:
        most = min(self.inner.bags.size, self.inner.bags.members)
        return Spec((most,), INT64), Spec((most, self.inner.bags.width), self.inner.dtype)

    @property
    def primitives(self) -> tuple[BagScatter]:
        return (self.compact(self.results[0].shape[0]),)

    def compact(self, count: int) -> BagScatter:
        """The same scatter into `count` renumbered rows."""
        bags = self.inner.bags._replace(size=count, index_dtype=INT64)
        source = dtypes.working(self.inner.dtype) if REDUCERS[self.argument].divides else self.inner.source
        return self.inner._replace(bags=bags._replace(mode="drop") if bags.mode != "raise" else bags, source=source)

    def run(self, cotangent: Array, index: Array, *rest: Array) -> tuple[Array, Array]:
        bags = self.inner.bags
        check_indices(self.inner, (cotangent, index, *rest))
        rows = resolve_index(index.reshape(-1), bags.size, bags.mode)
        order, ordered = (rest[0], rows[rest[0]]) if bags.grouped else sorted_stably(rows, bags.size)
        is_new, places = _numbered(order, ordered)
        rows, places = ordered[is_new], places.reshape(index.shape)
        compact = self.compact(len(rows) if bags.bags else 0)
        if compact.bags.size == 0:
            return rows[:0], namespace(index).zeros(*compact.results[0])
        if bags.grouped:
            xp = namespace(index)
            rest = (order, xp.append(xp.flatnonzero(is_new), rest[1][-1:]), *rest[2:])
        if REDUCERS[self.argument].divides:
            offsets = rest[: len(bags.indices) - 1]
            cotangent = per_member(compact.bags, cast(cotangent, compact.source), places, *offsets)
        return rows, apply(compact, cotangent, places, *rest)


def _numbered(order: Array, ordered: Array) -> tuple[Array, Array]:
    """Which of the sorted rows are the first of their kind, and each unsorted row's place among those, or -1 for -1."""
    xp = namespace(order)
    is_new, places = ordered >= 0, xp.empty_like(ordered)
    is_new[1:] &= ordered[1:] != ordered[:-1]
    places[order] = xp.where(ordered >= 0, xp.cumsum(is_new) - 1, -1)
    return is_new, places
