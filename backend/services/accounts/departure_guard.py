"""Holds back departures that look like a fault of the directory or of its settings.

A departure stops a person's work, and a lost group ends their use of a dataset. A changed filter,
or a bind account that has lost some rights, looks the same as many people leaving at once.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel
from sqlmodel import Session

from backend.protocol.quantities import first_few
from backend.services.accounts.notifications import notify_admins
from backend.services.core import Lab
from backend.store.tables import KeyValue, Person

Kind = Literal["locked", "left", "group"]

_KEY = "directory_guard"
_WINDOW = timedelta(minutes=10)
# Within the window, half of the lab may leave unconfirmed, but at least 5 and at most 20 people.
_FEW, _MANY = 5, 20
_SMALLEST_LOCKED_LAB = 3
_MAX_SENTENCES = 10
_HARMLESS_SETTINGS = {"bind_password", "start_tls", "ca_file", "timeout", "sync_every"}


@dataclass(frozen=True)
class Loss:
    """What one person would lose if the directory's present answer were applied."""

    person: Person
    kind: Kind
    reason: str


class HeldChange(BaseModel):
    name: str
    reason: str
    """The end of a sentence that begins with the name."""


class State(BaseModel):
    settings: str
    """A digest of the last settings under which nothing was held."""
    held: dict[str, HeldChange] = {}
    """The held changes, by person id."""
    cause: str = ""
    recent: list[tuple[datetime, Kind]] = []
    """The losses that took effect within the window, without a confirmation."""
    problem: str = ""
    """Why the last sync failed."""


def state_of(lab: Lab, session: Session) -> State:
    row = session.get(KeyValue, _KEY)
    return State.model_validate_json(row.value) if row else State(settings=_digest(lab))


def remember_first_settings(lab: Lab) -> None:
    """Call this before anyone signs in, so that even an early change of settings is noticed."""
    if lab.settings.ldap:
        with lab.database.write() as session:
            _save(session, state_of(lab, session))


def is_directory_suspect(lab: Lab, session: Session) -> bool:
    state = state_of(lab, session)
    return bool(state.held) or state.settings != _digest(lab)


def hold_back(
    lab: Lab, losses: Sequence[Loss], population: int, confirmed: Collection[str]
) -> State:
    """Decide which losses wait for an admin. `population` counts those who may use the lab."""
    now = lab.now()
    with lab.database.write() as session:
        before = state_of(lab, session)
        state = State(settings=_digest(lab))
        # While changes are held, time alone must not release them.
        is_waiting = bool(before.held.keys() - set(confirmed))
        if not confirmed:
            state.recent = [
                (at, kind) for at, kind in before.recent if is_waiting or at > now - _WINDOW
            ]
        unconfirmed = [loss for loss in losses if loss.person.id not in confirmed]
        for kind in {loss.kind for loss in unconfirmed}:
            alike = [loss for loss in unconfirmed if loss.kind == kind]
            earlier = sum(other == kind for _, other in state.recent)
            if kind != "locked" and before.settings != state.settings:
                cause = "The [ldap] settings have changed"
            elif _is_too_many(kind, len(alike), earlier, population):
                cause = "Many people's entries in the directory have changed at once"
            else:
                state.recent += [(now, kind)] * len(alike)
                continue
            state.cause = cause
            for loss in alike:
                state.held[loss.person.id] = HeldChange(name=loss.person.name, reason=loss.reason)
        if state.held:
            state.settings = before.settings
        if state.held and not before.held:
            subject = "Changes in the directory wait for your confirmation"
            notify_admins(lab, session, "directory-held", subject, warning_of(state))
        _save(session, state)
    return state


def note_failure(lab: Lab, problem: str) -> None:
    with lab.database.write() as session:
        _save(session, state := state_of(lab, session).model_copy(update={"problem": problem}))
        subject, today = "The lab's directory cannot be read", lab.now().date()
        notify_admins(lab, session, "directory-down", subject, warning_of(state), once=today)


def note_unclear(lab: Lab, sentences: Sequence[str]) -> None:
    """Warn the admins, because the departure of these people would go unnoticed."""
    subject, today = "Some entries of the directory cannot be read", lab.now().date()
    text = " ".join(sentences[:_MAX_SENTENCES]) + " To see all of them: labyard admin sync"
    with lab.database.write() as session:
        notify_admins(lab, session, "directory-unclear", subject, text, once=today)


def warning_of(state: State) -> str:
    """Return the warning for admins, or "" if there is none."""
    if state.problem:
        return (
            "The directory cannot be read, so everyone keeps their access and their work. Until "
            f"it can be read again, Labyard does not notice when people leave. {state.problem}"
        )
    if not state.held:
        return ""
    names = first_few(sorted(change.name for change in state.held.values()))
    return (
        f"{state.cause}, and {names} would lose access. This may be "
        "a mistake, so they keep their access and their work for now. If it is one, correct the "
        "directory or the settings. If it is right, run: labyard admin sync --confirm"
    )


def _is_too_many(kind: Kind, count: int, earlier: int, population: int) -> bool:
    # The directory states a lock explicitly, but a missing entry may only be hidden.
    if kind == "locked":
        return count == population >= _SMALLEST_LOCKED_LAB
    most_in_the_window = min(max((population + earlier) // 2, _FEW), _MANY)
    return count > max(population // 2, 1) or count + earlier > most_in_the_window


def _digest(lab: Lab) -> str:
    assert lab.settings.ldap
    text = lab.settings.ldap.model_dump_json(exclude=_HARMLESS_SETTINGS, exclude_defaults=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _save(session: Session, state: State) -> None:
    session.merge(KeyValue(name=_KEY, value=state.model_dump_json()))
