"""The operation behind `embedding_bag_backward`: a scatter into only the rows that were read."""

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import LARGEST
from adjoint_kernels.arrays.indices import check_indices, resolve_index
from adjoint_kernels.arrays.kinds import cast, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.ops.bags.rules import per_member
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
        rows, places = _numbered(resolve_index(index.reshape(-1), bags.size, bags.mode), bags.size)
        compact, places = self.compact(len(rows) if bags.bags else 0), places.reshape(index.shape)
        if compact.bags.size == 0:
            return rows[:0], namespace(index).zeros(*compact.results[0])
        if REDUCERS[self.argument].divides:
            offsets = rest[: len(bags.indices) - 1]
            cotangent = per_member(compact.bags, cast(cotangent, compact.source), places, *offsets)
        return rows, apply(compact, cotangent, places, *rest)


def _numbered(rows: Array, size: int) -> tuple[Array, Array]:
    """The sorted distinct rows, and the place among them of each of `rows`. A -1 is left out, and has place -1."""
    xp, bits = namespace(rows), len(rows).bit_length()
    if size << bits <= LARGEST:  # sorting keys that carry their position is several times faster than argsort
        keys = xp.sort(rows << bits | xp.arange(len(rows)))
        order, ordered = keys & (2**bits - 1), keys >> bits
    else:
        order = xp.argsort(rows)
        ordered = rows[order]
    is_new, places = ordered >= 0, xp.empty_like(order)
    is_new[1:] &= ordered[1:] != ordered[:-1]
    places[order] = xp.cumsum(is_new) - 1
    return ordered[is_new], places
