"""Everything that users can store. `python tests/stored.py NAME` writes it all to tests/data/NAME.

Run it whenever a format gets a new version, and never write to an old folder again.
"""

import json
import pickle
import re
import sys
from pathlib import Path

import jax
import numpy as np
import torch

import adjoint_kernels as K

DATA = Path(__file__).parent / "data"
PACKED_DTYPES = ("float16", "bfloat16", "float32", "float64")
WEIGHTS = np.arange(57.0).reshape(19, 3) - 20
EDGES = [3, 0, 7, 3]
QUANTILE, CROSS = K.Quantile(0.3, method="lower"), K.Footprint([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
QUARTILES = K.Quantile([0.25, 0.75], skip_nan=True)
RELIEF = K.Footprint([[0, 1], [1, 1]], np.float32([[0, 0.5], [-1, 2]]))
RANGES = K.rolling_ranges(3, times=[0, 1, 1, 2, 4], by=[1, 0, 1, 1, 0], closed="left")
LOOKUP = "O(b) +=! M(I(b, n), r) * W(r)", "M", "I", "W"


def hypot_pullback(a, b, cotangent):
    return cotangent * a / np.hypot(a, b), cotangent * b / np.hypot(a, b)


class EveryFamily(torch.nn.Module):
    """Its graph holds every kind of operation, geometry and lookup."""

    def forward(self, image, table, index, offsets):
        pooled, winners = K.max_pool_with_indices(image, 3, 2, 1, ceil_mode=True)
        rows, pairs, weights = K.gather(table, index), index.reshape(2, 3), table[0]
        return (
            K.reduce_window(table, "sum", (3, 2), (2, 1), "same", base_dilation=(2, 1), window_dilation=(1, 2), init=1),
            K.reduce_window(table, "nanmean", 2, axis=0),
            K.reduce_window(table, "argmin", (2, 2)),
            K.reduce_window(table, "max", 2, axis=1, init=-np.inf, dtype="float16"),
            K.reduce_window(index, "any", 2),
            K.reduce_window(table * 1j, "sum", 2, axis=0, init=1j),
            K.reduce_window(table, K.Reducer(torch.hypot, 0), 3, 2, axis=0),
            K.reduce_window_transpose(weights, 7, 3, 2),
            pooled,
            winners,
            K.avg_pool(image, 3, 2, 1),
            K.adaptive_avg_pool(image, (2, 3)),
            K.max_unpool(pooled, winners, image.shape),
            rows,
            K.gather(table, (index, index % 3), mode="clip"),
            K.gather_along_axis(table, pairs, 0),
            K.gather_along_axis(table, index, None),
            K.scatter_add(table, index, weights.double()),
            K.scatter_along_axis(table, pairs, 2.0, 0, "prod", include_self=False),
            K.segment_sum(1, index, 4),
            K.segment_reduce(rows, index, 5, "mean"),
            K.segment_reduce(rows, index, 5, "logsumexp"),
            K.segment_reduce(rows, index, 5, "argmax", fill_value=9),
            K.embedding_bag(table, index, offsets, reducer="mean", weights=rows[:, 0]),
            K.embedding_bag(table, pairs, reducer="max"),
            K.embedding_bag(table * 1j, pairs),
            *K.embedding_bag_backward(table[:2], pairs, 100),
            K.define(*LOOKUP)(table, pairs, weights),
            K.define("O(I(n) * 2 + 1) max=! X(n, r)", "I", "X")(index, rows, shape=8),
            K.fully_connected(rows, table, table[:, 0], clamp=(-1, None)),
            K.fully_connected(rows, K.pack_weights(WEIGHTS, dtype="float16")),
            K.sum(image, (1, 3)),
            K.mean(table, keepdims=True),
            K.expand_dims(table, (0, -1)),
        )


class StatisticsFiltersAndGraphs(torch.nn.Module):
    """What 0.2.0 added."""

    def forward(self, image, table, index, offsets):
        rows, source = K.gather(table, index), index.flip(0)
        return (
            K.reduce_window(table, "nanstd", 3, padding="causal", axis=0, ddof=1, min_count=2),
            K.reduce_window(image, QUANTILE, CROSS, padding="same", axis=(2, 3), pad_mode="reflect"),
            K.reduce_window(table, "sum", (3, 2), padding="same", pad_mode="constant", pad_value=2),
            K.correlate(image, table[:2], padding="same", axis=(2, 3), pad_mode="wrap"),
            K.correlate(table, (table[0], table[1, :2])),
            K.segment_reduce(rows, index, 5, "var", ddof=1),
            K.segment_reduce(rows, index, 5, QUANTILE),
            K.segment_softmax(rows, index, 5),
            K.aggregate(table, source, index, 5, weights=rows[:, 0]),
            K.edge_dot(table, table, source, index),
        )


class ScansRangesAndResampling(torch.nn.Module):
    """What 0.3.0 added. The pullbacks are nodes of the other kind."""

    def forward(self, image, table, index, offsets):
        skews, pull_skews = K.vjp(K.reduce_window, table, "skew", 4, axis=0)
        resized, pull_resized = K.vjp(K.resize, image, (7, 3), axis=(2, 3))
        totals, pull_totals = K.vjp(K.scan, table, "sum", 0)
        return (
            K.reduce(table, QUARTILES, 0),
            K.reduce((table, table.sin()), "corr", 0),
            K.reduce_window(table, "max", RELIEF),
            K.recurrence(table, 0.5, 0, reverse=True),
            K.exponential_mean(table, 0.3, 0, by=index[:5]),
            K.reduce_ranges(table, "nanmean", RANGES),
            K.warp(table, [[1, 0.1, 0], [0, 1, 0.5]], order=3),
            K.distance_transform(table > 0),
            *pull_skews(skews),
            *pull_resized(resized),
            *pull_totals(totals),
        )


PROGRAMS = {
    "every_family": EveryFamily(),
    "statistics_filters_and_graphs": StatisticsFiltersAndGraphs(),
    "scans_ranges_and_resampling": ScansRangesAndResampling(),
}


def inputs():
    image, table = torch.arange(40.0).reshape(1, 2, 5, 4).sin(), torch.arange(15.0).reshape(5, 3).cos()
    return image, table, torch.tensor([3, 0, 3, 1, 3, 0]), torch.tensor([0, 2, 2, 5])


# Each is one custom call on `xla_inputs`: of a plain kernel, with narrowed results, with an index, and of a composite.
XLA_CALLS = {
    "window": lambda table, index: K.reduce_window(table, "sum", (3, 2), padding="same", pad_mode="reflect"),
    "positions": lambda table, index: K.reduce_window(table, "argmax", 2, axis=0),
    "segments": lambda table, index: K.segment_sum(table, index, 4),
    "kept weights": lambda table, index: K.correlate(table, np.array([0.1, 0.9]), axis=0),
}


def xla_inputs():
    return np.cos(np.arange(15, dtype="float32")).reshape(5, 3), np.int32([3, 0, 3, 1, 0])


def xla_call(function):
    """Only the attribute is stored, since JAX opens its own exports for just six months."""
    (escaped,) = re.findall(r'\bcall = "(.*?)"', jax.jit(function).lower(*xla_inputs()).as_text())
    return re.sub(r"\\(\w\w)", lambda code: chr(int(code[1], 16)), escaped)


def write_xla_calls(folder):
    calls = {name: xla_call(function) for name, function in XLA_CALLS.items()}
    (folder / "xla_calls.json").write_text(json.dumps(calls, indent=1) + "\n")


def write(folder):
    from stored import hypot_pullback  # under the name that the tests know it by

    pickles = {f"packed_{dtype}": K.pack_weights(WEIGHTS, dtype=dtype) for dtype in PACKED_DTYPES}
    pickles |= {"defined_op": K.define(*LOOKUP), "reducer": K.Reducer(np.hypot, 0, hypot_pullback)}
    pickles |= {"packed_index": K.pack_index(EDGES, 4, mode="drop"), "quantile": QUANTILE, "footprint": CROSS}
    pickles |= {"footprint_with_heights": RELIEF, "several_quantiles": QUARTILES, "ranges": RANGES}
    folder.mkdir(exist_ok=True)
    for name, value in pickles.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    write_xla_calls(folder)
    for name, module in PROGRAMS.items():
        program = torch.export.export(module, inputs())
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it would name this machine's folders
        torch.export.save(program, folder / f"{name}.pt2")


if __name__ == "__main__":
    write(DATA / sys.argv[1])
