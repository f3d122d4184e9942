"""The drop-in for torch_scatter, against plain loops over each slot."""

import doctest
import inspect

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import adjoint_kernels as K
from adjoint_kernels.dropin import torch_scatter as ts
from adjoint_kernels.dropin.torch_scatter.slots import Slots

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64]
# The shapes of `src` and `index`, and `dim`.
FORMS = [
    ((7,), (7,), -1),
    ((7, 2), (7,), 0),
    ((2, 7), (7,), 1),
    ((2, 7), (2, 7), -1),
    ((2, 7, 3), (2, 7), 1),
    ((2, 3, 7, 2), (2, 1, 7, 2), 2),
    ((7, 3), (7, 1), 0),
    ((7, 3), (7, 3), 0),
    ((3, 7), (3, 1), 1),
]
FUNCTIONS = {
    "sum": (np.sum, 0), "mul": (np.prod, 1), "mean": (np.mean, 0), "min": (np.min, 0), "max": (np.max, 0),
    "std": (lambda x: np.std(x, ddof=1) if len(x) > 1 else 0, 0), "logsumexp": (np.logaddexp.reduce, 0),
}  # fmt: skip


def by_loops(function, empty, src, index, dim, size):
    src, index, dim = src.double().numpy(), index.numpy(), dim % src.ndim
    index = index[(None,) * dim] if index.ndim == 1 else index
    index = np.broadcast_to(index[(..., *[None] * (src.ndim - index.ndim))], src.shape)
    src, index = np.moveaxis(src, dim, -1), np.moveaxis(index, dim, -1)
    result = np.full((*src.shape[:-1], size), float(empty))
    for *line, slot in np.ndindex(result.shape):
        if (places := np.flatnonzero(index[*line] == slot)).size:
            result[*line, slot] = function(src[*line][places], places)
    return torch.tensor(np.moveaxis(result, -1, dim))


def drawn(rng, form, dtype=torch.float64, ordered=False):
    index = rng.choice([0, 1, 3], form[1])
    index.flat[-1] = 3
    return torch.tensor(rng.integers(-3, 4, form[0])).to(dtype), torch.tensor(np.sort(index) if ordered else index)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_scatters(rng, form, name):
    function, empty = FUNCTIONS[name]
    for dtype in DTYPES[3:4] if name in ("std", "logsumexp") else DTYPES:
        src, index = drawn(rng, form, dtype)
        want = by_loops(lambda x, _: function(x), empty, src, index, form[2], 4)
        got = getattr(ts, f"scatter_{name}")(src, index, form[2])
        if name in ("min", "max"):
            got, places = got
            first = by_loops(lambda x, at: at[getattr(x, f"arg{name}")()], src.shape[form[2]], src, index, form[2], 4)
            torch.testing.assert_close(places, first.long())
            torch.testing.assert_close(ts.scatter(src, index, form[2], reduce=name), got)
        torch.testing.assert_close(got, (want if dtype.is_floating_point else want.floor()).to(dtype))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_softmaxes(rng, form):
    src, index = drawn(rng, form)
    got = ts.scatter_softmax(src, index, form[2])
    torch.testing.assert_close(ts.scatter_log_softmax(src, index, form[2]).exp(), got)
    torch.testing.assert_close(
        ts.scatter_max(got, index, form[2])[0],
        (ts.scatter_max(src, index, form[2])[0] - ts.scatter_logsumexp(src, index, form[2])).exp()
        * ts.scatter_sum(got, index, form[2]),
    )


@pytest.mark.parametrize("reduce", ["add", "mean", "min", "max"])
@pytest.mark.parametrize("form", [FORMS[0], FORMS[1], FORMS[3], FORMS[4]], ids=str)
def test_coo_and_csr(rng, form, reduce):
    (src, index), dim = drawn(rng, form, ordered=True), len(form[1]) - 1
    indptr = torch.searchsorted(index, torch.arange(5).expand(*index.shape[:-1], 5).contiguous())
    want = getattr(ts, f"scatter_{reduce}")(src, index, dim)
    torch.testing.assert_close(getattr(ts, f"segment_{reduce}_coo")(src, index), want)
    torch.testing.assert_close(getattr(ts, f"segment_{reduce}_csr")(src, indptr), want)
    want = want[0] if isinstance(want, tuple) else want
    out = torch.full_like(want, 9)
    assert ts.segment_csr(src, indptr, out, reduce) is out and out.equal(want)
    spread = want.gather(dim, index[(..., *[None] * (src.ndim - index.ndim))].expand_as(src))
    assert ts.gather_coo(want, index).equal(spread) and ts.gather_csr(want, indptr, torch.ones_like(src)).equal(spread)
    src = torch.tensor(rng.standard_normal(form[0]), requires_grad=True)
    assert torch.autograd.gradcheck(ts.segment_coo, (src, index, None, None, reduce))
    assert torch.autograd.gradcheck(lambda x: ts.gather_csr(ts.segment_csr(x, indptr, None, reduce), indptr), src)


def test_ranges_need_not_cover_everything():
    src, indptr = torch.arange(6), torch.tensor([1, 3, 3, 5])
    assert ts.segment_csr(src, indptr).tolist() == [3, 0, 7]
    assert ts.gather_csr(src[:3], indptr, torch.full((6,), 9)).tolist() == [9, 0, 0, 2, 2, 9]


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("sum", [6, 2, 9]),
        ("mul", [6, 2, 14]),
        ("mean", [3, 2, 9]),
        ("min", [1, 2, 2]),
        ("max", [3, 2, 7]),
        ("logsumexp", np.log([np.exp([1, 2, 3]).sum(), np.exp(2), np.exp([2, 7]).sum()])),
    ],
)
def test_out_is_the_first_term(name, want):
    src, out = torch.tensor([1.0, 7.0, 3.0], requires_grad=True), torch.full((3,), 2.0)
    found = getattr(ts, f"scatter_{name}")(src, torch.tensor([0, 2, 0]), out=out)
    assert (found[0] if isinstance(found, tuple) else found) is out
    assert out.tolist() == pytest.approx(list(want))
    out.sum().backward()
    assert src.grad.any()
    if name == "min":
        assert found[1].tolist() == [0, 3, 3]


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_no_elements(reduce):
    src, none = torch.ones(0, 0, 0, 16, requires_grad=True), torch.tensor([], dtype=torch.int64)
    results = (
        ts.scatter(src, none, 0, None, 0, reduce),
        ts.segment_coo(src, none, reduce=reduce),
        ts.segment_csr(src, none, reduce=reduce),
    )
    for result in (*results, ts.gather_coo(src, none), ts.gather_csr(src, none)):
        result.backward(torch.ones_like(result))
        assert result.shape == src.shape


def test_an_expanded_index_moves_whole_rows():
    src, index = torch.ones(2, 5, 8), torch.arange(5)
    slots = Slots.of(src, index[:, None].expand(2, 5, 8), 1, None, None)
    assert (slots.parts.shape, slots.axis, slots.sizes) == ((5,), 1, (5,))


def test_other_arrays_packed_indices_and_compiled_code():
    src, index = np.float32([[1, 2], [3, 4], [5, 0]]), np.array([2, 0, 2])
    want = ts.scatter_max(torch.tensor(src), torch.tensor(index), 0)
    compiled = torch.compile(lambda *args: ts.scatter_max(*args, 0, dim_size=3), backend="aot_eager", fullgraph=True)
    for got in (
        ts.scatter_max(jnp.asarray(src), jnp.asarray(index), 0),
        ts.scatter_max(torch.tensor(src), K.pack_index(index, 3), 0),
        compiled(torch.tensor(src), torch.tensor(index)),
    ):
        assert [each.tolist() for each in got] == [each.tolist() for each in want]


def test_misuse_is_named():
    src, index = torch.ones(3), torch.tensor([0, 1, 2])
    with pytest.raises(ValueError, match="reduce must be one of"):
        ts.segment_coo(src, index, reduce="mul")
    with pytest.raises(ValueError, match="scatter_softmax needs a floating src"):
        ts.scatter_softmax(index, index)
    with pytest.raises(RuntimeError, match=r"index has shape \(2,\), which does not broadcast"):
        ts.scatter(src, index[:2])
    with pytest.raises(IndexError, match=r"index\[2\] is 2"):
        ts.scatter(src, index, dim_size=2)


@pytest.mark.parametrize("name", [name for name in vars(ts) if name.startswith(("scatter", "segment", "gather"))])
def test_each_has_a_working_example(name):
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(getattr(ts, name)), {"np": np, **vars(ts)}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_bytes_and_halves_with_a_first_term():
    index, ones = torch.tensor([0, 1, 0]), lambda dtype: torch.ones(2, dtype=dtype)
    src = torch.tensor([200, 7, 101], dtype=torch.uint8)
    assert ts.scatter_mean(src, index).tolist() == [150, 7]
    assert ts.scatter_sum(src, index, out=ones(torch.uint8)).tolist() == [302 % 256, 8]
    assert ts.scatter_mul(src, index, out=ones(torch.uint8)).tolist() == [20200 % 256, 7]
    assert ts.scatter_mean(src.half() * 256, index, out=ones(torch.half)).tolist() == [38528, 1793]


def test_a_lone_term_passes_no_gradient_through_a_deviation():
    src = torch.tensor([1.0, 3.0, 5.0], requires_grad=True)
    found = ts.scatter_std(src, torch.tensor([0, 0, 1]), out=torch.zeros(2))
    assert torch.autograd.grad(found.sum(), src)[0][2] == 0


@pytest.mark.parametrize("xp", [np, torch])
def test_an_empty_array_may_have_a_huge_axis(xp):
    huge, pointers = 2**40, xp.asarray([0, 1, 2**40])
    for shape, dim in [((0, huge), 0), ((huge, 0), 1), ((huge, 0), 0), ((0, huge), 1), ((huge, 3, 0), 1)]:
        src, want = xp.ones(shape), (*shape[:dim], 0, *shape[dim + 1 :])
        for index in (xp.zeros(shape, dtype=xp.int64), xp.zeros(1, dtype=xp.int64)):
            for reduce in ("sum", "mul", "mean", "max"):
                assert ts.scatter(src, index, dim, None, 0, reduce).shape == want
            assert ts.scatter_mean(xp.ones(shape, dtype=xp.int64), index, dim, None, 0).shape == want
            assert ts.scatter_min(src, index, dim, None, 0)[1].shape == want
            assert ts.scatter_softmax(src, index, dim).shape == shape
    assert ts.segment_csr(xp.ones((huge, 0)), pointers).shape == (2, 0)
    assert ts.segment_csr(xp.ones((huge, 0)), xp.zeros((huge, 0), dtype=xp.int64)).shape == (huge, 0)
    assert ts.gather_csr(xp.ones((2, 0)), pointers).shape == (huge, 0)
    assert ts.gather_csr(xp.ones((2, 0)), pointers, xp.ones((huge, 0))).shape == (huge, 0)
    assert ts.gather_coo(xp.ones((huge, 0)), xp.zeros((huge, 0), dtype=xp.int64)).shape == (huge, 0)


@pytest.mark.parametrize("name", [name for name in vars(ts) if name.startswith(("scatter", "segment", "gather"))])
def test_lists_and_an_out_of_another_shape_are_refused(name):
    function, src, index = getattr(ts, name), torch.ones(2, 1), torch.tensor([0, 1])
    options = {"dim": 0} if name.startswith("scatter") else {}
    for arguments in ((src.tolist(), index), (src, index.tolist())):
        with pytest.raises(TypeError, match=r"must be .*array"):
            function(*arguments, **options)
    if "softmax" not in name:
        with pytest.raises(RuntimeError, match=r"out has shape \(2, 3\), but the result has shape"):
            function(src, index, out=torch.zeros(2, 3), **options)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
@pytest.mark.parametrize("indptr", [[0, 2, 1, 3], [-1, 2, 3]])
def test_ranges_that_run_backwards_are_refused(array, indptr):
    with pytest.raises(IndexError, match="indptr must not"):
        ts.segment_csr(array([1.0, 2.0, 3.0]), array(indptr))
