"""Compares a seeded sample of PyTorch's own OpInfo cases, patched against unpatched, and prints the report as JSON.

    cd tests && python -m support.op_infos [MOST_SAMPLES]

It is a program, since importing those cases changes PyTorch's global settings.
"""

import json
import random
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import adjoint_kernels as K
from support.torch_calls import assert_same_outcome, outcome

NAMES = (
    *("mm", "addmm", "bmm", "matmul", "einsum", "linear", "conv1d", "conv2d", "conv3d", "embedding", "embedding_bag"),
    *(f"{adaptive}{kind}_pool{rank}d" for adaptive in ("", "adaptive_") for kind in ("max", "avg") for rank in "123"),
    *("index_select", "index_add", "gather", "scatter_add", "scatter_reduce", "cumsum", "logcumsumexp"),
)


def cases(most):
    for op in op_db:
        if op.name.removeprefix("nn.functional.") in NAMES:
            dtype = random.Random(op.full_name).choice([torch.float32, torch.float64])
            samples = list(op.sample_inputs("cpu", dtype, requires_grad=True))
            errors = [error.sample_input for error in op.error_inputs("cpu")] if op.error_inputs_func else []
            for sample in (*random.Random(0).sample(samples, min(most, len(samples))), *errors):
                yield op, sample


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    drawn = list(cases(int(sys.argv[1]) if sys.argv[1:] else sys.maxsize))
    wanted = [outcome(op, sample.input, *sample.args, **sample.kwargs) for op, sample in drawn]
    with K.patch("torch", always=True) as patched:
        for (op, sample), want in zip(drawn, wanted, strict=True):
            try:
                assert_same_outcome(outcome(op, sample.input, *sample.args, **sample.kwargs), want)
            except AssertionError as error:
                print(op.full_name, sample.summary(), error, file=sys.stderr)
    print(json.dumps(patched.report(raw=True)))
