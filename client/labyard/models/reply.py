from dataclasses import dataclass, field, fields
from datetime import datetime
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

R = TypeVar("R", bound="Reply")
P = TypeVar("P", bound="Part")


@dataclass(frozen=True)
class Reply:
    raw: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of(cls: type[R], raw: dict[str, Any]) -> R:
        return cls(raw, **{one.name: _read(one.type, raw[one.name]) for one in fields(cls)[1:]})


class Part(dict[str, Any], Reply):
    """Also the dict that it was sent as: `card.model` is `card["model"]`."""

    @classmethod
    def of(cls: type[P], raw: dict[str, Any]) -> P:
        part = super().of(raw)
        part.update(raw)
        return part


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
