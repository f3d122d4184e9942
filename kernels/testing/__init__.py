"""The conformance suite: does a backend keep the primitives' contracts?

From a shell, `python -m adjoint_kernels.testing NAME`. In a test, `assert check_backend(NAME)`.
"""

from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases import select_cases
from adjoint_kernels.testing.report import Report, check_backend
from adjoint_kernels.testing.runner import Outcome, check_case

__all__ = ["Case", "Outcome", "Report", "check_backend", "check_case", "select_cases"]
