"""XNNPACK, to which LiteRT hands its float32 operators. The timed call copies nothing in or out."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from adjoint_kernels import get_num_threads
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Job, Linear, Pool, Work


def serialized(job: Job, operator: int, options: Any) -> bytes:
    """A model of one operator. The first operand is its input, and the others are constants."""
    constants = job.operands[1:]
    result = len(job.operands)
    shapes = [array.shape for array in (*job.operands, job.run())]
    buffer_numbers = [0, *range(1, result), 0]  # buffer 0 is the empty one
    node = schema.OperatorT(
        inputs=list(range(result)),
        outputs=[result],
        builtinOptions=options,
        builtinOptionsType=getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")),
    )
    tensors = [schema.TensorT(shape=shape, buffer=n) for shape, n in zip(shapes, buffer_numbers, strict=True)]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=operator, builtinCode=operator)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[result], operators=[node])],
        buffers=[schema.BufferT(), *(schema.BufferT(data=array.ravel().view(np.uint8)) for array in constants)],
    )
    builder = flatbuffers.Builder(sum(array.nbytes for array in constants) + 4096)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def entry(job: Job, operator: int, options: Any) -> Entry:
    interpreter = Interpreter(model_content=serialized(job, operator, options), num_threads=get_num_threads())
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, job.operands[0])
    return Entry("XNNPACK", interpreter.invoke, lambda _: interpreter.get_tensor(len(job.operands)))


def entries(work: Work, job: Job) -> Entries:
    match work:
        case Linear(packed=True, gradient=False):
            yield entry(job, schema.BuiltinOperator.FULLY_CONNECTED, schema.FullyConnectedOptionsT())
        case Pool(reducer="max", padding=0, channels_last=True, indices=False, gradient=False):
            options = schema.Pool2DOptionsT(schema.Padding.VALID, work.stride, work.stride, work.size, work.size)
            yield entry(job, schema.BuiltinOperator.MAX_POOL_2D, options)
