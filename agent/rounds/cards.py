"""The machine's GPUs, and who from outside Labyard computes on them."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

from backend.protocol.cards import Card, Cards, Outsider
from backend.protocol.quantities import GIB
from backend.provisioners.interface import Care, ProvisionError

_SECONDS_TO_ANSWER = 30
_SECONDS_WITHOUT_A_DRIVER = 300
# A desktop computes a little too. Of other programs that also draw, only small ones are let pass.
_DESKTOP = ("Xorg", "Xwayland", "gnome-shell", "gnome-remote-desktop", "kwin", "mutter", "sway")
_SMALL = GIB


class CardWatch:
    def __init__(self, provisioner: Care, minors: dict[str, int]) -> None:
        self._provisioner = provisioner
        self._minors = minors
        self._asking: subprocess.Popen[bytes] | None = None
        self._rest_until = 0.0

    def look(self) -> Cards:
        if time.monotonic() < self._rest_until:
            return Cards()
        said = self._ask()
        if said.get("has_driver") is False:
            self._rest_until = time.monotonic() + _SECONDS_WITHOUT_A_DRIVER
        pids = [one["pid"] for card in said["found"] for one in card.get("processes", ())]
        ours = set(pids)  # While Docker is away, nobody is accused.
        with suppress(ProvisionError):
            ours = self._provisioner.own_processes(pids) if pids else set()
        cards = tuple(Card(**card, outsiders=_outsiders(card, ours)) for card in said["found"])
        self._minors.update({card.uuid: card.minor for card in cards if card.minor is not None})
        return Cards(found=cards, problem=said.get("problem", ""))

    def _ask(self) -> dict[str, Any]:
        # One that hangs in the driver cannot be killed, so no second one is sent after it.
        command = [sys.executable, "-PB", "-m", "agent.nvml"]
        self._asking = self._asking or subprocess.Popen(command, stdout=subprocess.PIPE)
        try:
            output = self._asking.communicate(timeout=_SECONDS_TO_ANSWER)[0]
        except subprocess.TimeoutExpired:
            self._asking.kill()
            return {"found": [], "problem": "its driver does not answer"}
        status, self._asking = self._asking.returncode, None
        return {"found": [], "problem": "its driver failed"} if status else dict(json.loads(output))


def _outsiders(card: dict[str, Any], ours: set[int]) -> tuple[Outsider, ...]:
    found = []
    for one in card.get("processes", ()):
        if one["pid"] in ours or (one["draws"] and one["memory_bytes"] < _SMALL):
            continue
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(one["pid"])
            if not process.name().startswith(_DESKTOP):
                found.append(Outsider(**one, account=process.username(), program=process.name()))
    return tuple(found)
