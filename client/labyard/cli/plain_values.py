"""From 0.29 on, Typer reads each value through pydantic, whose import is a third of a call's time.

What is missing or plain text needs no reading. This reaches into Typer, so where its names are not
found, it does nothing.
"""

from collections.abc import Callable
from typing import Any

from typer.core import TyperArgument, TyperOption


def pass_plain_values() -> None:
    kinds: list[Any] = [TyperArgument, TyperOption]
    for kind in kinds:
        if typers := getattr(kind, "get_runtime_param", None):
            kind.get_runtime_param = lambda parameter, typers=typers: _Reader(parameter, typers)


class _Reader:
    def __init__(self, parameter: Any, typers: Callable[[Any], Any]) -> None:
        self._parameter, self._typers = parameter, typers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._typers(self._parameter), name)

    def coerce(self, value: Any, *others: Any, **named: Any) -> Any:
        if value is None:
            return None
        kind = getattr(getattr(self._parameter, "type_descriptor", None), "annotation", None)
        if kind is str and _is_plain(value):
            return value
        if kind == list[str] and isinstance(value, list | tuple) and all(map(_is_plain, value)):
            return list(value)
        return self._typers(self._parameter).coerce(value, *others, **named)


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and value.isascii()
