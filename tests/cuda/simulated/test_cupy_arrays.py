"""The public ops on the stand-in for CuPy: devices, waiting, copies and errors."""

import cupy
import gpu_check
import numpy as np
import public_calls
import pytest
from public_calls import EVERY, PLAIN, QUEUED, mapped
from simulator import stand_in

import adjoint_kernels as K
from adjoint_kernels.backends.cuda import device
from adjoint_kernels.backends.cuda.arguments import Argument


def on_second_gpu(value):
    with cupy.cuda.Device(1):
        return mapped(cupy.asarray, value)


@pytest.mark.parametrize("name, call, calls", EVERY, ids=[name for name, *_ in EVERY])
def test_an_op_and_its_gradients_run_where_the_arrays_are(name, call, calls):
    op, args, options = call
    moved, waits = on_second_gpu((args, options)), stand_in.machine.waits
    with cupy.cuda.Device(int(".dropin." in op.__module__)):  # like CuPy's own functions, those want theirs current
        found = public_calls.outcomes(op, *moved, calls is not PLAIN)
    assert calls is not QUEUED or stand_in.machine.waits == waits
    assert {array.device.id for array in found} == {1} and stand_in.machine.current == 0
    public_calls.assert_like_the_reference(cupy, found, op, args, options, calls is not PLAIN)


def test_arrays_in_two_places_are_refused():
    x, index = np.ones(3), np.array([0])
    with pytest.raises(ValueError, match=r"on GPUs \[0, 1\]"):
        K.gather(cupy.asarray(x), on_second_gpu(index))
    with pytest.raises(ValueError, match=r"on GPUs \[0, 1\]"):
        K.gather(cupy.asarray(x), cupy.asarray(index), out=on_second_gpu(x[:1]))
    with pytest.raises(ValueError, match=r"on GPUs \[0, 1\]"):
        K.vjp(K.sum, cupy.asarray(x), keepdims=True)[1](on_second_gpu(x[:1]))
    with pytest.raises(TypeError, match="must be of one kind"):
        K.gather(cupy.asarray(x), index)


def test_a_backend_that_is_asked_for_gets_copies_in_their_own_order():
    x = np.arange(160.0).reshape(2, 4, 4, 5).transpose(0, 3, 1, 2)
    with K.use_backend("reference"):
        want, from_device = K.max_pool(x, 2), K.max_pool(cupy.asarray(x), 2)
    with K.use_backend("CUDA"):
        got, explanation = K.max_pool(x, 2), K.explain(K.max_pool, x, 2)
    assert type(got) is np.ndarray and got.strides == want.strides and explanation.backend == "cuda"
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(from_device.get(), want)


def test_out_may_overlap_an_operand():
    x = cupy.asarray(np.arange(600.0))
    K.reduce_window(x[:-1], "sum", 2, out=x[2:])
    np.testing.assert_array_equal(x.get()[2:], 2 * np.arange(598) + 1)


def test_a_bad_index_leaves_the_target_alone():
    target = cupy.asarray(np.zeros(3))
    with pytest.raises(IndexError, match=r"index\[2\] is 3"):
        K.scatter_add(target, cupy.asarray(np.array([0, 1, 3])), 1.0, out=target)
    assert not target.get().any()


def test_an_unaligned_array_is_refused():
    with pytest.raises(ValueError, match="aligned to 4 bytes"):
        K.sum(cupy.asarray(np.zeros(9, np.uint8))[1:].view(np.float32))


def test_machine_code_is_kept_on_disk_where_it_can_be(monkeypatch, tmp_path):
    compiled = []
    monkeypatch.setattr(device, "compile_source", lambda *task: (compiled.append(task) or b"code", ""))
    (tmp_path / "file").touch()
    for folder, compilations in (("folder", 2), ("file", 3)):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder))
        compiled.clear()
        assert [device.machine_code("check", architecture) for architecture in (80, 80, 90)] == [b"code"] * 3
        assert len(compiled) == compilations


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: b"x" + data[1:]])
def test_damaged_machine_code_is_compiled_again(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code = device.machine_code("check", 90)
    (path,) = tmp_path.glob("*/*.cubin")
    path.write_bytes(damage(whole := path.read_bytes()))
    assert device.machine_code("check", 90) == code and path.read_bytes() == whole


@pytest.mark.parametrize(
    "capability, reason",
    [
        ("61", r"6\.1, and the kernels need 7\.0"),
        ("70", r"7\.0, which NVRTC .* cannot compile for; the extra cuda12"),
        ("120", r"12\.0, which NVRTC .* cannot compile for; install a newer"),
    ],
)
def test_a_gpu_that_cannot_be_compiled_for_is_refused_at_once(monkeypatch, capability, reason):
    monkeypatch.setattr(stand_in.Device, "compute_capability", capability)
    with pytest.raises(K.BackendError, match=f"compute capability {reason}"):
        device.require()


def test_one_usable_gpu_will_do_and_takes_the_nearest_code(monkeypatch):
    monkeypatch.setattr(stand_in.Device, "compute_capability", property(lambda gpu: ("120", "89")[gpu.id]))
    device.require()
    assert device._architecture(1) == 86


def test_a_warm_call_packs_its_arguments_once(monkeypatch):
    x, out, packed = cupy.asarray(np.arange(9.0)), cupy.asarray(np.zeros(8)), []
    monkeypatch.setattr(Argument, "bound", lambda *args, bound=Argument.bound: packed.append(args) or bound(*args))
    for _ in range(3):
        K.reduce_window(x, "sum", 2, out=out)
    assert len(packed) == 1
    other = cupy.asarray(np.ones(9))
    assert K.reduce_window(other, "sum", 2, out=out).get().tolist() == [2] * 8


def test_the_stages_of_gpu_check(monkeypatch, capsys):
    assert gpu_check.compile_all() and "kernels for sm_90" in capsys.readouterr().out
    monkeypatch.setattr(public_calls, "EVERY", public_calls.EVERY[::40])
    assert gpu_check.cupy_arrays() and "0 failed" in capsys.readouterr().out
    monkeypatch.setattr(gpu_check, "select_cases", list)
    monkeypatch.setattr(gpu_check, "own_cases", lambda every=gpu_check.own_cases: every()[::60])
    assert gpu_check.conformance() and gpu_check.unpooled() and "0 failed" in capsys.readouterr().out
