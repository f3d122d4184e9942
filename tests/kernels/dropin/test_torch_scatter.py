"""The drop-in for torch_scatter, against plain loops over each slot."""

import doctest
import inspect
import io

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import peak_bytes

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
    slots = Slots.of_index(src, index[:, None].expand(2, 5, 8), None, 1, None)
    assert (slots.places.shape, slots.dim, slots.size) == ((5,), 1, 5)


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
@pytest.mark.parametrize("indptr", [[0, 2, 1, 3], [-1, 2, 3], [0, 2, 9, 7], [4, 3]])
def test_ranges_that_run_backwards_are_refused(array, indptr):
    with pytest.raises(IndexError, match="indptr must not"):
        ts.segment_csr(array([1.0, 2.0, 3.0]), array(indptr))
    with pytest.raises(IndexError, match="indptr must not"):
        ts.segment_csr(array([[1.0, 2.0, 3.0]] * 2), array([[0] * len(indptr), indptr]))


@pytest.mark.parametrize("array", [np.array, torch.tensor, jnp.array])
def test_integer_means_round_down_in_scatters_and_towards_zero_in_segments(array):
    src, index, indptr = array([-3, -4, 3, 4]), array([0, 0, 1, 1]), array([0, 2, 4])
    assert ts.scatter_mean(src, index).tolist() == [-4, 3]
    assert ts.segment_mean_coo(src, index).tolist() == ts.segment_mean_csr(src, indptr).tolist() == [-3, 3]


def test_means_of_large_integers_are_exact():
    index, vast = torch.tensor([0, 0]), torch.tensor([-(2**61) - 3, -(2**61)])
    assert ts.segment_mean_coo(vast, index).item() == -(2**61) - 1
    narrow = torch.tensor([2**31 - 1, 2**31 - 3], dtype=torch.int32)
    assert ts.scatter_mean(narrow, index, out=narrow.new_full((1,), 2)).item() == 2**31 - 1


def test_where_it_is_more_right_than_the_original():
    nan, inf, index = float("nan"), float("inf"), torch.tensor([0, 0, 1])

    def check(got, want):
        np.testing.assert_allclose(got.detach().numpy(), want, rtol=1e-6)

    def gradient(function, *values):
        src = torch.tensor(values, requires_grad=True)
        return torch.autograd.grad(function(src).sum(), src)[0]

    values, places = ts.scatter_max(torch.tensor([1, nan, -inf]), index)
    check(values, [nan, -inf])
    check(places, [1, 2])
    check(ts.scatter_std(torch.tensor([1, 3, nan]), index), [2**0.5, nan])
    check(ts.scatter_logsumexp(torch.tensor([1, nan, -inf]), index, out=torch.tensor([0, -inf, 5])), [nan, -inf, 5])
    check(gradient(lambda x: ts.scatter_mul(x, index), 0.0, 3.0, 2.0), [3, 0, 1])
    check(gradient(lambda x: ts.scatter_std(x, index), 3.0, 3.0, 2.0), [0, 0, 0])
    check(gradient(lambda x: ts.segment_mean_csr(x, torch.tensor([1, 3])), 1.0, 2.0, 3.0, 4.0), [0, 0.5, 0.5, 0])
    check(ts.gather_csr(torch.tensor([7]), torch.tensor([1, 3])), [0, 7, 7])
    check(ts.segment_csr(torch.ones(0), torch.tensor([0, 0]), torch.ones(1)), [0])
    check(ts.segment_max_coo(torch.tensor([1, 5, 1]), index, torch.tensor([2, 2]))[1], [1, 3])


@pytest.mark.parametrize("name", ["scatter_sum", "scatter_max", "segment_sum_csr", "gather_coo", "scatter_std"])
def test_results_are_contiguous(name):
    src, index = torch.ones(3, 2).T, torch.tensor([[0, 0], [1, 2], [2, 2]]).T
    for given in (src, src.detach().requires_grad_()):
        found = getattr(ts, name)(given, index)
        assert all(each.is_contiguous() for each in (found if isinstance(found, tuple) else [found]))


@pytest.mark.parametrize("shape", [(2**20,), (2**14, 64)])
@pytest.mark.parametrize("name", ["scatter_max", "scatter_mean", "scatter_logsumexp", "segment_min_csr", "gather_csr"])
def test_out_needs_no_temporary_of_its_size(name, shape):
    index, options = np.arange(100) * 7 % 50, {"dim": 0} if name.startswith("scatter") else {}
    if name.endswith("csr"):
        index = np.arange(101) * 5 + 3 if name == "gather_csr" else np.arange(shape[0] + 1).clip(0, 100)
    for dtype in ("float32",) if "exp" in name else ("float32", "int32", "int64"):
        src, out = np.full((100, *shape[1:]), 3, dtype), np.ones(shape, dtype)
        want = getattr(ts, name)(
            torch.tensor(src).double().requires_grad_(), index, out=torch.tensor(out).double(), **options
        )
        found, peak = peak_bytes(lambda: getattr(ts, name)(src, index, out=out, **options))  # noqa: B023
        if isinstance(found, tuple):
            assert np.array_equal(found[1], want[1])
            want, peak = want[0], peak - found[1].nbytes
        np.testing.assert_allclose(out, want.detach().numpy().astype(dtype), rtol=1e-6)
        assert peak < out.nbytes / 2


def test_autograd_learns_that_out_was_written():
    weights, out = torch.ones(2, requires_grad=True), torch.ones(2)
    product = (weights * out).sum()
    ts.scatter_sum(torch.ones(2), torch.tensor([0, 1]), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("indptr", [[1, 3, 3, 5], [[1, 3, 3, 5], [0, 1, 2, 6]]], ids=["shared", "batched"])
def test_ranges_on_every_kind_of_array(indptr):
    src, indptr = np.float32([[1, 5, 2, 7, 4, 9], [3, 8, 6, 1, 0, 2]]), np.array(indptr, ndmin=2)

    def model(src, indptr):
        return ts.gather_csr(ts.segment_max_csr(src, indptr)[0] + ts.segment_mean_csr(src, indptr), indptr)

    want = model(tensor := torch.tensor(src, requires_grad=True), torch.tensor(indptr))
    for array in (np.asarray, jnp.asarray, lambda x: da.from_array(x, chunks=4)):
        np.testing.assert_allclose(model(array(src), indptr), want.detach())
    gradient = jax.grad(lambda x: model(x, indptr).sum())(jnp.asarray(src))
    np.testing.assert_allclose(gradient, torch.autograd.grad(want.sum(), tensor)[0])
    mapped = jax.vmap(lambda x: model(x, indptr))(jnp.stack([src, src]))
    np.testing.assert_allclose(mapped[1], want.detach())


def test_every_form_compiles_whole():
    def model(src, index, indptr):
        sums = ts.segment_mean_csr(src, indptr) + ts.segment_min_csr(src.T, torch.stack([indptr, indptr // 2]))[0].T
        means = ts.scatter_mean(src, index, 0, sums) + ts.scatter_std(src, index, 0, dim_size=3)
        spread = ts.gather_csr(means, indptr, src * 1) + ts.gather_coo(means, index)
        return (
            ts.scatter_softmax(spread, index[:, None].expand(-1, 2), 0, 3)
            + ts.segment_mean_coo(index, index, None, 3)[0]
        )

    src = torch.randn(5, 2, generator=torch.manual_seed(0), requires_grad=True)
    given = src, torch.tensor([0, 0, 2, 2, 2]), torch.tensor([0, 2, 2, 4])
    results = [each(*given) for each in (model, torch.compile(model, backend="aot_eager", fullgraph=True))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), src) for each in results))


class Pool(torch.nn.Module):
    def forward(self, src: torch.Tensor, index: torch.Tensor):
        totals = torch.ones(3)
        ts.scatter_add(src, index, out=totals)  # whose result is unused
        return totals + ts.scatter_max(src, index, dim_size=3)[0] + ts.segment_coo(src, index, reduce="mean")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript():
    src, index, saved = torch.tensor([1.0, 3.0, 2.0], requires_grad=True), torch.tensor([0, 0, 2]), io.BytesIO()
    torch.jit.save(torch.jit.script(Pool()), saved)
    saved.seek(0)
    scripted = torch.jit.load(saved)
    for _ in range(3):  # later runs are optimised
        assert (found := scripted(src, index)).tolist() == [10, 1, 7]
        assert torch.autograd.grad(found.sum(), src)[0].tolist() == [1.5, 2.5, 3]
    for name in ts.RUNS_HERE:
        given = (src[:2] if name == "gather_csr" else src), index
        torch.testing.assert_close(torch.jit.script(getattr(ts, name))(*given), getattr(ts, name)(*given))
