"""`import kernels`: the public names of `adjoint_kernels`, unless another package has this name."""

from adjoint_kernels import *  # noqa: F403
from adjoint_kernels import __all__ as __all__
from adjoint_kernels import __version__ as __version__
