"""Pack a kernel's argument by field name, with the layout that cuda/*arguments.cuh declare.

CuPy passes a kernel whatever bytes it is given, so every field is checked here, once, when a task is planned.
"""

import functools
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# In an editable install, a folder without an __init__.py cannot be imported.
SOURCES = Path(__file__).parents[2] / "cuda"

Fields: TypeAlias = Mapping[str, Any]


class Pointer(NamedTuple):
    """Into one of a task's arrays or, numbered after those, of a program's scratch buffers."""

    place: int
    offset: int = 0
    """In bytes."""


class Field(NamedTuple):
    type: str
    length: int | None
    """Set for an array."""
    known: bool


def _declared() -> tuple[dict[str, dict[str, Field]], dict[str, int]]:
    text = re.sub(r"//.*", "", "".join(path.read_text() for path in sorted(SOURCES.glob("*arguments.cuh"))))
    structs = {
        struct: {
            name: Field("pointer" if star else kind, int(length) if length else None, bool(known))
            for known, kind, star, names in re.findall(r"(KNOWN )?(?:const )?(\w+)(\*?) ([^;]+);", body)
            for name, length in re.findall(r"(\w+)(?:\[(\d+)\])?", names)
        }
        for struct, body in re.findall(r"struct (\w+) \{(.*?)\};", text, re.DOTALL)
    }
    enums = re.findall(r"enum \w+ \{(.*?)\};", text)
    return structs, {name: value for body in enums for value, name in enumerate(re.findall(r"\w+", body))}


STRUCTS, ENUMS = _declared()
WORDS = {"i64": 1, "double": 1, "pointer": 1}
for _name, _fields in STRUCTS.items():
    WORDS[_name] = sum(WORDS[field.type] * (field.length or 1) for field in _fields.values())


def bits(value: float) -> int:
    return int(np.float64(value).view(np.int64))


def blank(struct: str) -> Fields:
    """Zeros for every field, for a struct of which a launch uses only some."""
    return {name: () if field.length else None for name, field in STRUCTS[struct].items()}


class Argument:
    """One struct, complete but for its pointers."""

    def __init__(self, struct: str, fields: Fields) -> None:
        self._struct, self._fields = struct, fields
        self._words = np.zeros(WORDS[struct], np.int64)
        self._whole = np.dtype((np.void, self._words.nbytes))
        self._pointers: list[tuple[int, int, int]] = []
        self._put(struct, fields, 0)

    def _put(self, kind: str, value: Any, at: int) -> None:
        """None stands for zeros, a name for its enum's value, and an integer for its Divisor."""
        if value is None:
            return
        if kind == "i64":
            self._words[at] = ENUMS[value.upper()] if isinstance(value, str) else operator.index(value)
        elif kind == "double":
            self._words[at] = bits(value)
        elif kind == "pointer":
            if not isinstance(value, Pointer):
                raise TypeError(f"{value!r} is not a pointer")
            self._pointers.append((at, *value))
        elif kind == "Divisor":
            shift = (operator.index(value) - 1).bit_length()
            magic = (2**shift - value) * 2**64 // value
            self._words[at : at + 3] = value, magic - (magic >> 63 << 64), shift
        elif value.keys() != STRUCTS[kind].keys():
            raise TypeError(f"these fields of {kind} are missing or unknown: {value.keys() ^ STRUCTS[kind].keys()}")
        else:
            for name, (inner, length, _) in STRUCTS[kind].items():
                items = value[name] if length else (value[name],)
                if length and len(items) > length:
                    raise ValueError(f"the cuda backend takes at most {length} {name}, not {len(items)}")
                for number, item in enumerate(items):
                    self._put(inner, item, at + number * WORDS[inner])
                at += WORDS[inner] * (length or 1)

    def _assignments(self, kind: str, value: Any, at: int, path: str, known: bool) -> Iterator[str]:
        if kind in STRUCTS:
            for name, field in STRUCTS[kind].items():
                given = value[name] if isinstance(value, Mapping) else None
                for number, item in enumerate(given or ()) if field.length else ((0, given),):
                    inner = f"{path}.{name}[{number}]" if field.length else f"{path}.{name}"
                    start = at + number * WORDS[field.type]
                    yield from self._assignments(field.type, item, start, inner, known or field.known)
                at += WORDS[field.type] * (field.length or 1)
        elif kind == "pointer":
            if value is None:
                yield f"{path} = nullptr;"
        elif known:
            yield f"{path} = bits_as<{kind}>({int(self._words[at]) % 2**64:#x}ull);"

    @functools.cached_property
    def known(self) -> str:
        """Statements that give the KNOWN fields of `task`, and its null pointers, the values that they have here."""
        return "\n".join(self._assignments(self._struct, self._fields, 0, "task", False))

    def bound(self, addresses: Sequence[int]) -> np.ndarray[Any, Any]:
        """An array of one element, which CuPy passes by value."""
        words = self._words.copy()
        for at, place, offset in self._pointers:
            words[at] = addresses[place] + offset
        return words.view(self._whole)
