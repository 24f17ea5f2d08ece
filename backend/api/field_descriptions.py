"""Describes the fields of bodies and replies in the OpenAPI document."""

import ast
import inspect
import itertools
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel

# What a field means wherever its model does not describe it.
_COMMON = {
    "architecture": "The CPU architecture, such as x86_64 or aarch64.",
    "created_at": "When it was created.",
    "cpus": "The number of CPUs, such as 4 or 0.5.",
    "gpus": "The number of GPUs.",
    "machine": "The machine's name.",
    "memory": "The amount of memory, such as 16G.",
    "memory_bytes": "The amount of memory.",
    "owner": "The owner's user name.",
    "person": "The person's user name.",
    "expected_start": "When it is expected to start, while it waits in the queue.",
    "queue_place": "Its place in the queue, while it waits there.",
    "priority": "The priority in the queue. Higher numbers start first.",
    "queue": "If not enough resources are free now, wait for them in the queue.",
}


def describe_fields(schemas: dict[str, Any]) -> None:
    """Add the docstring below each field of a model, or else the field's common meaning."""
    models = {(model.__name__, *model.model_fields): model for model in _subclasses(BaseModel)}
    for schema in schemas.values():
        fields, descriptions = schema.get("properties", {}), dict(_COMMON)
        if model := models.get((schema["title"], *fields)):
            for base in reversed(model.__mro__):
                # A class such as `Items[RunView]` has no source.
                if base.__module__.startswith("backend.") and base.__name__.isidentifier():
                    descriptions |= attribute_docstrings(base)
        for name in fields.keys() & descriptions.keys():
            fields[name].setdefault("description", re.sub(r"\bNone\b", "Null", descriptions[name]))


@cache
def attribute_docstrings(model: type) -> dict[str, str]:
    """pydantic can read these too, but it would do so at every start of the portal and agents."""
    definition: Any = ast.parse(inspect.getsource(model)).body[0]
    return {
        ast.unparse(field.target): inspect.cleandoc(ast.literal_eval(below.value))
        for field, below in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def _subclasses(model: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for subclass in model.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
