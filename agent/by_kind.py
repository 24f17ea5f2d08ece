"""Hands each question of the rounds to the provisioner of that environment's kind."""

from collections.abc import Sequence
from concurrent.futures import wait

from backend.protocol.images import Saved, SaveOrder
from backend.protocol.messages import StartOrder
from backend.protocol.spec import Spec
from backend.provisioners.interface import Exposure, Mounts, Provisioner, Reading, Work
from backend.provisioners.waiting import in_thread


class ByKind:
    def __init__(self, provisioners: Sequence[Provisioner]) -> None:
        self._of = {one.kind: one for one in provisioners}

    def keep_walls(self) -> None:
        # One engine's absence must not leave the other's environments without walls.
        results = [in_thread(one.keep_walls) for one in self._of.values()]
        for result in wait(results).done:
            result.result()

    def keep_mounts(self, order: StartOrder) -> Mounts:
        return self._of[order.spec.kind].keep_mounts(order)

    def read(self, order: StartOrder) -> Reading:
        return self._of[order.spec.kind].read(order)

    def keep_disk(self, order: StartOrder) -> bool:
        return self._of[order.spec.kind].keep_disk(order)

    def exposure(self, order: StartOrder) -> Exposure | None:
        return self._of[order.spec.kind].exposure(order)

    def set_paused(self, order: StartOrder, is_paused: bool) -> None:
        self._of[order.spec.kind].set_paused(order, is_paused)

    def work(self, order: StartOrder) -> Work:
        return self._of[order.spec.kind].work(order)

    def fetch(self, spec: Spec) -> None:
        self._of[spec.kind].fetch(spec)

    def has_its_cards(self, order: StartOrder) -> bool:
        return self._of[order.spec.kind].has_its_cards(order)

    def own_processes(self, pids: Sequence[int]) -> set[int]:
        return {pid for one in self._of.values() for pid in one.own_processes(pids)}

    def tell(self, order: StartOrder, text: str) -> None:
        self._of[order.spec.kind].tell(order, text)

    def halt(self, order: StartOrder, reason: str) -> None:
        self._of[order.spec.kind].halt(order, reason)

    def save(self, order: StartOrder, save: SaveOrder) -> Saved:
        return self._of[order.spec.kind].save(order, save)

    def clear_images(self) -> None:
        for one in self._of.values():
            one.clear_images()
