"""Cumulative sums, and their logarithms."""

from typing import Any

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition, Route
from adjoint_kernels.patching.tables.torch.common import computed, faster, floats, large, route

_SHORTEST_SUM = 32


def _scan(name: str, reducer: str, *conditions: Condition) -> Route:
    def translate(call: Arguments) -> Any:
        return computed(K.scan, call.self, reducer, call.dim)

    return route(name, translate, large(lambda call: call.self.numel()), floats("self"), *conditions)


_OWN_DTYPE = Condition("another dtype", lambda call: call.dtype in (None, call.self.dtype))
_LONG = faster(lambda call: call.self.shape[call.dim] >= _SHORTEST_SUM)

ROUTES = [_scan("cumsum", "sum", _OWN_DTYPE, _LONG), _scan("_logcumsumexp", "logsumexp")]
