"""Removes the containers and domains of starts that are over. Their disks stay."""

from collections.abc import Callable, Collection
from functools import partial

from agent.chores import Chore
from backend.provisioners.interface import Provisioner


class Leftovers:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._chores: dict[str, tuple[Chore, Provisioner]] = {}

    def add(self, start_id: str, provisioner: Provisioner) -> None:
        self._chores.setdefault(start_id, (Chore(self._wake), provisioner))

    def advance(self, but_for: Collection[str]) -> None:
        for start_id, (chore, provisioner) in list(self._chores.items()):
            if start_id not in but_for:
                chore.advance(partial(provisioner.forget, start_id))
            if chore.is_done:
                del self._chores[start_id]
