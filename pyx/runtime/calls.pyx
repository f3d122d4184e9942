"""The warm path of every op: one key, one look-up, one allocation and one kernel call.

The key spells out the arguments: NumPy arrays by layout, other arrays by shape and dtype, everything else by exact
type and value, so that `2.0` never passes for `2`.
A call with an argument that cannot be spelled is checked afresh.
"""

cimport cython
cimport float_mode
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.contextvars cimport get_value
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject_CallObject
from cpython.ref cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

import numpy as np

from adjoint_kernels.arrays.kinds import NUMPY, kind_of_class
from adjoint_kernels.pyx.runtime import broadcast_view, keep, new_result

cnp.import_array()

cdef enum:
    MOST_WORDS = 256
    MOST_ARRAYS = 16
    MOST_NAMED = 16

cdef enum Tag:
    ARRAY, INTEGER, FLOAT, TEXT, TUPLE, LIST, NAMED, NUMBER, FOREIGN

cdef struct Key:
    int64_t words[MOST_WORDS]
    PyObject* arrays[MOST_ARRAYS]
    PyObject* named[MOST_NAMED]  # objects spelled by address, which must outlive the key
    int word_count, array_count, named_count

cdef object ndarray = np.ndarray, number = np.number, dtype = np.dtype


cdef inline bint put(Key* key, int64_t word) noexcept:
    if key.word_count == MOST_WORDS:
        return False
    key.words[key.word_count] = word
    key.word_count += 1
    return True


cdef bint put_bytes(Key* key, const char* data, Py_ssize_t size) noexcept:
    cdef Py_ssize_t words = size // 8 + 1
    if not put(key, size) or words > MOST_WORDS - key.word_count:
        return False
    key.words[key.word_count + words - 1] = 0
    memcpy(key.words + key.word_count, data, size)
    key.word_count += words
    return True


cdef bint put_named(Key* key, value) noexcept:
    if key.named_count == MOST_NAMED:
        return False
    key.named[key.named_count] = <PyObject*> value
    key.named_count += 1
    return put(key, NAMED) and put(key, <Py_ssize_t> <PyObject*> value)


cdef inline int hold(Key* key, array) noexcept:
    """The place where it first came, or -1 if there is no room. f(a, a) and f(a, b) find their operands differently."""
    cdef int first = 0
    if key.array_count == MOST_ARRAYS:
        return -1
    key.arrays[key.array_count] = <PyObject*> array
    key.array_count += 1
    while key.arrays[first] != <PyObject*> array:
        first += 1
    return first


cdef int put_foreign(Key* key, array) except -1:
    """Only Python's own numbers spell a shape, so one that a compiler holds as symbols is never remembered."""
    cdef int first = hold(key, array)
    if first < 0 or not (put(key, FOREIGN | first << 16) and put_named(key, type(array))):
        return False
    element = array.dtype
    if not (put(key, element.num) if isinstance(element, dtype) else put_named(key, element)):
        return False
    if getattr(array, "is_nested", False):  # a tensor that has no shape
        return False
    shape = tuple(array.shape)
    for size in shape:
        if type(size) is not int:
            return False
    return put_value(key, shape)


cdef bint put_array(Key* key, cnp.ndarray array) noexcept:
    cdef int rank = cnp.PyArray_NDIM(array), first = hold(key, array), axis
    cdef bint readable = cnp.PyArray_ISALIGNED(array) and cnp.PyArray_ISNOTSWAPPED(array)
    if first < 0:
        return False
    if not put(key, ARRAY | readable << 7 | rank << 8 | first << 16 | <int64_t> cnp.PyArray_TYPE(array) << 32):
        return False
    for axis in range(rank):
        if not (put(key, cnp.PyArray_DIM(array, axis)) and put(key, cnp.PyArray_STRIDE(array, axis))):
            return False
    return True


cdef int put_value(Key* key, value) except -1:
    cdef int overflow = 0
    cdef int64_t word
    cdef double real
    cdef Py_ssize_t width
    cls = type(value)
    if cls is ndarray:
        return put_array(key, <cnp.ndarray> value)
    if cls is int:
        word = PyLong_AsLongLongAndOverflow(value, &overflow)
        return not overflow and put(key, INTEGER) and put(key, word)
    if cls is str:
        width = PyUnicode_KIND(value)
        return put(key, TEXT | width << 8) and put_bytes(key, <char*> PyUnicode_DATA(value), len(value) * width)
    if cls is tuple or cls is list:
        if not (put(key, TUPLE if cls is tuple else LIST) and put(key, len(value))):
            return False
        for item in value:
            if not put_value(key, item):
                return False
        return True
    if cls is float:
        real = value
        return put(key, FLOAT) and put_bytes(key, <char*> &real, sizeof(real))
    if value is None or cls is bool or cls is type or isinstance(value, dtype):
        return put_named(key, value)
    if isinstance(value, number):
        raw = value.tobytes()
        return put(key, NUMBER) and put_named(key, cls) and put_bytes(key, raw, len(raw))
    if kind_of_class(cls) is not NUMPY:
        return put_foreign(key, value)
    # An immutable holder of arrays, such as packed weights, lists what it holds.
    parts = getattr(value, "_call_parts", None)
    return type(parts) is tuple and put_named(key, cls) and put_value(key, parts)


cdef int spell(Key* key, backend, tuple args, dict kwargs) except -1:
    key.word_count = key.array_count = key.named_count = 0
    if not (put_named(key, backend) and put_value(key, args)):
        return False
    for name, value in kwargs.items():
        if not (put_value(key, name) and put_value(key, value)):
            return False
    return True


cdef inline int64_t digest(Key* key) noexcept:
    """Sixty bits: enough that calls do not collide, and two digits of a Python integer."""
    cdef uint64_t mixed = 0
    cdef int place
    for place in range(key.word_count):
        mixed = (mixed ^ mixed >> 32 ^ <uint64_t> key.words[place]) * 0x9E3779B97F4A7C15ULL
    return mixed >> 4


cdef inline (char*, char*) extent(cnp.ndarray array) noexcept:
    cdef char* low = cnp.PyArray_BYTES(array)
    cdef char* high = low + cnp.PyArray_ITEMSIZE(array)
    cdef Py_ssize_t axis, reach
    for axis in range(cnp.PyArray_NDIM(array)):
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


cdef bint can_write(tuple arrays, Py_ssize_t first_result):
    """Whether each result is writable and apart from every other array, except a target that it updates in place."""
    cdef Py_ssize_t place, other
    for place in range(first_result, len(arrays)):
        if not cnp.PyArray_ISWRITEABLE(<cnp.ndarray> arrays[place]):
            return False
        low, high = extent(<cnp.ndarray> arrays[place])
        for other in range(arrays[place] is arrays[0], place):
            other_low, other_high = extent(<cnp.ndarray> arrays[other])
            if low < other_high and other_low < high:
                return False
    return True


@cython.final
cdef class Entry:
    """A checked call, with the places of its operands and its `out` among the key's arrays."""

    cdef bytes spelling
    cdef object bound, named, kernel, shortcut
    cdef tuple operands, out, results
    cdef list broadcasts

    def __cinit__(self, bound, list operands):
        self.bound, self.shortcut, launch = bound, bound.shortcut, bound.launch
        if launch is not None:
            self.kernel, self.results = launch.plan.run, tuple([tuple(layout) for layout in launch.results])
            self.broadcasts = [
                (place, layout) for place, layout in enumerate(launch.operands) if layout.shape != operands[place].shape
            ]

    cdef run(self, list operands, tuple out, apply, args, kwargs):
        cdef Py_ssize_t count = len(operands)
        if self.shortcut is not None and out is None and (result := self.shortcut(operands)) is not NotImplemented:
            return result
        if self.kernel is None:
            return apply(self.bound, operands, out, args, kwargs)
        for place, layout in self.broadcasts:
            operands[place] = broadcast_view(operands[place], layout.shape, layout.strides)
        if out is None:
            for shape, dtype, strides in self.results:
                operands.append(new_result(shape, dtype, strides))
            arrays = tuple(operands)
        else:
            arrays = tuple(operands) + out
            if not can_write(arrays, count):
                return apply(self.bound, operands, out, args, kwargs)
        PyObject_CallObject(self.kernel, arrays)
        return arrays[count] if len(self.results) == 1 else arrays[count:]


cdef list pick(Key* key, tuple places):
    """In the place of a literal stands its array. A result may be a view of that, so each call gets a copy."""
    return [
        <object> key.arrays[<int> place] if type(place) is int else cnp.PyArray_NewCopy(place, cnp.NPY_KEEPORDER)
        for place in places
    ]


@cython.final
cdef class CallCache:
    """One op's checked calls. `bind(args, kwargs)` checks a new one, and `apply` runs any that has no launch.

    `divert(args, kwargs)` may run a call that cannot be spelled, or give NotImplemented.
    """

    cdef dict entries
    cdef object check, apply, backend, divert

    def __init__(self, bind, apply, backend, divert=None):
        self.entries, self.check, self.apply, self.backend = {}, bind, apply, backend
        self.divert = divert

    def bind(self, tuple args, dict kwargs):
        cdef Key key
        own_mode = float_mode.enter()
        try:
            entry, operands, out = self.find(&key, spell(&key, get_value(self.backend), args, kwargs), args, kwargs)
            return (<Entry> entry).bound, operands, out
        finally:
            float_mode.leave(own_mode)

    def run(self, tuple args, dict kwargs):
        cdef Key key
        cdef bint spelled
        own_mode = float_mode.enter()  # options are rounded, and plans made, in the mode that kernels run in
        try:
            spelled = spell(&key, get_value(self.backend), args, kwargs)
            if not spelled and self.divert and (result := self.divert(args, kwargs)) is not NotImplemented:
                return result
            entry, operands, out = self.find(&key, spelled, args, kwargs)
            return (<Entry> entry).run(operands, out, self.apply, args, kwargs)
        finally:
            float_mode.leave(own_mode)

    cdef tuple find(self, Key* key, bint spelled, tuple args, dict kwargs):
        cdef Entry entry
        if not spelled:
            bound, operands, out = self.check(args, kwargs)
            return Entry(bound, operands), operands, out
        cdef Py_ssize_t size = key.word_count * sizeof(int64_t)
        slot = digest(key)
        entry = self.entries.get(slot)
        if entry is not None and len(entry.spelling) == size and not memcmp(<char*> entry.spelling, key.words, size):
            return entry, pick(key, entry.operands), None if entry.out is None else tuple(pick(key, entry.out))

        seen = [<object> key.arrays[place] for place in range(key.array_count)]
        named = [<object> key.named[place] for place in range(key.named_count)]
        bound, operands, out = self.check(args, kwargs)
        entry = Entry(bound, operands)
        entry.spelling, entry.named = PyBytes_FromStringAndSize(<char*> key.words, size), named
        self.remember(slot, entry, [id(array) for array in seen], operands, out)
        return entry, operands, out

    cdef remember(self, slot, Entry entry, list places, list operands, tuple out):
        # Otherwise an operand was made from something else, or an array's contents served as an option.
        literals = {place for place in entry.bound.literals if type(operands[place]) is ndarray}
        given = [array for place, array in enumerate(operands) if place not in literals]
        if sorted(places) != sorted([id(array) for array in [*given, *(out or ())]]):
            return
        entry.operands = tuple(
            [array.copy() if place in literals else places.index(id(array)) for place, array in enumerate(operands)]
        )
        entry.out = None if out is None else tuple([places.index(id(array)) for array in out])
        keep(self.entries, slot, entry, entry.kernel is not None)
