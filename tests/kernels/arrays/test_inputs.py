"""Input as users hold it: other libraries' classes, constants, literals, and arrays that a kernel cannot read."""

import collections

import astropy.units
import dask
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pint
import pytest
import scipy.sparse
import torch
import xarray as xr
from astropy.utils.masked import Masked
from jax.experimental.sparse import BCOO
from support import LAYOUTS, assert_same, peak_bytes
from support.interop_cases import EVERY, assert_equal

import adjoint_kernels as K

VALUES, MASK = np.array([1.0, -9999, 3, 5]), [False, True, False, False]


class Tagged(np.ndarray):
    def __array_ufunc__(self, *_, **__):
        return NotImplemented


MEANINGFUL = {
    r"masked array \(numpy's MaskedArray\).*filled": np.ma.array(VALUES, mask=MASK),
    r"masked array \(astropy's": Masked(VALUES, mask=MASK),
    r"units \(astropy's Quantity\).*to_value": VALUES * astropy.units.km,
    r"units \(pint's Quantity\).*m_as": pint.Quantity(VALUES, "km"),
    r"sparse array \(scipy's coo_array\).*toarray": scipy.sparse.coo_array(VALUES),
    r"class Tagged.*np.asarray": VALUES.view(Tagged),
}


@pytest.mark.parametrize("words", MEANINGFUL)
def test_a_class_that_means_more_than_its_values_is_refused_everywhere(words):
    x = MEANINGFUL[words]
    lazy = da.from_delayed(dask.delayed(lambda: x)(), (4,), float)
    calls = [
        lambda: K.mean(x),
        lambda: K.mean([[x], [VALUES]]),
        lambda: K.mean(collections.deque([x])),
        lambda: K.scatter_add(np.zeros(4), [0, 1, 2, 3], x),
        lambda: K.scatter_add(torch.zeros(4), [0, 1, 2, 3], x),
        lambda: K.vjp(K.expand_dims, VALUES, ())[1](x),
        lambda: K.mean(lazy).compute(),
        lambda: K.reduce_window(lazy, "max", 2).compute(),
        lambda: K.expand_dims(lazy, 0).compute(),
        lambda: K.mean([lazy]),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=words):
            call()


def test_units_are_refused_in_options_labelled_arrays_and_out():
    with pytest.raises(TypeError, match="init is a quantity"):
        K.reduce_window(VALUES, "sum", 2, init=1 * astropy.units.km)
    with pytest.raises(TypeError, match="x is a quantity"):
        K.sum(xr.DataArray(pint.Quantity(VALUES, "km")))
    with pytest.raises(TypeError, match="out must be"):
        K.sum(VALUES, (), out=VALUES * astropy.units.km)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (pd.DataFrame({"a": [1, None], "b": [2, 3]}, dtype="Int64"), r"DataFrame of pandas and dtype Int64.*to_numpy"),
        (np.array(["2020-01-01"], "datetime64[D]"), r"dtype datetime64\[D\].*astype"),
        (np.array([1, None]), "dtype object.*astype"),
        (lambda: BCOO.fromdense(jnp.ones(2)), "BCOO.*todense"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested tensor.*to_padded_tensor"),
        (lambda: torch.nested.nested_tensor([torch.ones(1)], layout=torch.jagged), "nested tensor"),
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])), "MaskedTensor.*to_tensor"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_refusal_names_the_class_or_dtype_and_the_remedy(x, words):
    with pytest.raises(TypeError, match=words):
        K.sum(x() if callable(x) else x)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "wrap",
    [np.asmatrix, pd.DataFrame, xr.DataArray, lambda x: x.view(np.recarray), lambda x: list(map(pd.Series, x))],
)
def test_mere_containers_pass(wrap):
    x = np.arange(6.0).reshape(2, 3)
    assert_same(K.sum(wrap(x), 0), x.sum(0))


def test_a_lazy_labelled_array_stays_lazy():
    result = K.reduce_window(xr.DataArray(da.arange(6.0, chunks=2)), "sum", 2)
    assert isinstance(result, da.Array) and result.compute().tolist() == [1, 3, 5, 7, 9]


@pytest.mark.parametrize("convert", [torch.tensor, jnp.asarray, da.from_array])
@pytest.mark.parametrize("name", [name for name, case in EVERY.items() if len(case.arrays) > 1])
def test_a_numpy_array_among_others_is_a_constant(name, convert):
    case = EVERY[name]
    if convert is da.from_array and name.startswith(("bag", "defined", "sample", "warp")):
        return
    with jax.enable_x64():
        for place, array in enumerate(case.arrays):
            arrays = [convert(array) if i == place else LAYOUTS["reversed"](x) for i, x in enumerate(case.arrays)]
            result = case(*arrays)
            assert type(result) is type(arrays[place])
            assert_equal(result, case())


def test_gradients_flow_beside_a_constant():
    x, index = torch.ones(3, requires_grad=True), np.array([2, 2, 0])
    assert torch.autograd.grad(K.gather(x, index).sum(), x)[0].tolist() == [1, 0, 2]
    assert K.vjp(K.gather, x.detach(), index)[1](np.ones(3))[0].tolist() == [1, 0, 2]
    assert jax.grad(lambda x: K.gather(x, index).sum())(jnp.ones(3)).tolist() == [1, 0, 2]


def test_a_compiled_call_sees_a_constant_change():
    compiled, index = torch.compile(K.gather, fullgraph=True, backend="aot_eager"), np.array([0])
    assert compiled(torch.arange(3), index).item() == 0
    index[0] = 2
    assert compiled(torch.arange(3), index).item() == 2


def test_a_list_that_does_not_fit_is_refused_and_one_that_does_is_weak():
    for updates in ([300], [[1], [-129]], [np.int64(300)], range(200, 201)):
        with pytest.raises(ValueError, match=r"updates holds -?\d+, which does not fit in int8"):
            K.scatter_add(np.zeros(2, "int8"), [[0], [1]], updates)
    assert_same(K.scatter_add(np.zeros(1, "uint8"), [0], [200]), np.array([200], "uint8"))


def test_integers_that_jax_narrows_do_not_wrap():
    index, limits = jnp.array([0, 0, 1, 1]), np.iinfo("int32")
    assert K.segment_reduce([1, 2, 3, 4], index, 3, "max").tolist() == [2, 4, limits.min]
    assert K.segment_reduce(np.arange(4), index, 3, "min").tolist() == [0, 2, limits.max]
    for call in (
        lambda: K.segment_reduce(index, index, 3, "sum", fill_value=2**40),
        lambda: K.segment_reduce(index, index, 3, "argmax", fill_value=2**40),
        lambda: K.reduce_window(index, "sum", 2, init=2**40),
        lambda: K.gather(np.array([2**40, 1]), index),
    ):
        with pytest.raises(ValueError, match="does not fit in int32"):
            call()


ROWS = np.array([7, 39_999, 7, -1, 20_000])
PARTIAL_READS = {
    "gather": lambda x: K.gather(x, ROWS, mode="drop"),
    "gather of points": lambda x: K.gather(x, (ROWS, ROWS % 9), mode="wrap"),
    "gather along": lambda x: K.gather_along_axis(x, np.tile(ROWS[:, None], 16), 0, mode="clip"),
    "flat gather": lambda x: K.gather_along_axis(x, ROWS, None, mode="drop"),
    "bag": lambda x: K.embedding_bag(x, ROWS, [0, 2], reducer="mean", weights=ROWS * 0.5, mode="drop"),
    "defined": lambda x: K.define("O(i, r) = X(I(i), r)", "X", "I")(x, abs(ROWS)),
    "scatter": lambda x: K.scatter_reduce(x, ROWS, ROWS[:, None], "mean", mode="drop", out=x),
    "scatter along": lambda x: K.scatter_along_axis(x, ROWS[:, None], 2, 0, "max", mode="wrap", out=x),
    "strided windows": lambda x: K.reduce_window(x, "argmax", (3, 2), (1000, 5), [(2, 1), (-1, 4)]),
    "cropped windows": lambda x: K.reduce_window(x, "min", 3, padding=[(-100, -39_800)], axis=0, dtype="float32"),
}


@pytest.mark.parametrize("layout", ["swapped", "unaligned"])
@pytest.mark.parametrize("name", PARTIAL_READS)
def test_only_what_is_read_is_copied(rng, name, layout):
    clean = rng.standard_normal((40_000, 16))
    awkward, want = LAYOUTS[layout](clean), PARTIAL_READS[name](clean)
    got, peak = peak_bytes(lambda: PARTIAL_READS[name](awkward))
    assert peak < clean.nbytes / 10
    np.testing.assert_array_equal(got, want)


def test_a_bad_index_leaves_an_unreadable_target_unchanged():
    target = np.zeros(100, ">f8")
    with pytest.raises(IndexError, match=r"index\[1\] is 100"):
        K.scatter_add(target, [0, 100], 1.0, out=target)
    assert not target.any()


@pytest.mark.parametrize("row", [np.ones(64), np.ones(64, ">f4")])
def test_a_broadcast_is_cast_at_its_own_size(row):
    table, index = np.zeros((4, 64), "float32"), np.arange(40_000) % 4
    result, peak = peak_bytes(lambda: K.scatter_add(table, index, np.broadcast_to(row, (40_000, 64))))
    assert peak < 500_000 and (result == 10_000).all()
