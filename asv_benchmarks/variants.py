"""One workload of each family, without and with its gradient, by backend, dtype and thread count."""

from dataclasses import replace
from typing import Any

from asv_benchmarks.measures import Measured, Trial
from asv_benchmarks.work import Work
from asv_benchmarks.workloads import WORKLOADS

TYPICAL = {
    "window": WORKLOADS["window/heatmap-peaks-gradient"],
    "pool": WORKLOADS["pool/resnet-gradient"].scaled(1 / 4),
    "index": WORKLOADS["index/albert-token-sums"].scaled(1 / 4),
    "dense": WORKLOADS["dense/mnist-gradient"],
    "axes": WORKLOADS["axes/batch-norm-mean"].scaled(1 / 4),
}
_FAMILY_AND_PASS = list(TYPICAL), ["forward", "gradient"]


def typical(family: str, passes: str, dtype: str = "float32") -> Work:
    return replace(TYPICAL[family], gradient=passes == "gradient", dtype=dtype)


class Backends(Measured):
    param_names = ("family", "pass", "backend")
    params = (*_FAMILY_AND_PASS, ["cpu", "cuda", "reference"])

    def trial(self, *params: Any) -> Trial:
        family, passes, backend = params
        return Trial(typical(family, passes), backend=backend)


class Dtypes(Measured):
    param_names = ("family", "pass", "dtype")
    params = (*_FAMILY_AND_PASS, ["float16", "bfloat16", "float32", "float64"])

    def trial(self, *params: Any) -> Trial:
        import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")

        return Trial(typical(*params))


class Threads(Measured):
    param_names = ("family", "pass", "threads")
    params = (*_FAMILY_AND_PASS, [1, 2, 4, 8, 16])

    def trial(self, *params: Any) -> Trial:
        family, passes, threads = params
        return Trial(typical(family, passes), threads=threads)
