"""xarray still picks the variables and labels the results. Those keep the layout of their input, as NumPy's do."""

from adjoint_kernels.patching.tables.xarray import reductions, rolling, weighted

ROUTES = [*rolling.ROUTES, *reductions.ROUTES, *weighted.ROUTES]
