"""`scipy.ndimage`. Its other filters are written in these functions, and so keep SciPy's own code round them."""

from adjoint_kernels.patching.tables.scipy import interpolation, linear, measurements, picking

ROUTES = [*linear.ROUTES, *picking.ROUTES, *interpolation.ROUTES, *measurements.ROUTES]
