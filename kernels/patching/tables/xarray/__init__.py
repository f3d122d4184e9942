"""xarray still picks the variables and labels the results. Moving ones lie as their input does, others in C order."""

from adjoint_kernels.patching.tables.xarray import reductions, rolling, weighted

ROUTES = [*rolling.ROUTES, *reductions.ROUTES, *weighted.ROUTES]
