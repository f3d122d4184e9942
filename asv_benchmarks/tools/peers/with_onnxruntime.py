"""ONNX Runtime, on graphs of one node."""

import math
from functools import partial, singledispatch
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from adjoint_kernels import get_num_threads
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Arrays, AxisSum, Gather, Job, Linear, Pool, Work

ERRORS_ONLY = 3


def entry(operator: str, fed: Arrays, constant: Arrays = (), results: int = 1, **attributes: Any) -> Entry:
    """The node's inputs are `fed` on each call, and then `constant`, which the session may pack."""
    names = [f"operand{i}" for i in range(len(fed) + len(constant))]
    feed = dict(zip(names, fed, strict=False))
    outputs = [f"result{i}" for i in range(results)]
    graph = helper.make_graph(
        nodes=[helper.make_node(operator, names, outputs, **attributes)],
        name=operator,
        inputs=[
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ],
        outputs=list(map(helper.make_empty_tensor_value_info, outputs)),
        initializer=list(map(numpy_helper.from_array, constant, names[len(fed) :])),
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = get_num_threads(), ERRORS_ONLY
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return Entry("ONNX Runtime", partial(session.run, outputs, feed))


@singledispatch
def entries(work: Work, job: Job) -> Entries:
    yield from ()


@entries.register
def pooling(work: Pool, job: Job) -> Entries:
    if work.gradient or work.channels_last:
        return
    pool = partial(
        entry,
        fed=job.operands,
        kernel_shape=[work.size] * work.rank,
        strides=[work.stride] * work.rank,
        pads=[work.padding] * work.rank * 2,
    )
    if work.indices:  # its indices count through the whole batch
        plane = math.prod(work.shape[2:])
        yield pool("MaxPool", results=2)._replace(as_ours=lambda pair: (pair[0], pair[1] % plane))
    else:
        yield pool("MaxPool") if work.reducer == "max" else pool("AveragePool", count_include_pad=1)


@entries.register
def gather(work: Gather, job: Job) -> Entries:
    yield entry("Gather", job.operands)


@entries.register
def linear(work: Linear, job: Job) -> Entries:
    if not work.gradient:
        fed = 1 if work.packed else 3
        yield entry("Gemm", job.operands[:fed], job.operands[fed:], transB=1)


@entries.register
def axis_sum(work: AxisSum, job: Job) -> Entries:
    yield entry(f"Reduce{work.reducer.title()}", job.operands, (np.array(work.axes),), keepdims=0)
