"""What must be the same of a PyTorch call, whoever computes it."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


def outcome(function, *args, **kwargs):
    """The results and the gradients, or the error."""
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), (args, kwargs))
    try:
        results = tree_leaves(function(*args, **kwargs))
        if not results[0].requires_grad:
            return results
        leaves = [leaf for leaf in tree_leaves((args, kwargs)) if getattr(leaf, "requires_grad", False)]
        seed = torch.rand(results[0].shape, generator=torch.Generator().manual_seed(0)).to(results[0].dtype)
        return [*results, *torch.autograd.grad(results[0], leaves, seed, allow_unused=True)]
    except Exception as error:
        return repr(error)


def assert_same_outcome(got, want, tolerance=1e-4):
    if isinstance(got, str) or isinstance(want, str):
        assert got == want, f"{got}, not {want}"
        return
    for a, b in zip(got, want, strict=True):
        if b is not None and b.is_sparse:
            a, b = a.coalesce(), b.coalesce()
        elif b is not None:
            assert a.stride() == b.stride(), f"strides {a.stride()}, not {b.stride()}"
            assert a.untyped_storage().resizable() and a._is_view() == b._is_view()
        torch.testing.assert_close(a, b, equal_nan=True, rtol=tolerance, atol=10 * tolerance)
