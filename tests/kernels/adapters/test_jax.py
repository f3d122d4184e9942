import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from support.interop_cases import DIFFERENTIABLE, EVERY, IMAGE, INDEX, TABLE, assert_equal, parts, real

import adjoint_kernels as K
from adjoint_kernels import plugin
from adjoint_kernels.adapters import jax as adapter
from adjoint_kernels.primitives import AxisReduce


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def x32():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize("name", [name for name in EVERY if name not in DIFFERENTIABLE])
def test_results_without_gradients(name, x64):
    case = EVERY[name]
    for function in (case.__call__, jax.jit(case.__call__)):
        result = function(*map(jnp.asarray, case.arrays))
        assert all(isinstance(part, jax.Array) for part in parts(result))
        assert_equal(result, case())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_jit_of_values_gradients_and_vmap(name, x64):
    case = DIFFERENTIABLE[name]
    function, inputs = case.of_floats(jnp.asarray)
    cotangent, arrays = real(*parts(case())[0].shape), case.arrays
    batches = [np.stack([array, np.flip(array) if name != "bag" else array], -1) for array in arrays]

    def mapped(place):
        axes = tuple(-1 if other == place else None for other in range(len(arrays)))
        return jax.vmap(case.__call__, axes)(*map(jnp.asarray, [*arrays[:place], batches[place], *arrays[place + 1 :]]))

    @jax.jit  # one program for it all, as compiling is what takes the time
    def everything(*inputs):
        values, pullback = jax.vjp(function, *inputs)
        return values, pullback(jnp.asarray(cotangent)), list(map(mapped, range(len(arrays))))

    values, gradients, stacks = everything(*inputs)
    assert_equal(values, parts(case())[0])
    assert_equal(gradients, tuple(case.gradients(cotangent)))
    for place, stack in enumerate(stacks):
        each = [parts(case(*arrays[:place], batches[place][..., i], *arrays[place + 1 :])) for i in range(2)]
        assert_equal(stack, tuple(map(np.stack, zip(*each, strict=True))))


@pytest.mark.parametrize("name", ["max_pool_with_indices", "segment mean"])
def test_second_order_in_both_modes_without_jit(name, x64):
    function, inputs = DIFFERENTIABLE[name].of_floats(jnp.asarray)
    check_grads(lambda *arrays: function(*map(jnp.asarray, arrays)), inputs, order=2, eps=1e-6)


def test_gradients_that_lax_refuses():
    x = jnp.array([2.0, 0.0, 3.0, 5.0])
    product = jax.jit(jax.grad(lambda x: K.reduce_window(x, "prod", 2).sum()))
    dilated = jax.jit(jax.grad(lambda x: K.reduce_window(x, "max", 2, window_dilation=2).sum()))
    assert product(x).tolist() == [0, 5, 5, 3]
    assert dilated(x).tolist() == [0, 0, 1, 1]
    assert jax.jit(jax.vmap(product))(jnp.stack([x, 2 * x])).tolist() == [[0, 5, 5, 3], [0, 10, 10, 6]]


def test_a_reducer_is_traced_and_needs_no_pullback():
    norms = jax.jit(jax.grad(lambda x: K.reduce_window(x, K.Reducer(jnp.hypot, 0), 2).sum()))
    np.testing.assert_allclose(norms(jnp.array([3.0, 4.0])), [0.6, 0.8], 1e-6)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_32_bits_without_x64(wrap, x32):
    image = IMAGE.astype(np.float32)
    values, indices = K.max_pool_with_indices(image, 2)
    assert_equal(wrap(lambda x: K.max_pool_with_indices(x, 2))(jnp.asarray(image)), (values, indices.astype(np.int32)))
    large = jnp.array([2**31 - 1, 1])
    assert_equal(wrap(K.sum)(large), np.array(-(2**31), np.int32))
    assert_equal(wrap(K.mean)(large), np.array(2**30, np.float32))
    assert_equal(wrap(K.sum)(jnp.ones(300, jnp.bfloat16)).astype(jnp.float32), np.array(300, np.float32))
    gradient = wrap(jax.grad(lambda x: K.segment_reduce(x, [0, 1, 0], 2, "max").sum()))(jnp.array([1.0, 2.0, 3.0]))
    assert gradient.tolist() == [0, 1, 1]


def test_a_large_result_is_written_into_xlas_buffer(rng):
    x = rng.random((2, 3, 200, 200), np.float32)
    assert_equal(jax.jit(lambda x: K.avg_pool(x, 2))(x), K.avg_pool(x, 2), 0)


def test_sparse_backward_outside_jit(x64):
    want = K.embedding_bag_backward(TABLE[:3], INDEX.reshape(3, 2), 100)
    assert_equal(K.embedding_bag_backward(jnp.asarray(TABLE[:3]), jnp.asarray(INDEX).reshape(3, 2), 100), want)


def test_the_lowering_for_other_devices(x32):
    total = AxisReduce((3,), (0,), "sum", np.dtype(np.int32), np.dtype(np.int64))
    twin = jax.extend.core.Primitive("copied")
    twin.multiple_results = True
    twin.def_abstract_eval(adapter._shapes)
    jax.interpreters.mlir.register_lowering(twin, adapter._through_copies)
    (result,) = jax.jit(lambda x: twin.bind(x, operation=total, backend=None))(jnp.arange(3))
    assert_equal(result, np.array(3, np.int32))


def test_compiled_code_keeps_the_backend_of_its_trace():
    class Sevens:
        name, device, api_version = "sevens", "cpu", plugin.API_VERSION

        def plan(self, task):
            return plugin.Plan("sevens", lambda x, result: result.fill(7))

    with K.use_backend(Sevens()):
        compiled = jax.jit(lambda x: K.sum(x)).lower(jnp.ones(2)).compile()
    assert compiled(jnp.ones(2)) == 7


def _huge_argmax(x):
    jax.eval_shape(lambda x: K.reduce_window(x, "argmax", (2, 2)), jax.ShapeDtypeStruct((2**16, 2**16), x.dtype))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: K.gather(x, [4]), IndexError, r"index\[0\] is 4"),
        (lambda x: jax.jit(K.gather)(x, jnp.array([4])).block_until_ready(), Exception, r"index\[0\] is 4"),
        (lambda x: K.gather(x, [2**32], mode="clip"), ValueError, "4294967296 does not fit in int32"),
        (_huge_argmax, ValueError, "do not fit in int32"),
        (lambda x: K.embedding_bag_backward(x[None], [[-1]], 2**40, mode="wrap"), ValueError, "does not fit in int32"),
        (lambda x: K.sum(x, out=x[0]), TypeError, "out= cannot be used with JAX"),
        (jax.grad(lambda x: K.reduce_window(x, "sum", 4, init=x[0])[0]), TypeError, "init is taken as a constant"),
        (jax.grad(lambda x: K.sum(x * 1j).real), TypeError, "complex result has no gradient"),
        (jax.jit(lambda x: K.embedding_bag_backward(x[None], [[0]], 2)), TypeError, "cannot be traced"),
    ],
)
def test_refusals_name_their_cause(call, error, message, x32):
    with pytest.raises(error, match=message):
        call(jnp.ones(4))


def test_per_example_gradients_are_one_call_and_unwanted_ones_none():
    weights, batch = jnp.ones((4, 3)), jnp.arange(30.0).reshape(5, 2, 3)

    def per_example(linear):
        return jax.vmap(jax.grad(lambda weights, x: jnp.square(linear(x, weights)).sum()), (None, 0))

    text = str(jax.make_jaxpr(per_example(K.fully_connected))(weights, batch))
    assert text.count("adjoint_kernels[") == 2 and "scan" not in text
    want = per_example(lambda x, weights: x @ weights.T)(weights, batch)
    np.testing.assert_allclose(jax.jit(per_example(K.fully_connected))(weights, batch), want, 1e-6)
