"""Under `jit` an op is a custom call, which holds all that another process needs to run it."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from support import assert_same, python

import adjoint_kernels as K
import adjoint_kernels.adapters.jax
from adjoint_kernels import registry
from adjoint_kernels.adapters import xla
from adjoint_kernels.backends.reference import ReferenceBackend
from adjoint_kernels.primitives import AxisReduce
from adjoint_kernels.pyx import runtime

X, INDEX = np.float32([1, 2, 4, 8]), np.int32([2, 0, 2, 1])
TOTAL = AxisReduce((4,), (0,), "sum", X.dtype, X.dtype)


def segments(x, index):
    return K.segment_sum(x, index, 3)


def exported(function):
    checks = [jax.export.DisabledSafetyCheck.custom_call("adjoint_kernels")]
    return jax.export.export(jax.jit(function), disabled_checks=checks)(X, INDEX)


def test_another_process_loads_an_export_and_finds_the_cache(tmp_path):
    (tmp_path / "program").write_bytes(exported(segments).serialize(vjp_order=1))
    cached = """
    import jax, adjoint_kernels.adapters.jax
    x, index, events = np.float32([1, 2, 4, 8]), np.int32([2, 0, 2, 1]), []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    print(jax.jit(lambda x, i: K.segment_sum(x, i, 4))(x, index), "/jax/compilation_cache/cache_hits" in events)
    """
    loaded = f"""
    program = jax.export.deserialize(bytearray(open({str(tmp_path / "program")!r}, "rb").read()))
    print(program.call(x, index), jax.grad(lambda x: program.call(x, index)[2])(x))
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert python(cached, **cache) == "[2. 8. 5. 0.] False"
    printed = python(cached + loaded, TF_CPP_MIN_LOG_LEVEL="3", **cache)
    assert printed.splitlines() == ["[2. 8. 5. 0.] True", "[2. 8. 5.] [1. 0. 1. 0.]"]


def test_a_program_outlives_its_plans_and_runs_on_many_threads():
    compiled = jax.jit(segments).lower(X, INDEX).compile()

    def run(scale):
        runtime.forget()
        return (np.asarray(compiled(X * scale, INDEX)) / scale).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(1, 33))) == 32 * [[2, 8, 5]]


def test_a_bad_index_is_named_on_any_call_and_does_no_harm():
    for function in (jax.jit(segments), jax.jit(segments).lower(X, INDEX).compile(), exported(segments).call):
        for _ in range(2):
            with pytest.raises(jax.errors.JaxRuntimeError, match=r"IndexError: index\[0\] is 3"):
                function(X, INDEX + 1).block_until_ready()
            assert function(X, INDEX).tolist() == [2, 8, 5]


def test_arrays_in_another_order_or_with_no_elements(rng):
    x = rng.random((3, 5), np.float32)
    by_columns = Format(Layout((1, 0)), jnp.ones(1).sharding)
    windows = jax.jit(lambda x: K.reduce_window(x.T, "sum", (2, 1)), in_shardings=by_columns, out_shardings=by_columns)
    assert_same(np.asarray(windows(jax.device_put(x, by_columns))), x.T[:-1] + x.T[1:])
    assert jax.jit(segments)(X[:0], INDEX[:0]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("shape", [(40, 70, 3), (20, 20, 20)])
def test_the_gradients_of_a_dense_layer_transpose_nothing(rng, shape):
    m, k, n = shape
    x, weights, cotangent = (rng.random(each, np.float32) for each in ((m, k), (n, k), (m, n)))

    def gradients(x, weights):
        return jax.vjp(K.fully_connected, x, weights)[1](jnp.asarray(cotangent))

    assert "stablehlo.transpose" not in jax.jit(gradients).lower(x, weights).as_text()
    for run in (gradients, jax.jit(gradients)):
        for got, want in zip(run(x, weights), K.vjp(K.fully_connected, x, weights)[1](cotangent), strict=True):
            assert_same(np.asarray(got), want)


def test_a_backend_goes_by_its_name_if_that_finds_it():
    def text(backend):
        return xla.call_text(TOTAL, TOTAL.operands, [X.dtype], backend)

    own = ReferenceBackend()
    assert b'"backend":"reference"' in text(registry.named("reference"))
    assert text(own) == text(own) != text(registry.named("reference"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":9', "calls of version 9; upgrade adjoint-kernels"),
        ('"backend":null', '"backend":"abacus"', "cannot use backend 'abacus'"),
        ('"backend":null', '"backend":"object 0"', "backend object of another process"),
        ("[4]", "[5]", "not those that it was traced with"),
    ],
)
def test_a_call_that_cannot_run_here_says_why(old, new, message):
    text = xla.call_text(TOTAL, TOTAL.operands, [X.dtype], None).decode().replace(old, new)
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.ffi.ffi_call(xla.TARGET, X[0])(X, call=text).block_until_ready()
