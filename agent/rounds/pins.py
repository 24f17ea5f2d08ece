"""Gets the pinned images of runs ready, and reports which versions they are."""

import threading
from collections.abc import Callable
from contextlib import closing

from agent.moving.download import Download
from agent.starts import sentence_for
from backend.protocol.messages import Orders
from backend.protocol.pins import ImageVersion, PinOrder, PinReport
from backend.provisioners.docker.pins import ImagePins
from backend.provisioners.interface import Depot, Progress, ProvisionError
from backend.provisioners.waiting import in_thread


class Pins:
    def __init__(self, images: ImagePins, depot: Depot) -> None:
        self._images, self._depot = images, depot
        self._jobs: dict[str, _Job] = {}

    def keep(self, orders: Orders) -> None:
        self._images.keep(frozenset(orders.pinned_bases))

    def advance(self, orders: Orders, wake: Callable[[], None]) -> tuple[PinReport, ...]:
        """Each order is tried once. The portal decides what follows a failure."""
        ordered = {order.id for order in orders.pins}
        for order_id in self._jobs.keys() - ordered:
            self._jobs.pop(order_id).cancel.set()
        for order in orders.pins:
            if order.id not in self._jobs and self._images.is_prepared:
                self._jobs[order.id] = _Job(order, self._provide, wake)
        return tuple(job.report for job in self._jobs.values())

    def _provide(
        self, order: PinOrder, progress: Progress, cancel: threading.Event
    ) -> ImageVersion:
        if not (order.peer and order.wanted):
            return self._images.provide(order, progress)
        download = Download(order.peer, progress, cancel)
        try:
            facts = download.facts()["base"]
            with closing(download.base()) as blocks:
                self._depot.keep_base(order.wanted.base, facts, blocks)
        except ProvisionError as error:
            raise ProvisionError(
                f"It could not be copied from {order.peer.source}: {error}"
            ) from None
        return order.wanted


class _Job:
    def __init__(
        self,
        order: PinOrder,
        provide: Callable[[PinOrder, Progress, threading.Event], ImageVersion],
        wake: Callable[[], None],
    ) -> None:
        self._order, self._provide, self._wake = order, provide, wake
        self.report = PinReport(id=order.id)
        self.cancel = threading.Event()
        in_thread(self._run)

    def _run(self) -> None:
        try:
            version = self._provide(self._order, self._progress, self.cancel)
            self.report = PinReport(id=self._order.id, version=version)
        except Exception as error:
            problem = "It was cancelled." if self.cancel.is_set() else sentence_for(error)
            self.report = PinReport(id=self._order.id, problem=problem)
        self._wake()

    def _progress(self, step: str) -> None:
        is_first, self.report = not self.report.step, PinReport(id=self._order.id, step=step)
        if is_first:
            self._wake()
