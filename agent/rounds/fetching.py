"""Fetches the images of reservations that begin soon."""

from collections.abc import Sequence
from functools import partial

from agent.chores import Chore
from backend.protocol.spec import Spec
from backend.provisioners.interface import Care


class Fetching:
    def __init__(self, provisioner: Care) -> None:
        self._provisioner = provisioner
        self._chores: dict[Spec, Chore] = {}

    def advance(self, specs: Sequence[Spec]) -> None:
        """One that fails is tried again, and its start says why if it still does then."""
        self._chores = {spec: self._chores.get(spec) or Chore(lambda: None) for spec in specs}
        for spec, chore in self._chores.items():
            chore.advance(partial(self._provisioner.fetch, spec))
