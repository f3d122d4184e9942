"""From text to a `Statement`. Python's parser finds the structure; nothing is ever executed."""

import ast
import re
from typing import NoReturn

from adjoint_kernels.arguments import LARGEST
from adjoint_kernels.ops.notation.syntax import (
    Access,
    Arithmetic,
    Constant,
    Expression,
    Names,
    Span,
    Statement,
    Variable,
    pointing,
)

_REDUCERS = {"=": "replace", "+=!": "sum", "max=!": "max", "min=!": "min"}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_DEEPEST = 64
_MOST_AXES = 32


def parse(text: str, operands: Names) -> Statement:
    if not isinstance(text, str):
        raise TypeError(f"statement must be a string, not {type(text).__name__}")
    for name in operands:
        if not isinstance(name, str):
            raise TypeError(f"each operand name must be a string of its own, not {name!r}")
        if operands.count(name) > 1:
            raise ValueError(f"the operand name {name!r} is given twice")
    return _Parser(text, operands).statement()


class _Parser:
    def __init__(self, text: str, operands: Names) -> None:
        self.text, self.operands = text, operands
        self.output = ""
        self.first_uses: dict[str, Span] = {}

    def fail(self, span: Span, message: str) -> NoReturn:
        raise ValueError(pointing(self.text, span, message)) from None

    def statement(self) -> Statement:
        whole = (0, len(self.text))
        found = re.search(r"(\b(?:max|min)|[-+*/%])?=[=!]*", self.text, re.IGNORECASE)
        if found is None or found[0].lower() not in _REDUCERS:
            self.fail(
                found.span() if found else whole, "a statement needs one of the operators =, +=!, max=! and min=!"
            )
        output = self.target(self.side(0, found.start()))
        factors = self.factors(self.side(found.end(), len(self.text)), 0)
        statement = Statement(self.text, output, _REDUCERS[found[0].lower()], factors)
        if statement.reducer == "replace" and statement.reduced:
            name = statement.reduced[0]
            self.fail(self.first_uses[name], f"{name} is not on the left side, but = reduces nothing; use +=! to sum")
        if len(statement.variables) > _MOST_AXES:
            self.fail(whole, f"a statement can have at most {_MOST_AXES} variables")
        for name in set(self.operands) - {access.name for access in statement.reads}:
            self.fail(whole, f"the operand {name!r} is never read")
        return statement

    def side(self, start: int, end: int) -> ast.expr:
        """The tree of one side, whose columns are places in the whole text."""
        if stray := re.compile(r"[^\w\s(),+\-*/%]").search(self.text, start, end):
            hint = "; subscripts go in round brackets" if stray[0] == "[" else ""
            self.fail(stray.span(), f"{stray[0]!r} has no meaning here{hint}")
        # Python sees every word as a plain name, so its keywords and literals have no say.
        source = re.sub(r"\s", " ", re.sub(r"\w", "x", self.text[start:end]))
        start, source = start + len(source) - len(source.lstrip()), source.strip()
        if not source:
            self.fail((start, end), "each side of the operator needs an array and its subscripts")
        try:
            tree = ast.parse(source, mode="eval").body
        except SyntaxError as error:
            place = start + min((error.offset or len(source) + 1) - 1, len(source))
            self.fail((place, place + 1), error.msg)
        except (RecursionError, MemoryError):
            self.fail((start, end), "this is nested too deeply")
        for node in ast.walk(tree):
            if isinstance(node, ast.expr):
                node.col_offset, node.end_col_offset = node.col_offset + start, (node.end_col_offset or 0) + start
        return tree

    def word(self, node: ast.expr) -> str:
        return self.text[slice(*_span(node))] if isinstance(node, ast.Name) else ""

    def target(self, node: ast.expr) -> Access:
        head = _head(node)
        self.output = self.word(head)
        if not self.output.isidentifier():
            self.fail(_span(node), "the left side must be the output with its subscripts, such as O(i, j)")
        if self.output in self.operands:
            self.fail(_span(head), f"{self.output} is the output, so it cannot be an operand too")
        return self.access(node, 0)

    def factors(self, node: ast.expr, depth: int) -> tuple[Access, ...]:
        self.check_depth(node, depth)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return self.factors(node.left, depth + 1) + self.factors(node.right, depth + 1)
        if not self.word(_head(node)).isidentifier():
            self.fail(_span(node), "the right side must be a product of operands, such as A(i, k) * B(k, j)")
        return (self.operand(node, depth),)

    def operand(self, node: ast.expr, depth: int) -> Access:
        head = _head(node)
        if self.word(head) not in self.operands:
            self.fail(_span(head), f"this is not one of the operands, which are {', '.join(self.operands) or 'none'}")
        return self.access(node, depth)

    def access(self, node: ast.expr, depth: int) -> Access:
        subscripts = node.args if isinstance(node, ast.Call) else []
        if isinstance(node, ast.Call) and (node.keywords or len(subscripts) > _MOST_AXES):
            self.fail(_span(node), f"an array takes a plain list of at most {_MOST_AXES} subscripts")
        return Access(
            self.word(_head(node)), tuple(self.subscript(each, depth + 1) for each in subscripts), _span(node)
        )

    def subscript(self, node: ast.expr, depth: int) -> Expression:
        self.check_depth(node, depth)
        span, word = _span(node), self.word(node)
        if isinstance(node, ast.Call) or (word and word in (*self.operands, self.output)):
            return self.operand(node, depth)
        if word.isidentifier():
            self.first_uses.setdefault(word, span)
            return Variable(word, span)
        if re.fullmatch(r"[0-9]+(_[0-9]+)*", word):
            if len(word) > 64 or int(word) > LARGEST:
                self.fail(span, "this constant overflows 64 bits")
            return Constant(int(word), span)
        if isinstance(node, ast.UnaryOp):
            return Arithmetic(self.text[span[0]], Constant(0), self.subscript(node.operand, depth + 1), span)
        if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
            self.fail(span, "a subscript is made of variables, integers and lookups, with +, -, *, // and %")
        operator = _OPERATORS[type(node.op)]
        left, right = self.subscript(node.left, depth + 1), self.subscript(node.right, depth + 1)
        if operator in ("//", "%") and isinstance(right, Constant) and right.value == 0:
            self.fail(span, "this divides by zero")
        return Arithmetic(operator, left, right, span)

    def check_depth(self, node: ast.expr, depth: int) -> None:
        if depth > _DEEPEST:
            self.fail(_span(node), "this is nested too deeply")


def _span(node: ast.expr) -> Span:
    return node.col_offset, node.end_col_offset or 0


def _head(node: ast.expr) -> ast.expr:
    """The name of an array, which at rank 0 needs no brackets."""
    return node.func if isinstance(node, ast.Call) else node
