"""What an admin should look at on a machine."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.services.datasets.access import all_datasets
from backend.services.kept.reading import Brief
from backend.services.lab import Lab
from backend.services.machines.signs import Sign, Topic
from backend.store.tables import Circle, Finding, Machine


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

    def on(self, machine: Machine | Brief, signs: Iterable[Sign]) -> list[Trouble]:
        found = dict.fromkeys((one.topic, one.text) for one in signs if self._counts(one))
        if (count := self._strays[machine.id]) and not machine.is_on_hold:
            text = f"The lab does not know {count} of its disks. See: labyard admin strays"
            found["machine", text] = None
        return [Trouble(machine=machine.name, topic=topic, text=text) for topic, text in found]

    def _counts(self, sign: Sign) -> bool:
        return sign.topic != "safety" or (self._has_root and sign.source_id not in self._harmless)
