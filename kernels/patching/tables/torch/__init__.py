"""The CPU kernels of PyTorch's own ops. Autograd, tracers and modes all lie above those, and so see no change."""

from adjoint_kernels.patching.tables.torch import bags, convolutions, lookups, pools, products, scans

ROUTES = [*products.ROUTES, *pools.ROUTES, *convolutions.ROUTES, *lookups.ROUTES, *bags.ROUTES, *scans.ROUTES]
