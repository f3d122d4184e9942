"""`python -m adjoint_kernels`."""

import os
import subprocess
import sys

import adjoint_kernels as K


def test_command_describes_the_installation():
    variables = {"KERNELS_BACKEND": "Reference", "KERNELS_ISA": "baseline", "KERNELS_NUM_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, "-m", "adjoint_kernels"], env=os.environ | variables, text=True)
    lines = printed.splitlines()
    assert lines[:2] == [f"adjoint-kernels {K.__version__}", "backend cpu: usable"]
    assert lines[-3:] == ["selected backend: reference", "instruction set: baseline", "threads: 3"]
