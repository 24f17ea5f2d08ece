"""The rounds of running environments: their mounts, use and activity, and what to tell them."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from agent.rounds.activity import ActivityWatch
from agent.rounds.outside import OutsideUse
from agent.rounds.round import Round
from agent.rounds.storage import StorageWatch
from agent.rounds.terminals import Terminals
from agent.rounds.tickets import NO_TICKET, Tickets
from agent.rounds.usage import Meters
from backend.protocol.cards import Cards
from backend.protocol.messages import Inventory, Orders, StartOrder
from backend.protocol.usage import Activity, Inside, Notice, Outside
from backend.provisioners.interface import Care, Mounts, ProvisionError
from backend.provisioners.waiting import in_thread
from backend.settings import MachineSettings

_CARDS_LOST = Notice(
    topic="cards",
    text="New programs can no longer open this environment's GPUs, as after a reload of the "
    "machine's services. Those that run keep them. Stop and start it to get them back.",
)


class Insides:
    def __init__(
        self,
        provisioner: Care,
        tickets: Tickets,
        cards: Round[Cards],
        folder: Path,
        settings: MachineSettings,
        inventory: Inventory,
        changed: Callable[[], None],
    ) -> None:
        self._provisioner = provisioner
        self._orders = Orders(lab_id="0" * 32)
        self._running: Sequence[StartOrder] = ()
        self._meters, self._terminals = Meters(provisioner), Terminals(provisioner)
        self._outside_use, self.outside = OutsideUse(settings, inventory), Outside()
        self._storage = StorageWatch(
            provisioner, lambda: shutil.disk_usage(folder).free, settings.least_free_disk
        )
        activity = ActivityWatch(provisioner)
        self._mounts = Round[dict[str, Mounts]](self._keep_mounts, {}, 2, changed)
        self._notices = Round[dict[str, tuple[Notice, ...]]](self._measure, {}, 2, changed)
        self._lapsing = Round[dict[int, Notice]](lambda: tickets.renew(self._orders.tickets), {}, 2)
        self._activity = Round[dict[str, Activity]](
            lambda: activity.look(self._running, cards.finding, self._orders.activity_seconds),
            {},
            2,
        )
        self._cardless = Round[set[str]](self._find_cardless, set(), 15)
        self.rounds = (self._mounts, self._notices, self._lapsing, self._activity, self._cardless)

    def follow(self, orders: Orders) -> None:
        self._orders = orders
        if orders.words:
            self._notices.hurry()

    def findings(self) -> list[Inside]:
        meters, mounts, notices = self._meters.of, self._mounts.finding, self._notices.finding
        return [
            Inside(
                start_id=order.id,
                usage=meters[order.id].usage if order.id in meters else None,
                activity=self._activity.finding.get(order.id),
                notices=notices.get(order.id, ()),
                home=mounts[order.id].home if order.id in mounts else None,
                datasets=mounts[order.id].datasets if order.id in mounts else (),
            )
            for order in self._running
        ]

    def look_after(self, running: Sequence[StartOrder]) -> None:
        if running != self._running:
            self._running = running
            self._mounts.hurry()
            self._notices.hurry()

    def homes(self) -> set[str]:
        at_lab = {key for key, mounts in self._mounts.finding.items() if mounts.home == "lab"}
        return {one.owner.home for one in self._running if one.id in at_lab and one.owner.home}

    def _keep_mounts(self) -> dict[str, Mounts]:
        work = {
            one.id: in_thread(partial(self._provisioner.keep_mounts, one)) for one in self._running
        }
        found = {}
        for start_id, result in work.items():
            with suppress(ProvisionError):  # It has just ended.
                found[start_id] = result.result()
        return found

    def _of_mounts(self, order: StartOrder) -> Iterator[Notice]:
        mounts, held = self._mounts.finding.get(order.id), {one.uid for one in self._orders.tickets}
        if mounts and mounts.is_kerberized and order.owner.uid not in held:
            yield NO_TICKET
        if mounts and mounts.problem_of_home:
            yield Notice(topic="mounts", text=f"Your home is not there: {mounts.problem_of_home}.")

    def _find_cardless(self) -> set[str]:
        with_cards = (order for order in self._running if order.cards)
        return {order.id for order in with_cards if not self._provisioner.has_its_cards(order)}

    def _measure(self) -> dict[str, tuple[Notice, ...]]:
        """Return each start's notices. New ones also go to its terminals."""
        running = self._running
        self._meters.read(running)
        meters = self._meters.of
        self.outside = self._outside_use.look([meter.taken for meter in meters.values()])
        of_storage, notices = self._storage.look(running, meters), {}
        for order in running:
            found = (
                *(meters[order.id].notices.values() if order.id in meters else ()),
                of_storage.get(order.id),
                self._lapsing.finding.get(order.owner.uid),
                *self._of_mounts(order),
                _CARDS_LOST if order.id in self._cardless.finding else None,
            )
            notices[order.id] = tuple(notice for notice in found if notice)
        self._terminals.tell(running, notices, self._orders.words)
        return notices
