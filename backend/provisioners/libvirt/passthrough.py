"""Cards that VMs may have. While one has a card, the machine's own driver does not see it."""

import json
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from backend.protocol.cards import Card, Cards
from backend.provisioners.folders import write_whole
from backend.provisioners.interface import ProvisionError

PCI, DEVICES = Path("/sys/bus/pci/devices"), Path("/dev")
MODESET = Path("/sys/module/nvidia_drm/parameters/modeset")
NOT_BACK = "the machine has not got it back from a VM"

_PAUSES = [0.5] * 10
_A_BRIDGE = "0x0604"
_OF_THE_MOMENT = {"problem", "use_percent", "used_memory_bytes", "outsiders"}


class Passthrough:
    def __init__(self, allowed: Collection[str], file: Path, lent: Callable[[], set[str]]) -> None:
        """`allowed` has UUIDs, or "all". `lent` gives the cards that VMs have."""
        self._allowed = {name.lower() for name in allowed}
        self._file, self._lent = file, lent
        stored = json.loads(file.read_text()) if file.exists() else []
        self._known = {one["uuid"]: Card(**one) for one in stored}
        self._seen_at: dict[str, float] = {}

    def learn(self, cards: Cards) -> Cards:
        """Takes in what the driver shows. The next agent knows those cards too."""
        well = [card for card in cards.found if not card.problem and self._is_allowed(card)]
        self._seen_at |= dict.fromkeys((card.uuid for card in well), time.monotonic())
        # After a change of hardware, another card may sit where a known one did.
        places = {card.pci_address for card in cards.found if not card.problem}
        known = {key: one for key, one in self._known.items() if one.pci_address not in places}
        known |= {card.uuid: Card(**card.model_dump(exclude=_OF_THE_MOMENT)) for card in well}
        if known != self._known:
            write_whole(self._file, json.dumps([card.model_dump() for card in known.values()]))
            self._known = known
        return cards

    def complete(self, cards: Cards) -> Cards:
        """As they are just now, so that the report of a VM's end never offers its card early."""
        found, lent = {card.uuid: card for card in cards.found}, self._lent()
        for uuid, card in self._known.items():
            driver = _driver_of(card)
            if uuid in lent:
                found[uuid] = card
            elif driver == "vfio-pci" or (driver == "" and uuid in found):
                found[uuid] = card.model_copy(update={"problem": NOT_BACK})
            if uuid in found and self._is_allowed(card) and not _why_not(card):
                found[uuid] = found[uuid].model_copy(update={"for_vms": True})
        return Cards(found=tuple(found.values()), problem=cards.problem)

    def lacks(self) -> list[str]:
        reasons = ((one, _why_not(one)) for one in self._known.values() if self._is_allowed(one))
        return [f"{c.model} ({c.uuid}) cannot go to a VM: {why}." for c, why in reasons if why]

    def devices(self, uuids: Sequence[str]) -> list[str]:
        """All of each card's IOMMU groups, by PCI address, once nothing on the machine holds it."""
        found = []
        for uuid in uuids:
            card = self._known.get(uuid)
            if not card or not self._is_allowed(card):
                raise ProvisionError(f"The machine's settings do not give the card {uuid} to VMs.")
            if problem := _why_not(card) or _why_held(card):
                raise ProvisionError(f"The {card.model} cannot go to a VM: {problem}.")
            found += _functions(card)
        return found

    def wait_until_back(self, uuids: Sequence[str], seconds: float) -> None:
        """Spares the next holder a card that is marked as unwell for a moment."""
        began = time.monotonic()
        while time.monotonic() < began + seconds and any(
            self._seen_at.get(uuid, 0) <= began for uuid in uuids
        ):
            time.sleep(0.1)

    def _is_allowed(self, card: Card) -> bool:
        return not card.parent and bool(self._allowed & {"all", card.uuid.lower()})


def _functions(card: Card) -> list[str]:
    """Beside the GPU itself, a card may have sound and USB."""
    slot = (card.pci_address or "none").rpartition(".")[0]
    return sorted(path.name for path in PCI.glob(f"{slot}.*"))


def _why_not(card: Card) -> str:
    if card.is_split:
        return "it is split by MIG"
    # The kernel would wait for good to take it from the driver.
    with suppress(OSError):
        if (PCI / str(card.pci_address) / "drm").exists() and MODESET.read_text().strip() == "Y":
            return "nvidia_drm holds it for a display. Boot with nvidia_drm.modeset=0"
    own = _functions(card)
    groups = [PCI / function / "iommu_group/devices" for function in own]
    if not groups or not all(group.exists() for group in groups):
        return "the machine's IOMMU is off"
    others = {
        device.name
        for group in groups
        for device in group.iterdir()
        if device.name not in own and not (device / "class").read_text().startswith(_A_BRIDGE)
    }
    return f"its IOMMU group also holds {', '.join(sorted(others))}" if others else ""


def _driver_of(card: Card) -> str | None:
    """None for a card that is not there."""
    device = PCI / (card.pci_address or "none")
    if not device.exists():
        return None
    return (device / "driver").resolve().name if (device / "driver").exists() else ""


def _why_held(card: Card) -> str:
    """The kernel would wait for good to take it from its driver. The agent's own look is brief."""
    for pause in _PAUSES:
        if not (holders := _holders(f"{DEVICES}/nvidia{card.minor}")):
            return ""
        time.sleep(pause)
    return f"{' and '.join(sorted(holders))} on the machine has it open"


def _holders(device: str) -> set[str]:
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if str(descriptor.readlink()) == device:
                        found.add((process / "comm").read_text(errors="replace").strip())
    return found
