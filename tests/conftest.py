import os

# Test processes share cores, and PyTorch's threads would otherwise spin on them after each of its ops.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import EXAMPLES, ISAS

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=EXAMPLES,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--isa", action="append", help="test this instruction set only (default: all that are built)")


def pytest_generate_tests(metafunc):
    isas = metafunc.config.getoption("isa") or ISAS
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", ["reference", *isas], indirect=True)
    if "cpu" in metafunc.fixturenames:
        metafunc.parametrize("cpu", isas, indirect=True)


def _use(request):
    with K.use_backend(request.param if request.param == "reference" else CpuBackend(request.param)):
        yield request.param


backend = pytest.fixture(_use, name="backend")  # the reference, and the cpu backend on each instruction set
cpu = pytest.fixture(_use, name="cpu")  # the latter only


@pytest.fixture
def rng():
    return np.random.default_rng(0)
