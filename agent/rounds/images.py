"""Saves images, and removes saved ones from the shared folder."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from agent.chores import Chore
from agent.starts import sentence_for
from backend.protocol.images import Removal, Saved, SaveOrder
from backend.protocol.messages import Orders, StartOrder
from backend.provisioners.interface import Care, ProvisionError
from backend.provisioners.waiting import in_thread


class SavedImages:
    def __init__(self, provisioner: Care, wake: Callable[[], None]) -> None:
        self._provisioner = provisioner
        self._wake = wake
        self._saves: dict[str, Future[Saved]] = {}
        self._removals: dict[str, Chore] = {}

    def advance(self, orders: Orders) -> tuple[tuple[Saved, ...], tuple[str, ...]]:
        """Return what has been saved, or has failed to be, and the ids of what is removed."""
        ordered = {save.id for save in orders.saves}
        self._saves = {key: w for key, w in self._saves.items() if key in ordered or not w.done()}
        for save in orders.saves:
            if save.id not in self._saves:
                self._saves[save.id] = in_thread(partial(self._save, orders.starts, save))
                self._saves[save.id].add_done_callback(lambda _: self._wake())
        due = [one for one in orders.images_to_remove if one.id not in self._saves]
        self._removals = {one.id: self._removals.get(one.id) or Chore(self._wake) for one in due}
        for removal in due:
            self._removals[removal.id].advance(partial(_remove, removal))
        return (
            tuple(work.result() for work in self._saves.values() if work.done()),
            tuple(key for key, chore in self._removals.items() if chore.is_done),
        )

    def _save(self, starts: Sequence[StartOrder], save: SaveOrder) -> Saved:
        order = next((one for one in starts if one.id == save.start_id), None)
        if order is None:
            return Saved(id=save.id, problem="The environment stopped first.")
        try:
            return self._provisioner.save(order, save)
        except Exception as error:
            return Saved(id=save.id, problem=sentence_for(error))


def _remove(removal: Removal) -> None:
    try:
        for ending in (".tar", ".unfinished") if removal.folder else ():
            Path(removal.folder or "", removal.id + ending).unlink(missing_ok=True)
    except OSError as error:
        raise ProvisionError(f"A saved image could not be removed: {error}") from None
