"""The real CuPy over a mock of the CUDA runtime and driver, whose device memory is the host's.

CuPy's compiled modules call one another through the capsules in `__pyx_capi__`, so those are replaced before any of
them is imported. Our kernels run on the simulator. CuPy's own cannot run at all, which is why the stand-in exists.
"""

import ctypes
import itertools
import sys

import numpy as np
from cupy_backends.cuda.api import driver, runtime

_TYPES = {"PyObject *": ctypes.py_object, "int": ctypes.c_int, "unsigned int": ctypes.c_uint}
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_kept, _blocks, _modules, _handles = [], {}, [None], itertools.count(100)

log = []
"""The launches, as `(kernel, stream)`, and the stream-ordered allocations and frees."""
capturing = set()
"""The streams that are."""


def _replace(module, name, function):
    """The capsule's name is the function's C signature. Of its arguments, `function` takes the first few."""
    signature = repr(module.__pyx_capi__[name]).split('"')[1]
    returned, arguments = (part.strip() for part in signature[:-1].split("(", 1))
    kinds = [each.removesuffix(" __pyx_skip_dispatch") for each in arguments.split(", ") if each != "void"]
    prototype = ctypes.CFUNCTYPE(*(_TYPES.get(kind, ctypes.c_ssize_t) for kind in (returned, *kinds)))
    callback = prototype(lambda *args: function(*args[: function.__code__.co_argcount]))
    _kept.extend((callback, signature := signature.encode()))
    module.__pyx_capi__[name] = _new_capsule(ctypes.cast(callback, ctypes.c_void_p), signature, None)
    setattr(module, name, function)


def _malloc(size):
    block = np.full(size + 512, 0xA5, np.uint8)
    _blocks[address := -(-block.ctypes.data // 512) * 512] = block
    return address


def _copy(to, source, size):
    ctypes.memmove(to, source, size)


def _set(to, value, size):
    ctypes.memset(to, value, size)


def _load(code):
    _modules.append(code.decode())
    return len(_modules) - 1


def _nothing():
    return None


def install(launch):
    """`launch(kernel, blocks, address of the argument)` runs a kernel, whose machine code must be its name."""
    assert "cupy" not in sys.modules

    def launch_kernel(function, blocks, _y, _z, _threads, _v, _w, _shared, stream, arguments):
        log.append((_modules[function], stream))
        launch(_modules[function], blocks, ctypes.c_void_p.from_address(arguments).value)

    attributes = {75: 9, 115: 1}  # the major compute capability, and whether memory pools are supported
    of_runtime = {
        **dict.fromkeys(("_ensure_context", "setDevice", "free", "freeHost", "streamDestroy"), _nothing),
        **dict.fromkeys(("streamSynchronize", "eventRecord", "eventDestroy", "eventSynchronize"), _nothing),
        **dict.fromkeys(("streamCreate", "streamCreateWithFlags", "eventCreateWithFlags"), lambda: next(_handles)),
        "streamCreateWithPriority": lambda: next(_handles),
        **dict.fromkeys(("getDevice", "eventQuery", "pointerGetMemoryType"), lambda: 0),
        **dict.fromkeys(("driverGetVersion", "runtimeGetVersion"), lambda: 13000),
        **dict.fromkeys(("malloc", "hostAlloc"), _malloc),
        **dict.fromkeys(("memcpy", "memcpyAsync"), _copy),
        **dict.fromkeys(("memset", "memsetAsync"), _set),
        "getDeviceCount": lambda: 1,
        "deviceGetAttribute": lambda attribute: attributes.get(attribute, 0),
        "streamIsCapturing": lambda stream: stream in capturing,
        "mallocAsync": lambda size, stream: log.append(("mallocAsync", stream)) or _malloc(size),
        "freeAsync": lambda address, stream: log.append(("freeAsync", stream)),
    }
    of_driver = {
        "moduleLoadData": _load,
        "moduleGetFunction": lambda module: module,
        "moduleUnload": _nothing,
        "launchKernel": launch_kernel,
    }
    for module, functions in ((runtime, of_runtime), (driver, of_driver)):
        for name, function in functions.items():
            _replace(module, name, function)
