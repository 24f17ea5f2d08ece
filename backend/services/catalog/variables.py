"""The request fields for variables, secrets and the on-start command, and their checks."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from backend.protocol.quantities import KIB, quoted, show_size
from backend.protocol.spec import Spec
from backend.services.core import Invalid, Request

MOST_BYTES = 64 * KIB
# sshd accepts 128 variables with a session, and needs some for the locale.
MOST_NAMES = 100
_LONGEST_NAME = 256
_RESERVED = ("LABYARD_RUN", "LABYARD_INDEX", "LABYARD_TASKS", "LABYARD_ATTEMPT")
# A login needs these before it has its secrets, and the C library keeps LD_* from sudo.
_NEVER_SECRET = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TMUX_TMPDIR|(LC_)?LABYARD_.*|LD_.*")


def check_text(text: str) -> str:
    if "\0" in text or any("\ud800" <= char <= "\udfff" for char in text):
        raise ValueError("must be Unicode text without a NUL")
    return text


def must_be_short(*texts: str) -> None:
    if sum(len(text.encode(errors="replace")) + 1 for text in texts) > MOST_BYTES:
        raise ValueError(f"may have at most {show_size(MOST_BYTES)} of text")


def _is_a_name(name: str) -> bool:
    return name.isidentifier() and name.isascii() and len(name) <= _LONGEST_NAME


def _check_variables(variables: dict[str, str]) -> dict[str, str]:
    must_be_short(*variables, *variables.values())
    for name in variables:
        if not _is_a_name(name):
            raise ValueError(f"must have names of letters, digits and _, not {quoted(name)}")
        if name in _RESERVED:
            raise ValueError(f"cannot hold {name}, which Labyard sets")
    return variables


def check_secret_name(name: str) -> str:
    # The message does not repeat the name, which may be a value that was typed in its place.
    if not _is_a_name(name):
        raise ValueError("must be like HF_TOKEN: letters, digits and _, with no digit first")
    if _NEVER_SECRET.fullmatch(name):
        raise ValueError(f"cannot be {name}, which the system sets")
    return name


def as_lines(variables: Iterable[tuple[str, str]]) -> str:
    """Write variables for a form. A value that a line cannot hold is quoted as in JSON."""

    def shown(value: str) -> str:
        is_plain = value.isprintable() and value == value.strip() and not value.startswith('"')
        return value if is_plain else json.dumps(value, ensure_ascii=False)

    return "\n".join(f"{name}={shown(value)}" for name, value in variables)


def _from_lines(typed: object) -> object:
    if not isinstance(typed, str):
        return typed
    variables = {}
    for number, line in enumerate(re.split(r"\r?\n", typed), 1):
        name, has_value, value = (part.strip() for part in line.partition("="))
        if not has_value and name:
            raise ValueError(f"must have NAME=VALUE on each line, and line {number} has no =")
        if value.startswith('"'):
            with suppress(ValueError):
                value = json.loads(value)
        if has_value:
            variables[name] = value
    return variables


def _from_words(typed: object) -> object:
    return typed.replace(",", " ").split() if isinstance(typed, str) else typed


def _check_path(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"must be a path that begins with /, not {quoted(path)}")
    return path


Folder = Annotated[
    str, Field(max_length=4096), AfterValidator(check_text), AfterValidator(_check_path)
]
Word = Annotated[str, Field(max_length=MOST_BYTES), AfterValidator(check_text)]
Variables = Annotated[
    dict[str, Word],
    Field(max_length=1000),
    BeforeValidator(_from_lines),
    AfterValidator(_check_variables),
]
SecretName = Annotated[str, AfterValidator(check_secret_name), Field(examples=["HF_TOKEN"])]
SecretNames = Annotated[
    list[SecretName], Field(max_length=MOST_NAMES), BeforeValidator(_from_words)
]
# An argument of a program holds 128K, and a character takes up to four bytes.
OnStart = Annotated[
    str,
    Field(max_length=16_000),
    AfterValidator(check_text),
    # A shell would take the CR of a Windows line break for part of a word.
    AfterValidator(lambda text: text.replace("\r\n", "\n")),
]


class StartupFields(Request):
    variables: Variables = Field(default_factory=dict, repr=False)
    """Environment variables. They are added to those of the preset or of the copied environment.

    They replace the image's variables of the same name.
    """
    secrets: SecretNames = Field(default_factory=list)
    """The names of the caller's secrets to set as environment variables."""
    on_start: OnStart | None = None
    """A shell command that runs in the background after each start. "" for none."""

    def applied_to(self, spec: Spec) -> Spec:
        return merged(spec, self.variables, self.secrets, self.on_start)


def merged(
    spec: Spec,
    variables: Mapping[str, str],
    secrets: Collection[str] = (),
    on_start: str | None = None,
    unset: Collection[str] = (),
) -> Spec:
    """Add to what the spec has. A new variable or secret replaces either kind with its name."""
    if not (variables or secrets or unset) and on_start is None:
        return spec
    _must_differ(variables, secrets)
    replaced = {*unset, *variables, *secrets}
    values = {name: value for name, value in spec.variables if name not in replaced} | {**variables}
    names = {*spec.secrets} - replaced | {*secrets}
    if len(values) + len(names) > MOST_NAMES:
        detail = f"An environment can have at most {MOST_NAMES} variables and secrets together."
        raise Invalid(detail, field="variables")
    try:
        must_be_short(*values, *values.values())
    except ValueError as error:
        raise Invalid(f"variables {error}.", field="variables") from None
    changes = {"variables": tuple(sorted(values.items())), "secrets": tuple(sorted(names))}
    command = spec.on_start if on_start is None else on_start.strip() and on_start
    return spec.model_copy(update={**changes, "on_start": command})


def for_a_command(
    spec: Spec, variables: Collection[str], secrets: Collection[str], on_start: str | None = None
) -> Spec:
    """A command keeps its own `variables`, so the spec must have no others with their names."""
    _must_differ(variables, secrets)
    return merged(spec, {}, secrets, on_start, unset=variables)


def _must_differ(variables: Collection[str], secrets: Collection[str]) -> None:
    if both := {*variables} & {*secrets}:
        raise Invalid(f"{min(both)} cannot be both a variable and a secret.", field="secrets")
