"""A stand-in for CuPy, whose arrays are host memory and whose kernels run on the simulator.

It is stricter than NumPy in the ways that CuPy is. Its arrays never mix with NumPy's or turn into them unasked, work
happens only on the current device, and each function must exist in the real CuPy and, where that gives its
signature, be called accordingly.
"""

import collections
import functools
import inspect
import operator
import sys
import threading
import types

import cupy as real
import numpy as np

from adjoint_kernels.backends.cuda import catalogue

from .library import kernel_of


class Machine(threading.local):
    """Two GPUs, and a record of what they were asked to do."""

    current = 0
    library = None
    launched = collections.Counter()  # noqa: RUF012
    waits = 0
    forwarded = collections.Counter()  # noqa: RUF012
    """The launches of CuPy's own functions, and the bytes of their operands and results."""


machine = Machine()


@functools.cache
def _confirm(path, positional, *keywords):
    found = operator.attrgetter(path)(real)
    try:
        signature = inspect.signature(found)
    except (TypeError, ValueError):  # what Cython compiled has none
        return
    signature.bind(*range(positional), **dict.fromkeys(keywords))


def like_real(path):
    """Check each call against CuPy's function of this name."""

    def decorate(function):
        @functools.wraps(function)
        def checked(*args, **kwargs):
            _confirm(path, len(args), *kwargs)
            return function(*args, **kwargs)

        return checked

    return decorate


class Device:
    compute_capability = "90"

    def __init__(self, device):
        self.id = device

    def __enter__(self):
        self._before, machine.current = machine.current, self.id

    def __exit__(self, *exception):
        machine.current = self._before


class Memory:
    """Exactly the bytes asked for, so that AddressSanitizer sees the first one beyond them."""

    def __init__(self, block, device_id):
        self.block, self.device_id, self.ptr = block, device_id, block.ctypes.data


@like_real("cuda.alloc")
def alloc(size):
    return Memory(np.full(size, 0xA5, np.uint8), machine.current)


def _unwrapped(value, on_device=True):
    if isinstance(value, ndarray):
        if on_device and value.data.device_id != machine.current:
            raise ValueError("the device where the array resides is different from the current device")
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(_unwrapped(each, on_device) for each in value) if type(value) in (list, tuple) else value


def wrapped(value, device):
    if isinstance(value, np.ndarray | np.generic):
        array = object.__new__(ndarray)
        array._values = np.asarray(value)
        array.data = Memory(array._values, device)
        return array
    return type(value)(wrapped(each, device) for each in value) if type(value) in (list, tuple) else value


_VIEWS = {"broadcast_to", "expand_dims", "moveaxis", "squeeze", "swapaxes", "transpose", "view"}
_WRITING = {"__iadd__", "__imul__", "__isub__", "__itruediv__", "__setitem__", "copyto", "fill"}
_WAITING = {"__bool__", "__float__", "__index__", "__int__", "flatnonzero", "item", "nonzero", "tolist", "unique"}


def _count(name, arguments, result):
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]
    if isinstance(result, np.ndarray) and not any(np.may_share_memory(result, array) for array in arrays):
        machine.forwarded.update(launches=1, bytes=sum(array.nbytes for array in (*arrays, result)))
    elif name in _WRITING:
        machine.forwarded.update(launches=1, bytes=sum(array.nbytes for array in arrays))


def _forwarded(path, function):
    name = path.rpartition(".")[2]

    def call(*args, **kwargs):
        _confirm(path, len(args), *kwargs)
        is_view = name in _VIEWS or (name == "__getitem__" and not isinstance(args[1], ndarray))
        machine.waits += name in _WAITING
        with np.errstate(all="ignore"):
            result = function(*_unwrapped(args, not is_view), **{key: _unwrapped(x) for key, x in kwargs.items()})
        _count(name, _unwrapped(args, False), result)
        return wrapped(result, args[0].data.device_id if is_view else machine.current)

    return call


class ndarray:
    __module__ = "cupy"
    __hash__ = None

    def __init__(self, shape, dtype, memptr, strides):
        self._values = np.ndarray(shape, dtype, memptr.block, 0, strides)
        self.data = Memory(self._values, memptr.device_id)

    @property
    def device(self):
        return Device(self.data.device_id)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(real.ndarray, name)):
            return functools.partial(_forwarded(f"ndarray.{name}", getattr(np.ndarray, name)), self)
        return wrapped(getattr(self._values, name), self.data.device_id)

    @like_real("ndarray.get")
    def get(self):
        machine.waits += 1
        return self._values.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        assert method == "__call__"
        return getattr(module, ufunc.__name__)(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return getattr(module, function.__name__)(*args, **kwargs)


_ARITHMETIC = ("add", "and", "floordiv", "lshift", "mod", "mul", "or", "pow", "rshift", "sub", "truediv", "xor")
_COMPARISONS = ("eq", "ge", "gt", "le", "lt", "ne")
_OTHERS = (*_COMPARISONS, "abs", "bool", "float", "getitem", "int", "invert", "len", "neg", "setitem")
for _name in (*(side + name for name in _ARITHMETIC for side in ("", "r", "i")), *_OTHERS):
    setattr(ndarray, f"__{_name}__", _forwarded(f"ndarray.__{_name}__", getattr(np.ndarray, f"__{_name}__")))


@like_real("asarray")
def asarray(a, dtype=None):
    """A copy unless it is on this device already. Of a host array's layouts only Fortran order survives."""
    if isinstance(a, ndarray):
        return a.astype(dtype or a.dtype, copy=False) if a.data.device_id == machine.current else asarray(a._values)
    host = np.asarray(a, dtype)
    return wrapped(np.array(host, host.dtype.newbyteorder("="), order="F" if host.flags.fnc else "C"), machine.current)


class Module:
    """The "machine code" that it loads is the source, by which it knows the kernel."""

    @like_real("cuda.Module.load")
    def load(self, cubin):
        self.kernel, self.device = kernel_of(cubin.decode()), machine.current

    @like_real("cuda.Module.get_function")
    def get_function(self, name):
        assert name == "kernel_0"
        return self._launch

    def _launch(self, grid, block, args):
        ((blocks,), (argument,)) = grid, args
        assert 0 < blocks < 2**31 and block == (catalogue.THREADS,) and self.device == machine.current
        assert type(argument) is np.ndarray and argument.size == 1  # which CuPy passes by value
        machine.launched[self.kernel] += 1
        machine.library.launch(self.kernel, blocks, argument, machine.launched[self.kernel] % 2 == 0)


def _namespace(path, **functions):
    checked = {name: like_real(f"{path}.{name}")(function) for name, function in functions.items()}
    errors = {name: value for name, value in vars(operator.attrgetter(path)(real)).items() if name.endswith("Error")}
    return types.SimpleNamespace(**checked, **errors)


def _from_numpy(name):
    if name.startswith("_"):
        raise AttributeError(name)
    found = getattr(real, name)
    return _forwarded(name, getattr(np, name)) if callable(found) and not isinstance(found, type) else found


module = types.ModuleType("cupy")
module.__getattr__ = functools.cache(_from_numpy)
module.ndarray, module.asarray, module.asnumpy = ndarray, asarray, like_real("asnumpy")(lambda a: a.get())
module.cuda = types.SimpleNamespace(
    Device=Device,
    Module=Module,
    alloc=alloc,
    get_current_stream=like_real("cuda.get_current_stream")(lambda: types.SimpleNamespace(ptr=0)),
    set_allocator=like_real("cuda.set_allocator")(lambda allocator: None),
    runtime=_namespace("cuda.runtime", getDeviceCount=lambda: 2, getDevice=lambda: machine.current),
    nvrtc=_namespace(
        "cuda.nvrtc",
        getVersion=lambda: (0, 0),
        getSupportedArchs=lambda: (75, 80, 86, 90),
        createProgram=lambda text, *names: text,
        compileProgram=lambda program, options: None,
        getCUBIN=str.encode,
        getProgramLog=lambda program: "",
        destroyProgram=lambda program: None,
    ),
)


def install(library):
    Machine.library = library
    sys.modules.update({"cupy": module, "cupy.cuda": module.cuda})
