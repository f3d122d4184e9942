"""Matrix products, which `linear`, `matmul`, `einsum` and their gradients all come to."""

import torch
from torch import Tensor

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition
from adjoint_kernels.patching.tables.torch.common import FLOATS, computed, faster, floats, large, route

_DTYPES = (*FLOATS, torch.bfloat16, torch.float16)
_FEWEST_TERMS = 2**23
_EDGE = 16  # each side counts as so much longer, since a thin product's time goes on moving its values
_MOST_ROWS = 128  # with more, a BLAS that is tuned for the CPU is as fast

_CPU = torch.cpu.get_capabilities()
_HAS_MKL = torch.backends.mkl.is_available()
_HAS_SLOW_BLAS = _HAS_MKL and "AMD" in _CPU.get("cpu_name", "")  # MKL keeps its best kernels for Intel's CPUs
_HAS_BFLOAT16_UNITS = bool(_CPU.get("avx512_bf16") or _CPU.get("bf16"))


def _conditions(left: str, *others: str, rank: int = 2) -> list[Condition]:
    def terms(call: Arguments) -> int:
        (m, k), n = getattr(call, left).shape[-2:], call.mat2.shape[-1]
        return int((m + _EDGE) * (k + _EDGE) * (n + _EDGE))

    return [
        Condition("no matrices", lambda call: getattr(call, left).ndim == call.mat2.ndim == rank),
        large(terms, _FEWEST_TERMS),
        floats(left, "mat2", *others, dtypes=_DTYPES),
        faster(lambda call: _is_faster(getattr(call, left), call.mat2)),
    ]


def _is_faster(left: Tensor, right: Tensor) -> bool:
    if left.dtype not in FLOATS:
        return _HAS_MKL and not _HAS_BFLOAT16_UNITS
    if _HAS_BFLOAT16_UNITS and torch._C._get_fp32_precision_getter("mkldnn", "matmul") == "bf16":
        return False
    return _HAS_SLOW_BLAS or (_HAS_MKL and left.shape[-2] <= _MOST_ROWS and right.stride(-2) == 1)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    found: Tensor = computed(K.fully_connected, left, right.mT, bias, out=out)
    return found


def _products(call: Arguments) -> Tensor:
    out = call.self.new_empty(*call.self.shape[:2], call.mat2.shape[2])
    for left, right, result in zip(call.self, call.mat2, out, strict=True):
        _product(left, right, out=result)
    return out


def _adds_a_bias(call: Arguments) -> bool:
    return bool(call.alpha == call.beta == 1 and call.self.shape == call.mat2.shape[1:])


ROUTES = [
    route("mm", lambda call: _product(call.self, call.mat2), *_conditions("self")),
    route("bmm", _products, *_conditions("self", rank=3)),
    route(
        "addmm",
        lambda call: _product(call.mat1, call.mat2, call.self),
        *_conditions("mat1", "self"),
        Condition("more than a bias", _adds_a_bias),
    ),
]
