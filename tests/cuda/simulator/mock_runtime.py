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
_kept, _blocks, _graphs, _modules, _handles = [], {}, {}, [None], itertools.count(100)

log = []
"""The launches, as `(kernel, stream)`, and the stream-ordered allocations and frees."""
capturing = {}
"""For each stream that is, the launches that it has put off."""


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
    block = np.zeros(size + 512, np.uint8)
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


def _end_capture(stream):
    _graphs[graph := next(_handles)] = capturing.pop(stream)
    return graph


def _replay(graph):
    for launch in _graphs[graph]:
        launch()


def install(bind):
    """A kernel's machine code is its name. `bind(kernel, blocks, its arguments' addresses)` gives what runs it."""
    assert "cupy" not in sys.modules

    def launch_kernel(function, blocks, _y, _z, _threads, _v, _w, _shared, stream, arguments):
        log.append((_modules[function], stream))
        launch = bind(_modules[function], blocks, ctypes.cast(arguments, ctypes.POINTER(ctypes.c_void_p)))
        capturing[stream].append(launch) if stream in capturing else launch()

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
        "streamBeginCapture": lambda stream: capturing.update({stream: []}),
        "streamEndCapture": _end_capture,
        "graphInstantiate": lambda graph: graph,
        "graphLaunch": _replay,
        **dict.fromkeys(("graphDestroy", "graphExecDestroy"), _nothing),
        "mallocAsync": lambda size, stream: log.append(("mallocAsync", stream)) or _malloc(size),
        "freeAsync": lambda address, stream: log.append(("freeAsync", stream)),
    }
    of_driver = {
        "moduleLoadData": _load,
        "moduleGetFunction": lambda module: module,
        "funcGetAttribute": lambda: 1024,
        "moduleUnload": _nothing,
        "launchKernel": launch_kernel,
    }
    for module, functions in ((runtime, of_runtime), (driver, of_driver)):
        for name, function in functions.items():
            _replace(module, name, function)
