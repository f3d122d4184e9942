"""JAX on several devices, which a process can only choose before its first array."""

import pytest
from support import TESTS, python

ON_TWO_DEVICES = """
import jax, jax.numpy as jnp
from support.interop_cases import DIFFERENTIABLE
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
P, mesh = jax.P, jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))

layer = jax.shard_map(K.fully_connected, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"))
x, w = jnp.array([[1.0, 2], [10, 20]]), jnp.ones((1, 2))
print(*(g.tolist() for g in jax.grad(lambda x, w: layer(x, w).sum(), (0, 1))(x, w)))

def check(name, case, place):
    '''Each device has its own values of one operand, and all share the others.'''
    arrays = list(map(jnp.asarray, case.arrays))
    arrays[place] = jnp.stack([arrays[place], arrays[place] if name == "bag" else jnp.flip(arrays[place])])
    def one(*arrays):
        return jax.tree.leaves(case(*arrays[:place], arrays[place][0], *arrays[place + 1 :]))[0][None]
    def loop(*arrays):
        return jnp.concatenate([one(*arrays[:place], own[None], *arrays[place + 1 :]) for own in arrays[place]])
    specs = tuple(P("i") if other == place else P() for other in range(len(arrays)))
    def gradients(function):
        return jax.grad(lambda *arrays: jnp.nansum(jnp.tanh(function(*arrays))), case.floats)(*arrays)
    mapped = jax.shard_map(one, mesh=mesh, in_specs=specs, out_specs=P("i"))
    got, want = jax.jit(lambda: (gradients(mapped), gradients(loop)))()
    for a, b in zip(got, want):
        np.testing.assert_allclose(a, b, 1e-10, 1e-12, err_msg=name)

for name in NAMES or DIFFERENTIABLE:
    for place in range(len(DIFFERENTIABLE[name].arrays)):
        check(name, DIFFERENTIABLE[name], place)

for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    with jax.set_mesh(jax.make_mesh((2,), ("i",), (kind,))):
        series = jax.device_put(jnp.arange(4.0), P("i"))
        value, gradient = jax.jit(jax.value_and_grad(lambda x: K.reduce_window(x, "max", 2).sum()))(series)
        print(value, gradient.tolist(), K.reduce_window(series, "sum", 2).tolist())
"""


def test_gradients_under_shard_map_and_of_sharded_arrays():
    pytest.importorskip("jax")
    names = ["window reducer", "avg_pool", "gather", "scatter mean", "bag max", "defined"]
    printed = python(f"NAMES = {names}" + ON_TWO_DEVICES, timeout=300, PYTHONPATH=str(TESTS))
    assert printed.splitlines() == [
        "[[1.0, 1.0], [1.0, 1.0]] [[11.0, 22.0]]",
        *["6.0 [0.0, 1.0, 1.0, 1.0] [1.0, 3.0, 5.0]"] * 2,
    ]
