"""Pack a kernel's argument by field name, with the layout that cuda/arguments.cuh declares.

CuPy passes a kernel whatever bytes it is given, so every field is checked here, once, when a task is planned.
"""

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


def _declared() -> tuple[dict[str, dict[str, Field]], dict[str, int]]:
    text = re.sub(r"//.*", "", (SOURCES / "arguments.cuh").read_text())
    structs = {
        struct: {
            name: Field("pointer" if star else kind, int(length) if length else None)
            for kind, star, names in re.findall(r"(?:const )?(\w+)(\*?) ([^;]+);", body)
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


def _words(kind: str, value: Any, at: int) -> Iterator[tuple[int, int | Pointer]]:
    """Each word that is given, with its offset. None stands for zeros, and an integer for its Divisor."""
    if value is None:
        return
    if kind == "pointer":
        if not isinstance(value, Pointer):
            raise TypeError(f"{value!r} is not a pointer")
        yield at, value
    elif kind == "double":
        yield at, bits(value)
    elif kind == "i64":
        yield at, ENUMS[value.upper()] if isinstance(value, str) else operator.index(value)
    elif kind == "Divisor":
        shift = (operator.index(value) - 1).bit_length()
        magic = (2**shift - value) * 2**64 // value
        yield from enumerate((value, magic - (magic >> 63 << 64), shift), at)
    else:
        if value.keys() != STRUCTS[kind].keys():
            raise TypeError(f"these fields of {kind} are missing or unknown: {value.keys() ^ STRUCTS[kind].keys()}")
        for name, field in STRUCTS[kind].items():
            items = value[name] if field.length else [value[name]]
            if len(items) > (field.length or 1):
                raise ValueError(f"the cuda backend takes at most {field.length} {name}, not {len(items)}")
            for number, item in enumerate(items):
                yield from _words(field.type, item, at + number * WORDS[field.type])
            at += WORDS[field.type] * (field.length or 1)


class Argument:
    """One struct, complete but for its pointers."""

    def __init__(self, struct: str, fields: Fields) -> None:
        self._words = np.zeros(WORDS[struct], np.int64)
        self._whole = np.dtype((np.void, self._words.nbytes))
        self._pointers = []
        for at, word in _words(struct, fields, 0):
            if isinstance(word, Pointer):
                self._pointers.append((at, *word))
            else:
                self._words[at] = word

    def bound(self, addresses: Sequence[int]) -> np.ndarray[Any, Any]:
        """An array of one element, which CuPy passes by value."""
        words = self._words.copy()
        for at, place, offset in self._pointers:
            words[at] = addresses[place] + offset
        return words.view(self._whole)
