"""A stable radix sort of keys, each with a word of cargo."""

from typing import NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.catalogue import SORTED_WORDS, THREADS
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, cover

# These are as cuda/sort.cu has them.
_TILE, _GROUP, _MOST_BITS = 8 * THREADS, 32, 8


class Cargo(NamedTuple):
    """With no values, it is each key's number."""

    values: Pointer | None
    itemsize: int
    stride: int = 1


class Sort:
    """Of `count` keys that are below `limit`, or negative. Those go last."""

    def __init__(self, program: Program, key: tuple[str, int], count: int, limit: int) -> None:
        self._program, self._key, self._count = program, key, count
        self._per_block = cover(cover(count, _TILE), cover(BUSY_THREADS, THREADS)) * _TILE
        self._blocks, self._passes = cover(count, self._per_block), cover(limit.bit_length(), _MOST_BITS)
        self._bits = cover(limit.bit_length(), self._passes or 1)  # the fewer digits, the longer the runs that leave
        self._per_pass = cover(self._blocks, _GROUP) * THREADS if self._blocks > 1 else 0
        self._totals = program.scratch(self._passes * self._per_pass, 8) if self._per_pass else None

    @property
    def to_clear(self) -> Fields:
        """For the launch that makes the keys."""
        return {"totals": self._totals, "total_count": self._passes * self._per_pass}

    def launch(self, keys: Pointer, cargo: Cargo) -> tuple[Pointer, Pointer | None]:
        """The sorted keys and cargo. The given keys are overwritten."""
        program, (index, key_bytes), count, totals = self._program, self._key, self._count, self._totals
        counts = program.scratch(self._blocks * THREADS, 4) if totals else None
        kernels = [f"count_digits<{index}>"] * bool(totals)
        kernels.append(f"place_digits<{SORTED_WORDS[key_bytes, cargo.itemsize]}>")
        # Each pass reads one pair of keys and cargo, and writes the other.
        pairs = [(program.scratch(count, key_bytes), program.scratch(count, cargo.itemsize))]
        if self._passes > 1:
            pairs.append((keys, program.scratch(count, cargo.itemsize)))
        for number in range(self._passes):
            sorted_keys, sorted_cargo = pairs[number % 2]
            for kernel in kernels:
                program.launch(
                    kernel,
                    self._blocks * THREADS,
                    keys=keys,
                    cargo=cargo.values,
                    sorted_keys=sorted_keys,
                    sorted_cargo=sorted_cargo,
                    counts=counts,
                    totals=totals and totals._replace(offset=number * self._per_pass * 8),
                    bits=self._bits,
                    count=count,
                    shift=number * self._bits,
                    per_block=self._per_block,
                    blocks=self._blocks,
                    cargo_stride=cargo.stride,
                )
            keys, cargo = sorted_keys, Cargo(sorted_cargo, cargo.itemsize)
        return keys, cargo.values
