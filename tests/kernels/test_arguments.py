"""What an index that is no array of integers is told."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest

import adjoint_kernels as K

NAMES = ["b", "a", "b"]
KEYS = {
    "list": NAMES,
    "str": np.array(NAMES),
    "bytes": np.array(NAMES, "S"),
    "object": np.array(NAMES, object),
    "StringDType": np.array(NAMES, np.dtypes.StringDType()),
    "dates": np.array([5, 1, 5], "datetime64[D]"),
    "pandas": pd.Series(NAMES),
    "pandas category": pd.Series(NAMES, dtype="category"),
    "pandas Categorical": pd.Categorical(NAMES),
    "Polars": pl.Series(NAMES),
    "Polars Categorical": pl.Series(NAMES, dtype=pl.Categorical),
    "Polars Enum": pl.Series(NAMES, dtype=pl.Enum(["a", "b"])),
    "Dask": da.from_array(np.array(NAMES)),
}
X = np.ones((3, 2))
CALLS = [
    lambda keys: K.segment_sum(X, keys, 2),
    lambda keys: K.segment_reduce(X, (keys, [0, 0, 0]), 2, "mean"),
    lambda keys: K.segment_softmax(X, keys, 2),
    lambda keys: K.gather(X, keys),
    lambda keys: K.scatter_add(X, keys, X),
    lambda keys: K.gather_along_axis(X[:, 0], keys, 0),
    lambda keys: K.aggregate(X, [0, 1, 2], keys, 2),
    lambda keys: K.embedding_bag(X, keys, [0]),
    lambda keys: K.pack_index(keys, 2),
    lambda keys: K.define("O(b, r) = M(I(b), r)", "M", "I")(X, keys),
]


@pytest.mark.parametrize("kind", KEYS)
def test_keys_that_are_no_numbers_are_told_how_to_get_codes(kind):
    for call in CALLS:
        with pytest.raises(TypeError, match=r"pass their codes: np.unique.*factorize.*rank"):
            call(KEYS[kind])


def test_each_way_to_get_codes_works():
    for kind, keys in KEYS.items():
        if kind.startswith("pandas"):
            codes = keys.factorize()[0]
        else:
            codes = keys.rank("dense") - 1 if kind.startswith("Polars") else np.unique(keys, return_inverse=True)[1]
        assert sorted(np.asarray(K.segment_sum([1, 10, 100], np.asarray(codes), 2))) == [10, 101]


def test_another_librarys_lazy_array_is_not_told_to_load():
    methods = dict.fromkeys(["__array_function__", "__array__", "__dask_graph__"], pytest.fail)
    lazy = type("Array", (), {"__module__": "dask_array._collection", **methods})()
    with pytest.raises(TypeError, match=r"Array of dask_array, a lazy array .* make it with dask\.array") as error:
        K.sum(lazy)
    assert "asarray" not in str(error.value)
