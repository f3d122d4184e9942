from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup

kernels = Pybind11Extension(
    "adjoint_kernels_precise._kernels", ["src/kernels.cpp"], depends=["src/exact_sum.hpp"], cxx_std=20
)
setup(ext_modules=[kernels])
