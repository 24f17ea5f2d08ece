"""The amounts in a spec as fields of a model, with their limits."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, WithJsonSchema

from backend.protocol import quantities
from backend.protocol.quantities import MIB, TIB, quoted

Amount = TypeVar("Amount", int, timedelta)


def _between(
    least: Amount, most: Amount, parse: Callable[[object], Amount], show: Callable[[Amount], str]
) -> BeforeValidator:
    def read(value: object) -> Amount:
        amount = parse(value)
        if not least <= amount <= most:
            raise ValueError(f"must be from {show(least)} to {show(most)}, not {quoted(value)}")
        return amount

    return BeforeValidator(read)


_SIZE = WithJsonSchema({"type": ["string", "integer"], "examples": ["1.5G"]})
CpuMillis = Annotated[
    int,
    _between(100, 10_000_000, quantities.parse_cpus, quantities.show_cpus),
    WithJsonSchema({"type": ["number", "string"], "examples": [2, 0.5]}),
]
Memory = Annotated[
    int, _between(32 * MIB, 64 * TIB, quantities.parse_size, quantities.show_size), _SIZE
]
# A disk is one file, and ext4 ends those at 16T.
DiskSize = Annotated[
    int, _between(64 * MIB, 15 * TIB, quantities.parse_size, quantities.show_size), _SIZE
]
Duration = Annotated[
    timedelta,
    _between(
        timedelta(seconds=1),
        timedelta(days=365),
        quantities.parse_duration,
        quantities.show_duration,
    ),
    WithJsonSchema({"type": "string", "examples": ["8h"]}),
]


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
