"""What must hold of any call. A fault is an `AssertionError`, or whatever else escapes."""

import dis
import functools
import inspect

import numpy as np
from support import threads

import adjoint_kernels as K
from adjoint_kernels.dtypes import is_float, working
from adjoint_kernels.op import bind
from adjoint_kernels.primitives.composites import as_tuple
from fuzz.draw import FLOAT64, Draw
from fuzz.recipes import RECIPES
from fuzz.variations import arrays_of, disguised, in_any_layout, odd, spoilt, with_arrays

_SHARE_OF_FLOAT32, _SHARE_OF_FLOAT64 = 2e-5, 1e-11  # of the largest value, by which results may differ
_TRIALS, _SPREADS = 4, 8  # one more error like those of four trials is seldom eight times their spread


def check(name, seed, backend, elements=None, show=False):
    """Run one case. Returns whether the call was "accepted" or "refused"."""
    draw = Draw(f"{name} {seed}", elements)
    clean = RECIPES[name](draw)
    if clean.valid and draw.chance(0.3 if draw.elements < 10_000 else 0.1):
        clean = spoilt(draw, clean)
    held = disguised(draw, clean, respelled=clean.valid and draw.chance(0.2))
    if show:
        print(held.op, *map(_described, held.args), *(f"{key}={_described(x)}" for key, x in held.kwargs.items()))
    with K.use_backend(backend), threads(draw.one(1, 2, 3, 5)):
        return _Case(draw, clean, held).check()


def _described(value):
    if isinstance(value, np.ndarray):
        return f"\n<{value.dtype} {value.shape} strides {value.strides}>\n{value if value.size else ''}\n"
    return f"({', '.join(map(_described, value))})" if type(value) is tuple else repr(value)


def _promised_bits(x):
    """A NaN's sign and payload are no part of the contract."""
    return x[x == x].tobytes(), (x != x).tobytes()


def _outcome(function, *args, **kwargs):
    """The result, or the error if it is of a listed type and the library itself has worded it."""
    try:
        return function(*args, **kwargs)
    except MemoryError:
        return MemoryError()
    except (TypeError, ValueError, IndexError, K.BackendError, RuntimeError) as error:  # SciPy's, in its drop-in
        if str(error).startswith("array is too big"):  # NumPy's words for a size that no memory could hold
            return MemoryError()
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        code, module = last.tb_frame.f_code, last.tb_frame.f_globals.get("__name__", "")
        raised = code.co_filename.endswith(".pyx") or dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        if not (raised and module.startswith("adjoint_kernels")):
            raise
        return error.with_traceback(None)


def _on_reference(function, *args, **kwargs):
    with K.use_backend("reference"):
        return _outcome(function, *args, **kwargs)


def _wide(array):
    """In float64, with complex numbers as pairs."""
    return np.stack([array.real.ravel(), array.imag.ravel()]) if array.dtype.kind == "c" else array.astype(FLOAT64)


def _largest(arrays):
    sizes = [abs(_wide(array)) for array in arrays if array.size]
    return max([size.max(initial=1, where=size < np.inf) for size in sizes], default=1)


@functools.cache
def _takes_out(op):
    return "out" in inspect.signature(op).parameters


class _Case:
    def __init__(self, draw, clean, held):
        self.draw, self.clean, self.held = draw, clean, held
        self.has_narrow_result = False  # then a float64 gradient has only that result's precision

    def check(self):
        draw, clean, held = self.draw, self.clean, self.held
        before = [array.tobytes() for array in arrays_of(held)]
        want, got = _on_reference(clean.run), _outcome(held.run)
        refused, is_op = isinstance(want, Exception), hasattr(held.op, "calls")
        if isinstance(want, MemoryError) or self.is_too_vast(got):
            return "refused"
        assert not (refused and clean.valid), f"a valid call was refused: {want!r}"
        self.compare("the call", got, want)
        if clean.oracle and not refused:
            with np.errstate(over="ignore"):
                self.compare_values("the oracle", got, clean.oracle(*clean.args, **clean.kwargs).astype(got.dtype.type))
        if is_op and not refused:
            self.check_second_call(got)
        if is_op and draw.differentiates and not refused:
            self.check_gradients(want)
        elif is_op and _takes_out(held.op) and (type(want) is IndexError or (not refused and draw.chance(0.2))):
            self.check_out(want)
        elif is_op and draw.chance(0.05):
            explained = _outcome(K.explain, held.op, *held.args, **held.kwargs)
            assert refused or not (isinstance(explained, Exception) or "\n" in str(explained)), repr(explained)
        assert before == [array.tobytes() for array in arrays_of(held)], "an input was modified"
        return "refused" if refused else "accepted"

    def is_too_vast(self, outcome):
        """A spoilt call may have a window of billions, which a kernel is free to refuse."""
        return isinstance(outcome, MemoryError) and not self.clean.valid

    def compare(self, what, got, want, doubts=None):
        if isinstance(want, MemoryError) or self.is_too_vast(got):  # the reference needs more than the others do
            return
        if isinstance(got, Exception) or isinstance(want, Exception):
            mine, theirs = (str(each).replace("memmap", "array")[:15] for each in (got, want))
            alike = type(got) is type(want) and mine == theirs  # the rest of a message may show a layout
            assert alike, f"{what} gives {got!r}, but the reference gives {want!r}"
            return
        for place, (mine, theirs) in enumerate(zip(as_tuple(got), as_tuple(want), strict=True)):
            if mine is not None or theirs is not None:
                self.compare_values(what, mine, theirs, doubts and (lambda place=place: doubts()[place]))

    @np.errstate(all="ignore")
    def compare_values(self, what, got, want, doubt=None):
        assert isinstance(got, np.ndarray), f"{what} gives a {type(got)}"
        if not got.dtype.isnative:  # `out`, or a view
            got = got.astype(got.dtype.newbyteorder())
        assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{what} gives {got.dtype} of shape {got.shape}"
        if got.tobytes() == want.tobytes():
            return
        wrong = got != want
        if got.dtype.kind not in "bui":
            a, b, share = _wide(got), _wide(want), _SHARE_OF_FLOAT32
            if got.dtype.char in "dD" and not self.has_narrow_result:
                share = _SHARE_OF_FLOAT64
            rounding = 2**-10 if got.dtype == np.float16 else 2**-7 if got.itemsize == 2 else 0
            allowed = rounding * abs(b) + share * self.scale(want)
            wrong = ~((a == b) | ((a != a) & (b != b)) | ((abs(a - b) <= allowed) & np.isfinite(b)))
            if doubt and wrong.any():
                wrong &= ~(abs(a - b) <= allowed + doubt())
            got, want = a, b
        elif self.clean.kwargs.get("order"):  # integers that are rounded from interpolated floats
            wrong &= ~self.is_nearest(got)
        first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        assert not wrong.any(), f"{what} gives {got[first]} for {want[first]} at {first}; {wrong.sum()} are wrong"

    def is_nearest(self, integers):
        """Either neighbour of a half is, since rounding errors decide between them."""
        ends, clean = np.iinfo(integers.dtype), self.clean
        exact = _on_reference(clean.op, *clean.args, **clean.kwargs | {"dtype": FLOAT64})
        return abs(integers - exact.clip(ends.min, ends.max)) <= 0.5 + _SHARE_OF_FLOAT64 * self.scale(exact)

    @np.errstate(all="ignore")
    def doubts(self, derivatives):
        """How far one rounding of the terms that cancel moves each of `derivatives(call)`, on the reference.

        That is measured, since no result shows it: the slope of a flat image is 0, but is a sum of large terms.
        """
        clean, trials = self.clean, []
        for _ in range(_TRIALS):
            moved = {id(x): _rounded_anew(self.draw, x) for x in clean.cancelling}
            trials.append(as_tuple(_on_reference(derivatives, with_arrays(clean, moved))))
        spreads = [np.ptp(np.array(parts, FLOAT64), axis=0) for parts in zip(*trials, strict=True)]
        return [_SPREADS * np.nan_to_num(spread, posinf=0) for spread in spreads]

    def scale(self, result):
        return _largest([result, *(array for array in arrays_of(self.clean) if array.dtype.kind in "buifcV")])

    def check_second_call(self, first):
        with threads(self.draw.one(1, 2, 4)):
            second = self.held.run()
        for a, b in zip(as_tuple(first), as_tuple(second), strict=True):
            assert _promised_bits(a) == _promised_bits(b), "a second call gives other bits"
            if self.held.op is not K.expand_dims:
                assert type(b) is np.ndarray and b.flags.writeable, "a result is not a plain, writable array"
                assert not any(np.may_share_memory(b, x) for x in (a, *arrays_of(self.held))), "a result is shared"

    def check_out(self, want):
        draw, (op, args, kwargs, *_) = self.draw, self.held
        specs = bind(op, args, kwargs)[0].operation.results
        outs = [in_any_layout(draw, np.full(shape, 77, dtype)) for shape, dtype in specs]
        if type(args[0]) is np.ndarray and args[0].size and args[0].dtype == outs[0].dtype and draw.chance(0.5):
            first, outs[0] = _overlapping(draw, args[0], outs[0])
            args = (first, *args[1:])
        before, out = [each.tobytes() for each in outs], tuple(outs) if len(outs) > 1 else outs[0]
        got = _outcome(op, *args, **kwargs, out=out)
        self.compare("out=", got, want)
        if isinstance(got, Exception):
            assert before == [each.tobytes() for each in outs], "out was written before the error"
            return
        assert all(a is b for a, b in zip(as_tuple(got), outs, strict=True)), "out is not returned"
        if draw.chance(0.2):
            _outcome(op, *args, **kwargs, out=odd(draw, out))

    def seeds(self, arrays):
        """Positive, so that little cancels."""
        return [
            None if array is None else self.draw.arrays.integers(1, 5, array.shape).astype(array.dtype)
            for array in arrays
        ]

    def check_gradients(self, result):
        draw, clean, held = self.draw, self.clean, self.held
        self.has_narrow_result = any(is_float(part.dtype) and part.itemsize < 8 for part in as_tuple(result))
        cotangents = self.seeds([part for part in as_tuple(result) if is_float(part.dtype)])

        nested = []

        def pulled(call, seeds):
            again, pullback = K.vjp(call.op, *call.args, **call.kwargs)
            if call is held or call is clean:
                self.compare("vjp's result", again, result)
            if call is held and call.op is not K.expand_dims:  # a result is the caller's to change
                for part in as_tuple(again):
                    part[...] = 99
            nested[:] = pullback(seeds[0] if len(seeds) == 1 else tuple(seeds))
            return tuple(part for entry in nested for part in as_tuple(entry))

        def pushed(call, seeds):
            if nested and isinstance(nested[-1], tuple) and isinstance(seeds, list) and seeds:  # separable weights
                seeds = [seeds[0], tuple(seeds[1:])]
            return K.jvp(call.op, seeds, *call.args, **call.kwargs)[1]

        def doubts_of(function, seeds):
            return clean.cancelling and functools.cache(lambda: self.doubts(lambda call: function(call, seeds)))

        def laid_out(seeds):
            return [seed if seed is None else in_any_layout(draw, seed) for seed in seeds]

        gradients, got = _on_reference(pulled, clean, cotangents), _outcome(pulled, held, laid_out(cotangents))
        if self.is_too_vast(got):
            return
        of_gradients = doubts_of(pulled, cotangents)
        self.compare("vjp", got, gradients, of_gradients)
        if isinstance(gradients, Exception):
            assert isinstance(gradients, TypeError | MemoryError), f"vjp refuses what the op takes: {gradients!r}"
            return
        assert all(each is None or each.flags.writeable for each in got), "a gradient is read-only"
        if len(got) > 1 and not any(isinstance(each, tuple) for each in nested) and draw.chance(0.2):
            self.check_one_gradient(cotangents, gradients, of_gradients)
        tangents = [seed if draw.chance(0.9) else None for seed in self.seeds(gradients)]
        tangent = _outcome(pushed, held, laid_out(tangents))
        if draw.chance(0.1) and tangents:
            _outcome(pulled, held, [odd(draw, seed) for seed in cotangents])
            _outcome(pushed, held, odd(draw, tuple(tangents)))
        doubts = doubts_of(pushed, tangents)
        exact = all(each is None or each.dtype == FLOAT64 for each in (*cotangents, *gradients))
        if not (exact and clean.valid and draw.flavour == "smooth"):
            self.compare("jvp", tangent, _on_reference(pushed, clean, tangents), doubts)
            return
        self.check_slope(result, tangents, tangent, doubts)
        forward, backward = _products(cotangents, as_tuple(tangent)), _products(tangents, gradients)
        if np.isfinite(forward).all() and np.isfinite(backward).all():
            allowed = 1e-10 * (abs(forward).sum() + abs(backward).sum() + 1)
            if doubts and abs(forward.sum() - backward.sum()) > allowed:
                allowed += _products((*cotangents, *tangents), doubts() + of_gradients()).sum()
            assert abs(forward.sum() - backward.sum()) <= allowed, "vjp is not the transpose of jvp"

    def check_one_gradient(self, cotangents, gradients, doubts):
        held, place = self.held, self.draw.randrange(len(gradients))
        if gradients[place] is not None:
            pullback = K.vjp(held.op, *held.args, wrt=[place], **held.kwargs)[1]
            want = tuple(each if at == place else None for at, each in enumerate(gradients))
            self.compare("wrt=", pullback(cotangents[0] if len(cotangents) == 1 else tuple(cotangents)), want, doubts)

    @np.errstate(all="ignore")
    def check_slope(self, result, tangents, tangent, doubts):
        """The backends share the gradient rules, so these answer to differences. A maximum may bend on one side."""
        operands = [array for array in arrays_of(self.clean) if is_float(array.dtype)]
        if len(operands) != len(tangents):
            return
        value, slope, differences = as_tuple(result)[0], as_tuple(tangent)[0], []
        for step in (1e-8, -1e-8):
            moved = {id(x): x + step * dx for x, dx in zip(operands, tangents, strict=True) if dx is not None}
            differences.append((as_tuple(with_arrays(self.clean, moved).run())[0] - value) / step)
        errors = abs(np.array([*differences, sum(differences) / 2]) - slope)  # a long product curves on both sides
        excess = np.where(np.isfinite(value), np.fmin.reduce(errors) - 1e-4 * _largest([value, slope]), 0)
        assert np.all(excess <= 0) or (doubts and np.all(excess <= doubts()[0])), "jvp is not the slope of the result"


def _rounded_anew(draw, x):
    """In float64, with each value moved by about one rounding of the dtype that `x` is computed in."""
    return np.asarray(x.astype(FLOAT64) * (1 + np.finfo(working(x.dtype)).eps * draw.arrays.uniform(-1, 1, x.shape)))


def _products(these, those):
    pairs = zip(these, those, strict=True)
    return np.concatenate([[0.0], *(np.ravel(a * b) for a, b in pairs if a is not None)])


def _overlapping(draw, operand, out):
    """A copy of `operand`, and an array like `out` in the same memory."""
    if operand.shape == out.shape and draw.chance(0.8):
        return (in_any_layout(draw, operand),) * 2
    memory, shift = np.zeros(operand.size + out.size, out.dtype), draw.randrange(operand.size)
    memory[: operand.size] = operand.ravel()
    return memory[: operand.size].reshape(operand.shape), memory[shift : shift + out.size].reshape(out.shape)
