import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from support.interop_cases import DIFFERENTIABLE, EVERY, IMAGE, INDEX, ODDS, TABLE, assert_equal, parts, real
from torch.autograd import forward_ad

import adjoint_kernels as K
import adjoint_kernels.plugin
from adjoint_kernels.adapters.text import from_text, to_text
from adjoint_kernels.adapters.torch import call_text
from adjoint_kernels.adapters.torch.calls import call_op
from adjoint_kernels.adapters.torch.library import library_op
from adjoint_kernels.arrays.kinds import spec_of
from adjoint_kernels.op import bind

with_jit_trace = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="the newest PyTorch has no jit.trace")


def leaf(array):
    return torch.tensor(array, requires_grad=array.dtype.kind == "f")


class Observed(torch.utils._python_dispatch.TorchDispatchMode):
    """Like any tracer, it sends calls through the library op."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.saw_library_op = getattr(self, "saw_library_op", False) or function.namespace == "adjoint_kernels"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", EVERY)
def test_tensors_give_what_arrays_give(name):
    case = EVERY[name]
    for convert in (torch.tensor, leaf):
        result = parts(case(*map(convert, case.arrays)))
        assert all(type(part) is torch.Tensor for part in result)
        assert_equal(tuple(part.detach() for part in result), case())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck_to_second_order(name):
    function, inputs = DIFFERENTIABLE[name].of_floats(leaf)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_every_route_to_a_gradient_agrees(name):
    case = DIFFERENTIABLE[name]
    function, inputs = case.of_floats(leaf)
    cotangent = real(*parts(case())[0].shape)
    want, seed = tuple(case.gradients(cotangent)), torch.tensor(cotangent)
    assert_equal(torch.autograd.grad(function(*inputs), inputs, seed), want)
    with Observed() as mode:
        assert_equal(torch.autograd.grad(function(*inputs), inputs, seed), want)
    assert mode.saw_library_op or name == "expand_dims"
    with torch.no_grad():
        assert_equal(torch.func.vjp(function, *inputs)[1](seed), want)
        ours = case(*map(torch.tensor, case.arrays), through=K.vjp)[1](seed)
        assert_equal(tuple(gradient for gradient in ours if gradient is not None), want)


@pytest.mark.parametrize("name", EVERY)
def test_vmap_over_each_operand(name):
    case = EVERY[name]
    for place, array in enumerate(case.arrays):
        batch = np.stack([array, np.flip(array)] if name != "bag" else [array, array], -1)
        axes = tuple(-1 if other == place else None for other in range(len(case.arrays)))
        got = torch.vmap(case.__call__, axes)(
            *map(torch.tensor, [*case.arrays[:place], batch, *case.arrays[place + 1 :]])
        )
        each = [parts(case(*case.arrays[:place], batch[..., i], *case.arrays[place + 1 :])) for i in range(2)]
        assert_equal(got, tuple(map(np.stack, zip(*each, strict=True))))


def test_positions_have_no_tangent():
    def peaks(x):
        return K.gather(x, K.reduce_window(x, "argmax", 2))

    assert torch.func.jvp(peaks, (torch.tensor([1.0, 3, 2]),), (torch.tensor([10.0, 20, 30]),))[1].tolist() == [20, 20]


def test_per_sample_gradients_and_hessian():
    x = torch.tensor(real(3, 6))
    ours = lambda row: K.reduce_window(row, "prod", 3).sum()  # noqa: E731
    theirs = lambda row: row.unfold(0, 3, 1).prod(1).sum()  # noqa: E731
    torch.testing.assert_close(
        torch.vmap(torch.func.grad(ours))(x), torch.stack([torch.func.grad(theirs)(r) for r in x])
    )
    torch.testing.assert_close(torch.func.hessian(ours)(x[0]), torch.autograd.functional.hessian(theirs, x[0]))


@pytest.mark.parametrize("name", ["max_pool_with_indices", "scatter_add broadcast", "fully_connected", "defined max"])
def test_opcheck(name):
    case = EVERY[name]
    tensors = [torch.tensor(np.asfortranarray(array)).requires_grad_(array.dtype.kind == "f") for array in case.arrays]
    bound, operands, _ = case(*tensors, through=lambda op, *args, **options: bind(op, args, options))
    text = to_text(bound.operation, tuple(map(spec_of, operands)))
    results = torch.library.opcheck(library_op, (text, list(operands)))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", [name for name in DIFFERENTIABLE if not name.endswith(" reducer")])
def test_an_operation_survives_as_text(name):
    operation = EVERY[name](through=lambda op, *args, **options: bind(op, args, options))[0].operation
    assert repr(from_text(to_text(operation, ())).operation) == repr(operation)


def test_compile_traces_whole_and_differentiates():
    packed, dots = K.pack_weights(real(4, 5)), K.define("O(i) +=! A(i, j) * B(i, j)", "A", "B")

    def model(x, weights, index):
        pooled, _ = K.max_pool_with_indices(x, 3, (1, 1), padding=[1, 1])
        hidden = K.fully_connected(K.mean(pooled, axis=3, dtype=torch.float64)[0], packed, clamp=(0.0, None))
        rows = K.segment_reduce(K.gather(weights, index), [0, 1, 1, 0, 0, 1], x.shape[1], "prod")
        return dots(K.reduce_window(hidden, ODDS, 2, axis=1), rows).sum()

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for image in (IMAGE, real(1, 2, 5, 7)):  # a second shape makes the sizes symbolic
        inputs = [leaf(image), leaf(TABLE), leaf(INDEX)]
        got, want = compiled(*inputs), model(*inputs)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(torch.autograd.grad(got, inputs[:2]), torch.autograd.grad(want, inputs[:2]))


FIRST_CALL = """
import sys, adjoint_kernels as K
K.sum([1.0])
assert not {"torch", "jax", "dask"} & set(sys.modules)
import torch
x = torch.rand(2, 3, 8, 8).to(memory_format=torch.channels_last)
assert torch.equal(torch.compile(K.max_pool, fullgraph=True, backend="aot_eager")(x, 2), torch.max_pool2d(x, 2))
"""


def test_the_compiled_call_may_be_the_first():
    subprocess.run([sys.executable, "-c", FIRST_CALL], check=True)


@with_jit_trace
@pytest.mark.filterwarnings("ignore")
def test_a_tracer_that_holds_sizes_as_tensors():
    assert torch.jit.trace(lambda x: K.sum(x), torch.ones(2))(torch.full((2,), 3.0)) == 6


def test_export_keeps_one_node_that_can_be_differentiated():
    class Pool(torch.nn.Module):
        def forward(self, x):
            return K.max_pool(x, 2)

    program, x = torch.export.export(Pool(), (torch.tensor(IMAGE),)), leaf(IMAGE)
    assert sum("adjoint_kernels.call" in str(node.target) for node in program.graph.nodes) == 1
    got, want = (torch.autograd.grad(y.sum(), x) for y in (program.module()(x), torch.max_pool2d(x, 2)))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_channels_last_is_kept_and_nothing_is_copied(dtype):
    x = torch.randn(2, 8, 9, 9).to(dtype, memory_format=torch.channels_last).requires_grad_()
    seen = []

    class Spy:
        name, device, api_version = "spy", "cpu", K.plugin.API_VERSION

        def plan(self, task):
            plan = K.registry.named("cpu").plan(task)
            return plan._replace(run=lambda *arrays: (seen.extend(a.ctypes.data for a in arrays), plan.run(*arrays)))

    with K.use_backend(Spy()):
        got = K.max_pool(x, 3, 2)
    want = torch.max_pool2d(x, 3, 2)
    assert seen[:2] == [x.data_ptr(), got.data_ptr()]
    assert torch.equal(got, want) and got.stride() == want.stride()
    torch.testing.assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(want.sum(), x))


def test_bfloat16_rounds_as_it_does_for_arrays():
    x = torch.randn(4, 300).bfloat16()
    want = K.sum(x.float().numpy().astype(ml_dtypes.bfloat16), 1)
    assert_equal(K.sum(x, 1).float(), want.astype(np.float32), 0)


def test_lazy_conjugates_and_negations_are_resolved():
    z = torch.tensor([1 + 2j, 3 - 1j])
    assert K.sum(z.conj()).item() == 4 - 1j
    assert K.sum(z.conj().imag).item() == -1


def test_a_result_may_be_changed_in_place():
    x, weights = leaf(real(2, 3)), leaf(TABLE)
    got, want = K.fully_connected(x, weights).relu_(), (x @ weights.T).relu()
    torch.testing.assert_close(
        torch.autograd.grad(got.sum(), [x, weights]), torch.autograd.grad(want.sum(), [x, weights])
    )


def test_out_updates_in_place_and_autograd_notices():
    table, scale = torch.zeros(3), torch.ones(3, requires_grad=True)
    loss = (table * scale).sum()
    assert K.scatter_add(table, [2, 2], 1.5, out=table) is table
    assert table.tolist() == [0, 0, 3]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.no_grad(), Observed():
        K.scatter_add(scale, [0], 1.0, out=scale)
    assert scale.tolist() == [2, 1, 1]


def test_a_reducer_gets_tensors_and_needs_no_pullback():
    x, y = leaf(real(6)), leaf(real(6))
    assert torch.autograd.gradcheck(lambda x: K.reduce_window(x, K.Reducer(torch.hypot, 0), 3), [x])
    affine = K.Reducer(
        lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]),
        (1, 0),
        lambda f, g, d: ((d[0] * g[0], d[1] * g[0]), (d[0] * f[0] + d[1] * f[1], d[1])),
    )
    assert torch.autograd.gradcheck(lambda x, y: K.reduce_window((x, y), affine, 3), [x, y], check_forward_ad=True)


def test_sparse_backward_and_meta_tensors():
    want = K.embedding_bag_backward(TABLE[:3], INDEX.reshape(3, 2), 100)
    assert_equal(K.embedding_bag_backward(torch.tensor(TABLE[:3]), torch.tensor(INDEX).view(3, 2), 100), want)
    pooled = K.avg_pool(torch.empty(2, 3, 8, 8, device="meta"), 2)
    assert pooled.is_meta and pooled.shape == (2, 3, 4, 4)


def _dual_init(x):
    with forward_ad.dual_level():
        K.reduce_window(x, "sum", 2, init=forward_ad.make_dual(torch.tensor(1.0), torch.tensor(1.0)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: K.gather(x, torch.tensor([0], device="meta")), ValueError, "on cpu and meta"),
        (lambda x: K.gather(x, [4]), IndexError, r"index\[0\] is 4"),
        (lambda x: K.sum(x.to_sparse()), TypeError, "must be dense"),
        (lambda x: K.sum(x.to(torch.float8_e5m2)), TypeError, "float8_e5m2"),
        (lambda x: K.sum(x, out=torch.empty(())), TypeError, "autograd is recording"),
        (lambda x: K.sum(x.detach(), (), out=torch.empty(1).expand(4)), ValueError, "expanded"),
        (lambda x: K.sum(x, out=np.empty((), np.float32)), TypeError, "must be a PyTorch array"),
        (lambda x: K.reduce_window(x, "sum", 2, init=x[0]), TypeError, "init is taken as a constant"),
        (_dual_init, TypeError, "init is taken as a constant"),
        (lambda x: K.pack_weights(x[None]), TypeError, r"weights.detach\(\)"),
        (lambda x: K.sum(x * 1j).real.backward(), TypeError, "complex result has no gradient"),
        (lambda x: K.embedding_bag_backward(x[None], [[0]], 2)[1].sum().backward(), TypeError, "has no gradient"),
    ],
)
def test_refusals_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(4, requires_grad=True))


def test_the_storage_of_an_operand_stays_resizable():
    x, out = torch.ones(4, requires_grad=True), torch.empty(())
    K.reduce_window(x, "prod", 2).sum().backward()
    K.sum(x.detach(), out=out), K.sum([x.detach()]), K.pack_weights(x.detach()[None])
    tail = x[1:]
    for tensor in (x, out):
        tensor.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has its storage been freed"):
        K.sum(tail)


@pytest.mark.parametrize("name", EVERY)
def test_results_and_gradients_have_storage_of_their_own_that_can_be_resized(name):
    case = EVERY[name]
    found = list(parts(case(*map(torch.tensor, case.arrays))))
    if name in DIFFERENTIABLE:
        function, inputs = case.of_floats(leaf)
        result = function(*inputs)
        found += result, *torch.autograd.grad(result, inputs, torch.ones_like(result))
    for tensor in found:
        assert tensor.untyped_storage().nbytes() >= tensor.nbytes  # so no earlier one shared it
        tensor.untyped_storage().resize_(0)


def test_a_result_can_grow():
    assert K.max_pool(torch.ones(1, 1, 4), (2,)).resize_(100)[:2].tolist() == [1, 1]


def large_result(value):
    return K.max_pool(torch.full((1, 1, 300_007), float(value)), (1,))


def test_a_large_result_takes_the_memory_of_one_that_was_freed():
    address = large_result(1).data_ptr()
    other = torch.ones(300_007)  # which malloc would put in its place
    assert large_result(2).data_ptr() == address != other.data_ptr()


HOLDERS = {
    "view": lambda y: y[0, 0, 5:],
    "array": lambda y: y.numpy(),
    "storage": lambda y: y.untyped_storage(),
    "graph": lambda y: y * torch.ones_like(y, requires_grad=True),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_large_result_is_never_reused_while_anything_holds_its_memory(name):
    result = large_result(1)
    address, _holder = result.data_ptr(), HOLDERS[name](result)
    del result
    assert large_result(2).data_ptr() != address


@pytest.mark.parametrize("spoil", [lambda y: y.numpy(), lambda y: y.share_memory_(), lambda y: y.resize_(400_000)])
def test_a_large_result_owes_nothing_to_the_one_before(spoil):
    spoil(large_result(1))
    storage = large_result(2).untyped_storage()
    assert (storage.nbytes(), storage.resizable(), storage.is_shared()) == (4 * 300_007, True, False)


def test_a_result_too_large_for_memory_is_a_memory_error():
    with pytest.raises(MemoryError, match="cannot allocate"):
        K.segment_sum(torch.ones(1), [0], 2**58)


TRACED = {
    "sum": lambda x: K.sum(x),
    "updates": lambda x: K.scatter_add(x, [0, 0], x[0]),
    "expand_dims": lambda x: K.expand_dims(x, 0),
    "sizes": lambda x: K.segment_sum(x, torch.zeros_like(x[:, 0]).long(), x.shape[0]),
}


@with_jit_trace
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRACED)
def test_a_traced_program_is_right_for_other_shapes_and_dtypes(name):
    traced = torch.jit.trace(TRACED[name], torch.ones(4, 3))
    for other in (torch.rand(4, 3), torch.rand(1, 3), torch.rand(3, 4), torch.rand(4, 3).double()):
        torch.testing.assert_close(traced(other), TRACED[name](other))


@with_jit_trace
@pytest.mark.filterwarnings("ignore")
def test_a_traced_reducer_refuses_other_shapes_and_dtypes():
    traced = torch.jit.trace(lambda x: K.reduce_window(x, ODDS, 2, axis=0), torch.ones(4, 3))
    assert traced(torch.full((4, 3), 2.0)).tolist() == [[8] * 3] * 3
    for other in (torch.ones(1, 3), torch.ones(3, 4), torch.ones(5, 3), torch.ones(4, 3).double()):
        with pytest.raises(Exception, match=r"traced with a tensor of shape \(4, 3\) and dtype float32"):
            traced(other)


@pytest.mark.parametrize("name", ["max_pool_with_indices", "scatter_add broadcast", "packed", "defined max", "bag"])
def test_opcheck_of_a_public_call(name):
    case = EVERY[name]
    tensors = [torch.tensor(np.asfortranarray(array)).requires_grad_(array.dtype.kind == "f") for array in case.arrays]
    node = case(
        *tensors, through=lambda op, *args, **named: call_text.to_text(getattr(op, "function", op), args, named)
    )
    assert set(torch.library.opcheck(call_op, (*node, True)).values()) == {"SUCCESS"}
