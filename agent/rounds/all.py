"""All the rounds, and the part of a report that they make together."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from agent.inventory import own_addresses
from agent.moving.sending import Sender
from agent.rounds.activity import ActivityWatch
from agent.rounds.cards import CardWatch
from agent.rounds.checks import Checks
from agent.rounds.fetching import Fetching
from agent.rounds.images import SavedImages
from agent.rounds.outside import OutsideUse
from agent.rounds.round import Round
from agent.rounds.storage import StorageWatch
from agent.rounds.terminals import Terminals
from agent.rounds.tickets import NO_TICKET, Tickets
from agent.rounds.usage import Meters
from backend.protocol.cards import Cards
from backend.protocol.clusters import Underlay
from backend.protocol.images import Saved
from backend.protocol.messages import Inventory, Orders, StartOrder, Surroundings
from backend.protocol.mounts import Check
from backend.protocol.moves import Dock
from backend.protocol.usage import Activity, Inside, Notice, Outside
from backend.protocol.vms import Vms
from backend.provisioners import lxcfs
from backend.provisioners.interface import Care, Mounts, ProvisionError
from backend.provisioners.libvirt.provisioner import LibvirtProvisioner
from backend.provisioners.waiting import in_thread
from backend.provisioners.walls.keeper import Walls
from backend.settings import MachineSettings

_CARDS_LOST = Notice(
    topic="cards",
    text="New programs can no longer open this environment's GPUs, as after a reload of the "
    "machine's services. Those that run keep them. Stop and start it to get them back.",
)


class Rounds:
    def __init__(
        self,
        provisioner: Care,
        walls: Walls,
        tickets: Tickets,
        cards: CardWatch,
        vms: LibvirtProvisioner,
        sender: Sender,
        folder: Path,
        settings: MachineSettings,
        inventory: Inventory,
        underlay: Callable[[], Underlay | None],
    ) -> None:
        self.changed: Callable[[], None] = lambda: None
        self._provisioner, self._walls, self._tickets = provisioner, walls, tickets
        self._vms, self._sender, self._underlay = vms, sender, underlay
        self._orders = Orders(lab_id="0" * 32)
        self._running: Sequence[StartOrder] = ()
        self._meters, self._terminals = Meters(provisioner), Terminals(provisioner)
        activity, fetching = ActivityWatch(provisioner), Fetching(provisioner)
        self._outside_use, self._outside = OutsideUse(settings, inventory), Outside()
        self._storage = StorageWatch(
            provisioner, lambda: shutil.disk_usage(folder).free, settings.least_free_disk
        )
        checks = Checks(settings.mount_timeout.total_seconds(), lambda: self._checks.hurry())
        images = SavedImages(provisioner, lambda: self._images.hurry())

        def changed() -> None:
            self.changed()

        self.walls = Round(provisioner.keep_walls, None, 2, changed)
        self.cards = Round(lambda: vms.cards.learn(cards.look()), Cards(), 5, changed)
        self._checks = Round[tuple[Check, ...]](
            lambda: checks.advance(self._orders, self._homes()), (), 1, changed
        )
        self._mounts = Round[dict[str, Mounts]](self._keep_mounts, {}, 2, changed)
        self._notices = Round[dict[str, tuple[Notice, ...]]](self._measure, {}, 2, changed)
        self._lapsing = Round[dict[int, Notice]](lambda: tickets.renew(self._orders.tickets), {}, 2)
        self._activity = Round[dict[str, Activity]](
            lambda: activity.look(self._running, self.cards.finding, self._orders.activity_seconds),
            {},
            2,
        )
        self._fetching = Round(lambda: fetching.advance(self._orders.to_fetch), None, 5)
        self._dock = Round[Dock | None](sender.keep_dock, None, 10, changed)
        self._cardless = Round[set[str]](self._find_cardless, set(), 15)
        self._images = Round[tuple[tuple[Saved, ...], tuple[str, ...]]](
            lambda: images.advance(self._orders), ((), ()), 5, changed
        )
        clearing = min(600, settings.keep_images.total_seconds() / 5)
        self._others = (
            self._activity,
            self._fetching,
            self._dock,
            Round(provisioner.clear_images, None, clearing),
            Round(walls.look_up_names, None, 10),
            Round(lxcfs.ensure, None, 5),
            Round[Vms | None](vms.offer.look_again, None, 5, changed),
        )

    def loops(self) -> list[Callable[[], None]]:
        """To be run once there are orders."""
        finding = (self.walls, self.cards, self._checks, self._mounts, self._notices)
        return [
            one.run
            for one in (*finding, self._lapsing, self._cardless, self._images, *self._others)
        ]

    def follow(self, orders: Orders) -> None:
        """Before the reconciler sees them: a start needs its walls and its owner's ticket."""
        self._orders, self._walls.order = orders, orders.walls
        self._tickets.hold(orders.tickets)
        self._sender.shipments = orders.shipments
        for one in (self.walls, self._checks, self._images, self._fetching, self._dock):
            one.hurry()
        if orders.words:
            self._notices.hurry()

    def look_after(self, running: Sequence[StartOrder]) -> None:
        if running != self._running:
            self._running = running
            self._mounts.hurry()
            self._notices.hurry()

    def findings(self) -> dict[str, Any]:
        surroundings = Surroundings(
            addresses=own_addresses(),
            underlay=self._underlay(),
            checks=self._checks.finding,
            cards=self._vms.cards.complete(self.cards.finding),
            outside=self._outside,
            dock=self._dock.finding,
            vms=self._vms.offer.vms,
            lacks=(*([] if lxcfs.running() else [lxcfs.LACKING]), *self._vms.cards.lacks()),
        )
        meters, mounts, notices = self._meters.of, self._mounts.finding, self._notices.finding
        insides = [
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
        saved, removed = self._images.finding
        return {
            "surroundings": surroundings,
            "insides": insides,
            "saved": saved,
            "removed_images": removed,
        }

    def _homes(self) -> set[str]:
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
        self._outside = self._outside_use.look([meter.taken for meter in meters.values()])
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
