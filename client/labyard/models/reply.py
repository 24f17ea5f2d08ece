from dataclasses import FrozenInstanceError, dataclass, field, fields
from datetime import datetime
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from typing_extensions import dataclass_transform

R = TypeVar("R", bound="Reply")
P = TypeVar("P", bound="Part")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class _Frozen:
    """Each class under it is a frozen dataclass, and all share these methods.

    `@dataclass` would compile them anew for each, which takes longer than the rest of a command.
    """

    def __init_subclass__(cls) -> None:
        # For a class without one, `dataclass` works out a signature.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(init=False, repr=False, eq=False)(cls)

    def __init__(self: Any, *values: Any, **named: Any) -> None:
        names = [one.name for one in fields(self)]
        if len(values) > len(names) or named.keys() != set(names[len(values) :]):
            raise TypeError(f"{type(self).__name__} takes each of these once: {', '.join(names)}")
        vars(self).update(zip(names, values, strict=False), **named)

    def __repr__(self: Any) -> str:
        shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(_compared(self))

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete field {name!r}")


class Reply(_Frozen):
    raw: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of(cls: type[R], raw: dict[str, Any]) -> R:
        return cls(raw, **{one.name: _read(one.type, raw[one.name]) for one in fields(cls)[1:]})


class Part(Reply, dict[str, Any]):  # type: ignore[misc]
    """Also the dict that it was sent as: `card.model` is `card["model"]`."""

    def __eq__(self, other: object) -> bool:
        return dict.__eq__(self, other)

    @classmethod
    def of(cls: type[P], raw: dict[str, Any]) -> P:
        part = super().of(raw)
        part.update(raw)
        return part


def _compared(reply: Any) -> tuple[Any, ...]:
    return tuple(getattr(reply, one.name) for one in fields(reply) if one.compare)


def _read(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, UnionType):
        return _read(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_read(get_args(kind)[0], one) for one in value]
    if kind is datetime:
        return datetime.fromisoformat(value.replace("Z", "+00:00"))
    return kind.of(value) if hasattr(kind, "of") else value
