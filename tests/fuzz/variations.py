"""Changes to a valid call: those that must make no difference, and those that may make it wrong."""

import copy
import fractions

import numpy as np
from support import COMPLEXES, LAYOUTS, REALS, before_an_unreadable_page

_DTYPES = (*REALS, *COMPLEXES)
_LIMITS = (2**31, 2**31, 2**32, 2**61, 2**62, 2**63, 2**63, 2**64)
_JUNK = (
    *(None, ..., object(), True, 0, -1, 1, 2.0, 2.5, np.nan, np.inf, 1e300, 1j, 10**400, fractions.Fraction(1, 2)),
    *("", "2", "sum", "same", "\ud800", b"sum", [], (), {}, {1}, [[]], [None], ["a"], (2.0,), [[1], [1, 2]], slice(2)),
    *([2**63, -1], [[1, 2, 3]], ((1, 2), (3,)), range(3), (1,) * 70, float, np.sum, np.float32(2), np.True_),
    *(np.array(2.0), np.array([1, 2]), np.zeros((0, 2)), np.array(["a"]), np.array([None]), np.zeros(2, "i4,i4")),
    *(np.ma.masked_array([1, 2], [0, 1]), np.ma.masked, np.zeros(2, "M8[s]"), np.timedelta64(1, "s"), np.ones(2, "g")),
)


def _changed(call, change):
    args = tuple(map(change, call.args))
    return call._replace(args=args, kwargs={name: change(value) for name, value in call.kwargs.items()})


def _leafwise(change):
    """`change`, made to go into plain tuples."""

    def visit(value):
        return tuple(map(visit, value)) if type(value) is tuple else change(value)

    return visit


def arrays_of(call):
    found = []
    _changed(call, _leafwise(found.append))
    return [value for value in found if type(value) in (np.ndarray, np.memmap)]


def with_arrays(call, replacements):
    """`replacements` maps the `id` of an array to what takes its place."""
    return _changed(call, _leafwise(lambda value: replacements.get(id(value), value)))


def in_any_layout(draw, array):
    """A writable copy."""
    if not array.size:  # whose other axes may be too vast to leave gaps in
        return array.copy()
    if draw.chance(0.5):
        return before_an_unreadable_page(array) if draw.chance(0.1) else array.copy()
    if draw.chance(0.3) or array.ndim > 6:
        order = draw.sample(range(array.ndim), array.ndim)
        steps = [draw.one(1, 1, 1, -1, 2) if n > 1 else 1 for n in array.shape]
        room = [array.shape[axis] * abs(steps[axis]) + (array.shape[axis] > 1) * draw.one(0, 0, 1) for axis in order]
        block = np.ones(room, array.dtype).transpose(np.argsort(order))
        held = block[(*(slice(None, None, step) for step in steps), ...)][(*map(slice, array.shape), ...)]
        held[...] = array
        return held
    return LAYOUTS[draw.choice([name for name in LAYOUTS if name != "read-only"])](array.copy())


def disguised(draw, call, respelled):
    """The same call, with arrays held in other ways and, if `respelled`, other spellings of the rest."""

    def held(array):
        if not array.flags.writeable or not array.size:
            return array
        if respelled and array.ndim and array.dtype.char in "?ldD" and array.size < 100 and draw.chance(0.2):
            return array.tolist()
        array = in_any_layout(draw, array)
        array.flags.writeable = draw.chance(0.9)
        return array.view(np.memmap) if draw.chance(0.03) else array

    def argument(value):
        if type(value) is np.ndarray and value.dtype in _DTYPES:
            return held(value)
        if type(value) is tuple and value and all(type(entry) is np.ndarray for entry in value):
            return tuple(map(argument, value))
        if not respelled or draw.chance(0.5):
            return value
        if value is call.kwargs.get("init"):  # only Python's numbers are weak
            return value
        if type(value) is tuple and all(type(entry) is int for entry in value):
            return draw.one(list(value), np.array(value, int), tuple(map(np.int64, value)))
        if type(value) is str:
            return draw.one(value.upper(), value.title(), np.str_(value))
        if isinstance(value, np.dtype):
            return draw.one(value.name, value.name.upper(), value.type)
        return value

    return _changed(call, argument)


def spoilt(draw, call):
    """A call that may be valid or not: with integers near the limits, or one argument made odd."""
    call = call._replace(oracle=None, valid=False)
    if draw.chance(0.3):
        limit, share = draw.choice(_LIMITS), draw.one(0.1, 0.3, 0.6)

        def stretched(value):
            if type(value) is not int or not draw.chance(share):
                return value
            return draw.one(1, 1, 1, 1, -1) * limit + draw.one(0, -1, -1, -2, 1, -value - 1)

        return _changed(call, _leafwise(stretched))
    place = draw.choice([*range(len(call.args)), *call.kwargs])
    if isinstance(place, str):
        return call._replace(kwargs=call.kwargs | {place: odd(draw, call.kwargs[place])})
    return call._replace(args=(*call.args[:place], odd(draw, call.args[place]), *call.args[place + 1 :]))


def _junk(draw):
    return copy.copy(draw.choice(_JUNK))


def odd(draw, value):
    if draw.chance(0.25):
        return _junk(draw)
    if type(value) is tuple and value:
        place = draw.randrange(len(value))
        replaced = (*value[:place], odd(draw, value[place]), *value[place + 1 :])
        return draw.one(replaced, replaced, replaced, value[1:], value + value[:1], value[0])
    if type(value) is int:
        limit = draw.one(1, -1) * draw.choice(_LIMITS) + draw.randint(-2, 1)
        respelled = draw.one(float(value), np.array(value), np.int8(value % 128), np.uint64(abs(value)))
        return draw.one(limit, limit, value + 1, value - 1, -value, 0, respelled, respelled)
    return _odd_array(draw, value) if type(value) is np.ndarray else _junk(draw)


def _odd_array(draw, array):
    if array.dtype.kind in "iu" and array.size and draw.chance(0.6):
        ends, array = np.iinfo(array.dtype), array.copy()
        wrong = draw.one(-1, -2, int(array.max()) + 1, 2**31, 2**32, ends.min, ends.max)
        array.reshape(-1)[draw.one(-1, draw.randrange(array.size))] = min(max(wrong, ends.min), ends.max)
        return array
    match draw.one("dtype", "dtype", "shape", "shape", "vast", "deep"):
        case "dtype":
            return draw.arrays.integers(0, 2, array.shape).astype(draw.choice(_DTYPES))
        case "vast" if array.ndim > 1 and array.size:
            shape, (empty, vast) = list(array.shape), draw.sample(range(array.ndim), 2)
            shape[empty], shape[vast] = 0, draw.one(2**31, 2**32 + 1, 2**36)
            return np.empty(shape, array.dtype)
        case "deep":
            return array.reshape(array.shape + (1,) * (draw.one(32, 33, 63, 64) - array.ndim))
    deeper = array[None] if array.ndim < 64 else array
    return draw.one(deeper, array.T, array.ravel(), array.ravel()[:1].reshape(-1), np.atleast_1d(array)[..., 1:])
