"""Statements for `define`, well formed or garbled, and what they mean."""

import ast
import functools
import math
import operator
import re

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.dtypes import is_float
from fuzz.draw import Call

_ARITHMETIC = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv},
    **{ast.Mod: operator.mod, ast.USub: operator.neg, ast.UAdd: operator.pos},
}
_SCRAPS = (
    *"()()(),,,+-*/%=![]{}.:;#@'\"\\_~<>&|^ \t\n\r\f\0",
    *("//", "**", "+=!", "max=!", "MIN=!", "+=", "==", "O", "A0", "I1", "i", "j", "k", "A0(i)", "()", " + 1", " % 2"),
    *("0", "1", "-1", "007", "1_0", "1_", "0x1", "1e3", "1.5", "1j"),
    *(str(2**31), str(2**63 - 1), str(2**63), "9" * 5000),
    *("if", "lambda", "None", "not ", " in ", "__import__", "*i", "**i", "i=1", "(" * 70, "-" * 300, "i+" * 2000),
    *("\u03b1", "\u0663", "\u00b2", "\u00a0", "\u2028", "\u200b", "\ufeff", "\u0301", "\u0131", "\ud800", "\U0001f600"),
)


class _Writer:
    """Writes a statement, and notes each operand's shape and, for an index, its limit."""

    def __init__(self, draw, sizes):
        self.draw, self.ranges, self.operands = draw, dict(zip("ijklm", sizes, strict=False)), {}

    def some_variables(self):
        return self.draw.sample(list(self.ranges), self.draw.randint(0, min(len(self.ranges), 3)))

    def subscript(self, variable, depth):
        """Its text, and the size of the axis that it needs."""
        draw, other = self.draw, self.draw.choice(list(self.ranges))
        n, m, size = self.ranges[variable], self.ranges[other], max(draw.size(2 * self.ranges[variable]), 1)
        if depth > 1 or draw.chance(0.65):
            return variable, n
        if draw.chance(0.6):
            return self.operand("I", dict.fromkeys((variable, draw.one(variable, other))), depth + 1, size), size
        return draw.one(
            (f"{variable} + {other}", max(n + m - 1, 0)),
            (f"2 * {variable} + 1", 2 * n),
            (f"{n} - 1 - {variable}", n),
            (f"{variable} // 2", n),
            (f"(-{variable} * 3 + {other}) % {size}", size),
            (str(size - 1), size),
            (other, m),
        )

    def subscripts(self, variables, depth):
        pairs = [self.subscript(variable, depth) for variable in variables]
        return ", ".join(text for text, _ in pairs), tuple(size for _, size in pairs)

    def operand(self, letter, variables, depth, limit=None):
        text, shape = self.subscripts(variables, depth)
        name = f"{letter}{len(self.operands)}"
        self.operands[name] = shape, limit
        return f"{name}({text})" if text or self.draw.chance(0.5) else name

    def statement(self):
        """The text, and the output's shape."""
        draw = self.draw
        left, shape = self.subscripts(self.some_variables(), 0)
        factors = [self.operand("A", self.some_variables(), 0) for _ in range(draw.one(1, 1, 2, 2, 3))]
        if draw.chance(0.05):
            factors.append(factors[0])
        text = f"O({left}) ? {' * '.join(factors)}"
        used = set(re.findall("[i-m]", text))
        if rangeless := sorted(used - set(re.findall(r"(?<=[(,]) ?([i-m])(?=[,)])", text))):
            text += " * " + self.operand("A", rangeless, 2)
        operators = ["+=!", "+=!", "+=!", "max=!", "min=!", *["="] * 3 * (used <= set(left))]
        return text.replace("?", draw.choice(operators)), shape


def _drawn(draw, sizes):
    writer = _Writer(draw, sizes)
    text, shape = writer.statement()
    dtype = draw.dtype("bif" if "max" in text or "min" in text else "bifc")
    operands = {
        name: draw.index(size, limit, "raise") if limit else draw.array(size, dtype)
        for name, (size, limit) in writer.operands.items()
    }
    return text, operands, shape


def define(draw):
    rank = draw.randint(1, 4)
    text, operands, shape = _drawn(draw, draw.shape(rank, elements=draw.elements ** (0.6 + rank / 8)))
    oracle = functools.partial(_evaluate, text, tuple(operands))
    return Call(K.define(text, *operands), tuple(operands.values()), {"shape": shape}, oracle)


def garbled(draw):
    draw.flavour = "ties"
    text, operands, shape = _drawn(draw, [2] * draw.randint(1, 4))
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(draw.one(1, 1, 1, 2, 3, 10)):
        start = draw.randint(0, len(tokens))
        moved = tokens[draw.randint(0, len(tokens)) :][: draw.randint(1, 6)]
        tokens[start : start + draw.one(0, 0, 1, 1, 3)] = draw.one([], [draw.choice(_SCRAPS)], moved)
    text, arrays = "".join(tokens), operands.values()
    return Call(
        functools.partial(lambda text: K.define(text, *operands)(*arrays, shape=shape), text),
        (),
        {},
        lambda: _evaluate(text, tuple(operands), *arrays, shape=shape),
        valid=False,
    )


@np.errstate(all="ignore")
def _evaluate(text, names, *arrays, shape):
    """Every term at once, for a statement that `define` has accepted."""
    left, word, right = re.split(r"(\bmax|\bmin|\+|)=!?", text, flags=re.IGNORECASE)
    words = {}

    def tree(side):
        def plain(found):
            return str(int(found[0])) if found[0][0].isdigit() else words.setdefault(found[0], f"w{len(words)}")

        return ast.parse(" ".join(re.sub(r"\w+", plain, side).split()), mode="eval").body

    output, product = tree(left), tree(right)
    arrays = {words[name]: array for name, array in zip(names, arrays, strict=True)}
    shapes = {name: array.shape for name, array in arrays.items()} | {"w0": shape}
    ranges = dict.fromkeys(name for name in words.values() if name not in shapes)
    for node in (*ast.walk(output), *ast.walk(product)):
        if isinstance(node, ast.Call):
            pairs = zip(node.args, shapes[node.func.id], strict=True)
            ranges |= {each.id: size for each, size in pairs if getattr(each, "id", None) in ranges}
    count = math.prod(ranges.values())
    values = arrays | dict(zip(ranges, np.indices(list(ranges.values())).reshape(len(ranges), count), strict=True))

    def value(node):
        match node:
            case ast.Constant(number):
                return np.full(count, number)
            case ast.UnaryOp(op, inner):
                return _ARITHMETIC[type(op)](value(inner))
            case ast.BinOp(a, op, b):
                return _ARITHMETIC[type(op)](value(a), value(b))
        found = values[node.id] if isinstance(node, ast.Name) else values[node.func.id][tuple(map(value, node.args))]
        wide = complex if found.dtype.kind == "c" else float if is_float(found.dtype) else np.int64
        return np.broadcast_to(found.astype(wide), count)

    terms, slots = value(product), np.zeros(count, int)
    for subscript, size in zip(getattr(output, "args", ()), shape, strict=True):
        slots = slots * size + value(subscript)
    if all(arrays[words[name]].dtype.kind == "u" for name in names if name.startswith("A")):
        terms = terms.astype(np.uint64)
    result = np.zeros(math.prod(shape), terms.dtype)
    if word != "+":
        result[slots] = terms
    if word:
        {"+": np.add, "max": np.maximum, "min": np.minimum}[word.lower()].at(result, slots, terms)
    return result.reshape(shape)
