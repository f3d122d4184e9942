"""The op that `define` returns: it checks operands against the statement, and finds the ranges and the dtype."""

import math
from typing import Any, NoReturn

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import LARGEST, Operand, integer, is_sequence, operand, term_kinds
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing.lookups import single_index
from adjoint_kernels.ops.notation import rules as _rules  # noqa: F401  (importing a rule registers it)
from adjoint_kernels.ops.notation.evaluation import Evaluation
from adjoint_kernels.ops.notation.parser import parse
from adjoint_kernels.ops.notation.syntax import Expression, Problem, Variable, accesses, groups_of, pointing
from adjoint_kernels.primitives.geometry import Array, Shape, Spec
from adjoint_kernels.reducers import REDUCERS


class DefinedOp:
    """Call it with its operands, and with `shape=` if the statement does not tell the output's whole shape."""

    def __init__(self, statement: str, *operand_names: str) -> None:
        self.statement, self.names = parse(statement, operand_names), operand_names
        self.__name__ = " ".join(statement.split())
        self.function = op(self.describe)
        self.calls = self.function.calls  # type: ignore[attr-defined]

    def __call__(self, *operands: Array, **options: Any) -> Any:
        return self.function(*operands, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return DefinedOp, (self.statement.text, *self.names)

    def __repr__(self) -> str:
        return f"define({', '.join(map(repr, (self.statement.text, *self.names)))})"

    def describe(self, *arrays: Array, shape: Any = None, **unknown: Any) -> Call:
        if unknown:
            raise TypeError(f"a defined op takes its operands by position, and only shape by name, not {min(unknown)}")
        if len(arrays) != len(self.names):
            raise TypeError(f"{self!r} takes {len(self.names)} operands, but was given {len(arrays)}")
        statement, operands = self.statement, self.operands(dict(zip(self.names, arrays, strict=True)))
        dtype = dtypes.promote(*(operands[factor.name].dtype for factor in statement.factors))
        if statement.reducer == "sum" or len(statement.factors) > 1:
            dtype = dtypes.for_sum(dtype)
        given = self.given_shape(shape)
        ranges = self.ranges(operands, given)
        sizes = tuple(ranges[name] for name in statement.variables)
        if math.prod(sizes) > LARGEST:
            raise ValueError(f"the variables have ranges {sizes}, whose product overflows 64 bits")
        specs = tuple(Spec(each.shape, each.dtype) for each in operands.values())
        problem = Problem(statement, tuple(operands), specs, sizes, Spec(self.output_shape(given, ranges), dtype))
        return Call(Evaluation(problem), tuple(operands.values()))

    def fail(self, part: Expression, message: str, error: type[Exception] = ValueError) -> NoReturn:
        raise error(pointing(self.statement.text, part.span, message)) from None

    def operands(self, arrays: dict[str, Array]) -> dict[str, Operand]:
        """Only the floating ones have gradients. A Python scalar is weak. The groups of packed indices come last."""
        statement, found = self.statement, {}
        groups: dict[str, Operand] = {}
        subscripts = [each for access in (statement.output, *statement.factors) for each in access.subscripts]
        for lookup in (access for subscript in subscripts for access in accesses(subscript)):
            try:
                index = single_index(lookup.name, arrays[lookup.name], "raise")
            except TypeError as error:
                self.fail(lookup, str(error), TypeError)
            if index.mode == "drop":
                self.fail(lookup, f'{lookup.name} was packed with mode="drop", but a statement cannot drop terms')
            found[lookup.name] = index.parts[0]
            groups |= dict(zip(groups_of(lookup.name), index.groups, strict=False))
        kinds = "buifc" if statement.reducer == "replace" else term_kinds(REDUCERS[statement.reducer])
        scalars = {name for name, value in arrays.items() if type(value) in (bool, int, float, complex)} - set(found)
        found |= {name: operand(name, arrays[name], kinds) for name in self.names if name not in {*found, *scalars}}
        strong = [found[factor.name].dtype for factor in statement.factors if factor.name in found]
        weak = dtypes.for_sum(dtypes.promote(*strong)) if strong else None
        found |= {name: operand(name, arrays[name], kinds, weak) for name in scalars}
        for name, each in found.items():
            if dtypes.kind(each.dtype) in "bui" or isinstance(arrays[name], int):
                found[name] = each._replace(role="index")
        return {name: found[name] for name in self.names} | groups

    def given_shape(self, shape: Any) -> tuple[int | None, ...]:
        output = self.statement.output
        if shape is None:
            return (None,) * len(output.subscripts)
        sizes = tuple(shape) if is_sequence(shape) else (shape,)
        if len(sizes) != len(output.subscripts):
            self.fail(output, f"shape is {shape!r}, but {output.name} has {len(output.subscripts)} subscripts")
        return tuple(None if size is None else integer("shape", size, least=0) for size in sizes)

    def ranges(self, operands: dict[str, Operand], given: tuple[int | None, ...]) -> dict[str, int]:
        statement = self.statement
        found: dict[str, tuple[int, str]] = {}
        arrays = [(access, operands[access.name].shape, access.name) for access in statement.reads]
        for access, shape, source in (*arrays, (statement.output, given, "shape")):
            if len(shape) != len(access.subscripts):
                self.fail(access, f"{source} has shape {shape}, but is given {len(access.subscripts)} subscripts")
            for axis, (subscript, size) in enumerate(zip(access.subscripts, shape, strict=True)):
                if isinstance(subscript, Variable) and size is not None:
                    here = f"axis {axis} of {source}"
                    known, there = found.setdefault(subscript.name, (size, here))
                    if size != known:
                        self.fail(subscript, f"{subscript.name} has range {known} from {there}, but {size} from {here}")
        for access in (statement.output, *statement.reads):
            for subscript in access.subscripts:
                for name in subscript.variables:
                    if name not in found:
                        needs = "a bare use in an operand, or one in the output with its size in shape="
                        self.fail(subscript, f"{name} has no range: it needs {needs}")
        return {name: size for name, (size, _) in found.items()}

    def output_shape(self, given: tuple[int | None, ...], ranges: dict[str, int]) -> Shape:
        output, shape = self.statement.output, []
        for axis, (subscript, size) in enumerate(zip(output.subscripts, given, strict=True)):
            if isinstance(subscript, Variable):
                size = ranges[subscript.name]
            if size is None:
                self.fail(
                    subscript, f"axis {axis} of {output.name} has a computed subscript, so shape= must give its size"
                )
            shape.append(size)
        return tuple(shape)
