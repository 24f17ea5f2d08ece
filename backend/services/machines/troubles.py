"""What an admin should look at on a machine."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.protocol.messages import Surroundings
from backend.services.datasets.access import all_datasets
from backend.services.lab import Lab
from backend.store.tables import Circle, Finding, Machine

Topic = Literal["machine", "mount", "card", "outsider", "safety", "advice", "reservation"]


class Trouble(BaseModel):
    machine: str
    topic: Topic
    text: str


class Troubles:
    def __init__(self, lab: Lab, session: Session) -> None:
        self._has_root = lab.settings.environments.root
        # Root inside can do no harm where nobody writes.
        self._harmless = {one.id for one in all_datasets(session) if one.writers == Circle()}
        is_stray = (col(Finding.found).is_not(None), col(Finding.delete_asked_at).is_(None))
        self._strays = Counter(session.exec(select(Finding.machine_id).where(*is_stray)))

    def on(self, machine: Machine) -> list[Trouble]:
        found = dict.fromkeys(self._in(machine.surroundings or Surroundings()))
        if (count := self._strays[machine.id]) and not machine.is_on_hold:
            text = f"The lab does not know {count} of its disks. See: labyard admin strays"
            found["machine", text] = None
        return [Trouble(machine=machine.name, topic=topic, text=text) for topic, text in found]

    def _in(self, found: Surroundings) -> Iterator[tuple[Topic, str]]:
        for lack in found.lacks:
            yield "advice", lack
        if found.vms and found.vms.problem:
            yield "machine", f"No VM can start: {found.vms.problem}"
        for check in found.checks:
            if check.problem:
                yield "mount", f"{check.location} cannot be used: {check.problem}."
            if self._has_root and check.source_id not in self._harmless:
                for danger in check.dangers:
                    yield "safety", f"{check.location} {danger}, or switch root off."
        if found.cards.problem and not found.cards.found:
            yield "card", f"No card is offered: {found.cards.problem}."
        for card in found.cards.found:
            since = f"{card.model} ({card.uuid}) is not offered:".strip()
            if card.problem:
                yield "card", f"{since} {card.problem}."
            for one in card.outsiders:
                yield "outsider", f"{since} {one.account} runs {one.program} (PID {one.pid}) on it."
