"""One compilation, or one exported program, serves every batch size and index length."""

import io

import pytest
import torch
from support.interop_cases import ODDS, real
from torch._dynamo.testing import CompileCounterWithBackend

import adjoint_kernels as K

PACKED, ROW_SUMS = K.pack_weights(real(4, 3)), K.define("O(T(e), f) +=! X(e, f) * W(e)", "T", "X", "W")


def unpool(image, table, index, rows):
    values, winners = K.max_pool_with_indices(image, 2)
    return K.max_unpool(values, winners, image.shape) + K.max_pool_backward(values, winners, image.shape)


CALLS = {
    **{
        f"window {reducer}": lambda image, table, index, rows, reducer=reducer: K.reduce_window(
            rows, reducer, 3, 2, "same", axis=0
        )
        for reducer in ("sum", "max", "nanmean", "prod", "logsumexp")
    },
    "transpose": lambda image, table, index, rows: K.reduce_window_transpose(rows, (rows.shape[0] + 2, 3), 3, axis=0),
    "max_pool": lambda image, table, index, rows: K.max_pool(image, 3, 2, 1, ceil_mode=True),
    "avg_pool": lambda image, table, index, rows: K.avg_pool(image, 2, channels_last=True),
    "adaptive": lambda image, table, index, rows: K.adaptive_max_pool(image, 2) + K.adaptive_avg_pool(image, (2, 1)),
    "unpool": unpool,
    "gather": lambda image, table, index, rows: K.gather(table, index) * K.gather(table, (index, index % 3))[:, None],
    "along": lambda image, table, index, rows: K.gather_along_axis(table, index[:, None], 0),
    "flat": lambda image, table, index, rows: K.gather_along_axis(table, index, None),
    "scatter_add": lambda image, table, index, rows: K.scatter_add(table, index, rows[0]),
    "scatter_reduce": lambda image, table, index, rows: K.scatter_reduce(table, index, rows, "max"),
    "scatter_along": lambda image, table, index, rows: K.scatter_along_axis(table, index[:, None], rows, 0, "replace"),
    "segments": lambda image, table, index, rows: K.segment_reduce(rows, index, table.shape[0], "mean", fill_value=0),
    "counts": lambda image, table, index, rows: K.segment_sum(1, index, table.shape[0])[:, None] * table,
    "bag": lambda image, table, index, rows: K.embedding_bag(table, index, [0, 2], weights=rows[:, 0]),
    "linear": lambda image, table, index, rows: K.fully_connected(rows, table, table[:, 0], clamp=(0, None)),
    "packed": lambda image, table, index, rows: K.fully_connected(rows, PACKED),
    "axes": lambda image, table, index, rows: K.expand_dims(K.sum(image, (1, 2)), 1) + K.mean(rows),
    "defined": lambda image, table, index, rows: ROW_SUMS(index, rows, rows[:, 1], shape=(table.shape[0], None)),
}
REDUCER = {"reducer": lambda image, table, index, rows: K.reduce_window(rows, ODDS, 3, axis=0)}


def inputs(step):
    torch.manual_seed(step)
    image, table, rows = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((7 + step, 2, 6, 4), (11 + 2 * step, 3), (17 + 3 * step, 3))
    )
    return image, table, torch.randint(table.shape[0], (len(rows),)), rows


def assert_same_both_ways(function, plain, given):
    found = []
    for each in (function, plain):
        result, leaves = each(*given), [x for x in given if x.requires_grad]
        found.append(
            (result, torch.autograd.grad(result.sin().sum(), leaves, allow_unused=True, materialize_grads=True))
        )
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", CALLS | REDUCER)
def test_one_compilation_serves_all_sizes(name):
    torch.compiler.reset()
    counter, call = CompileCounterWithBackend("aot_eager"), (CALLS | REDUCER)[name]
    compiled = torch.compile(call, backend=counter, fullgraph=True, dynamic=True)
    for step in range(4):
        assert_same_both_ways(compiled, call, inputs(step))
    assert counter.frame_count == 1


class Everything(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.calls = [CALLS[name] for name in names]

    def forward(self, image, table, index, rows):
        return torch.cat([call(image, table, index, rows).flatten() for call in self.calls])


def test_with_inductor():
    torch.compiler.reset()
    counter, model = CompileCounterWithBackend("inductor"), Everything(CALLS)
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for step in range(12):
        image, *others = inputs(step)
        assert_same_both_ways(compiled, model, (image.contiguous(memory_format=torch.channels_last), *others))
    assert counter.frame_count == 2  # the first takes every size to be fixed


@pytest.mark.filterwarnings("ignore")
def test_an_exported_program_takes_a_dim():
    model, file = Everything([name for name in CALLS if not name.startswith("window")]), io.BytesIO()
    batch, size, count = (torch.export.Dim(name, min=4) for name in ("batch", "size", "count"))
    program = torch.export.export(model, inputs(0), dynamic_shapes=({0: batch}, {0: size}, {0: count}, {0: count}))
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    for step in (0, 1, 6):
        assert_same_both_ways(loaded, model, inputs(step))


def test_a_size_that_depends_on_data():
    def positive_rows(x):
        return K.sum(K.gather(x, (x[:, 0] > 0).nonzero()[:, 0]), 0)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(positive_rows, backend="aot_eager", fullgraph=True)
        assert_same_both_ways(compiled, positive_rows, inputs(0)[3:])


def test_out_under_a_compiler():
    def update(table, index, rows):
        return K.scatter_add(table, index, rows, out=table)

    compiled = torch.compile(update, backend="aot_eager", fullgraph=True, dynamic=True)
    for step in range(2):
        table, index, rows = (x.detach() for x in inputs(step)[1:])
        want = table.index_add(0, index, rows)
        compiled(table, index, rows)
        torch.testing.assert_close(table, want)
