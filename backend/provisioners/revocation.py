"""Ends revoked access in a running environment: to a dataset, or for a guest.

As little as possible is ended. The whole environment is stopped only if nothing else is certain.
"""

import json
import logging
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from backend.protocol.messages import DesiredStart, GuestLogin
from backend.protocol.names import one_line
from backend.provisioners.atomic import read_state, write_atomic
from backend.provisioners.host import Host
from backend.provisioners.interface import ProvisionError
from backend.provisioners.mounts import Datasets, LostRight, SearchResult
from backend.provisioners.threads import in_thread

log = logging.getLogger(__name__)

# Together these stay within the minute in which access must end.
_MAX_SECONDS_TO_SAVE = 15
_SECONDS_TO_RELEASE = 8
_MAX_SECONDS_TO_STOP = 20
_SECONDS_OF_SUSPICION = 4
# Programs pass descriptors to each other all the time. Only one that stays in flight is a danger.
_SECONDS_IN_FLIGHT = 2.5
_MIN_SECONDS_TO_SAVE = 2
_SECONDS_BETWEEN_SEARCHES = 0.3
_MAX_NAMES = 8


class Programs(Protocol):
    """The programs of one running start. Any method may raise ProvisionError or OSError."""

    @property
    def stop(self) -> Callable[[str, int], None]:
        """Stops the whole environment, given the reason and the seconds of grace."""

    def is_paused(self) -> bool: ...

    def frozen(self) -> AbstractContextManager[None]:
        """While this lasts, nothing inside can open a dataset's file unnoticed."""

    def prepare(self, loss: LostRight) -> None:
        """This is called once, before the first search for holders."""

    def end_holders(
        self, losses: Sequence[LostRight], pids: Collection[int], seconds: float
    ) -> list[str]:
        """Ask the holders to end, and wait for that long. Return the names of the programs."""

    def kill(self, pids: Collection[int]) -> None: ...

    def are_essential(self, pids: Collection[int]) -> bool:
        """Return whether the environment would end together with these processes."""

    def end_guests(self, logins: Sequence[GuestLogin], seconds: float) -> list[str] | None:
        """Return the names of the programs, or None if the environment did not confirm it."""


class Access:
    """One start's datasets and guests. A background revocation resumes after an agent restart."""

    def __init__(self, folder: Path, host: Host, is_container: bool) -> None:
        self.datasets = Datasets(folder, host.mount_seconds, is_container)
        self._file, self._alarms = folder / "guests.json", host.alarms
        self._grace = min(host.stop_grace_seconds, _MAX_SECONDS_TO_SAVE)
        self._stop_grace = min(host.stop_grace_seconds, _MAX_SECONDS_TO_STOP)
        self._work: dict[str, Future[None]] = {}
        self._announced: dict[str, Sequence[LostRight]] = {}
        """This is keyed by the topic of the alarm."""
        saved = read_state(self._file)
        self._logins = {row["id"]: GuestLogin(**row) for row in saved.get("logins", ())}
        self._ended: set[str] = set(saved.get("ended", ()))

    def follow(self, order: DesiredStart, pid: int | None, programs: Programs) -> None:
        """`pid` is the process into whose namespace the datasets are mounted, if it runs.

        Paused programs can reach nothing, and are dealt with once they resume.
        """
        self._clear_outdated_alarms(order)
        datasets = self.datasets
        # Check for idleness first, or work that finishes in between would be done a second time.
        losses = datasets.losses(order) if pid and self._is_idle("datasets") else []
        logins = self._ended_logins(order) if self._is_idle("guests") else []
        if not (losses or logins) or programs.is_paused():
            return
        if pid and losses:
            revocation = _DatasetRevocation(order, datasets, pid, programs, losses, self._grace)
            self._work["datasets"] = in_thread(partial(self._revoke, revocation))
        if logins:
            self._work["guests"] = in_thread(partial(self._end_guests, order, programs, logins))

    def has_guests_to_end(self, order: DesiredStart) -> bool:
        """Return whether former guests still have programs, which could read a new credential."""
        return bool(self._ended_logins(order))

    def _clear_outdated_alarms(self, order: DesiredStart) -> None:
        """Clear the alarms about access that has been granted again."""
        rights = {dataset.name: dataset.writable for dataset in order.datasets}
        for topic, losses in self._announced.copy().items():
            if all(
                loss.name in rights and (rights[loss.name] or not loss.keeps_read)
                for loss in losses
            ):
                self._alarms.clear(order.id, topic)
                del self._announced[topic]
        for guest in {login.guest for login in order.guest_logins if not login.has_ended}:
            self._alarms.clear(order.id, f"unshared {guest}")

    def _is_idle(self, job: str) -> bool:
        work = self._work.get(job)
        if work and work.done() and (error := work.exception()):
            is_expected = isinstance(error, ProvisionError | OSError)
            level = logging.WARNING if is_expected else logging.ERROR
            trace = None if is_expected else error
            log.log(level, "Access could not be ended yet: %s", error, exc_info=trace)
        return not work or work.done()

    def _revoke(self, revocation: "_DatasetRevocation") -> None:
        order, losses = revocation.order, revocation.losses
        names = ", ".join(loss.name for loss in losses)
        cause = " ".join(loss.message for loss in losses)
        topic = f"revoked {names}"
        self._alarms.clear(order.id, topic)
        with revocation.datasets.revoking(revocation.pid, losses):
            if obstacle := revocation.run():
                reason = (
                    f"{cause} The environment was stopped, because the access could not be ended "
                    "in another way. Your files are kept, and you can start it again."
                )
                subject = f"was stopped to end its access to {names}"
                self._alarms.add(
                    order, topic, subject, reason, f"The machine found that {obstacle}."
                )
                revocation.programs.stop(reason, self._stop_grace)
                return
        effects = []
        if ended := revocation.ended:
            effects.append(
                f"These programs could still reach it, and were ended: {_listed(ended)}."
            )
        if copies := revocation.copies:
            effects.append(f"These mounts of it were removed: {_listed(copies)}.")
        if effects:
            text = " ".join([cause, *effects, "Your other programs are still running."])
            self._alarms.add(order, topic, f"has lost access to {names}", text, "")
            self._announced[topic] = losses

    def _ended_logins(self, order: DesiredStart) -> list[GuestLogin]:
        """Return ended logins, including those the portal no longer lists, as after a restore."""
        if new := {login.id: login for login in order.guest_logins if login.id not in self._logins}:
            self._logins |= new
            self._save()
        current = {login.id for login in order.guest_logins if not login.has_ended}
        return [
            login
            for login in self._logins.values()
            if login.id not in current and login.id not in self._ended
        ]

    def _end_guests(
        self, order: DesiredStart, programs: Programs, logins: list[GuestLogin]
    ) -> None:
        people = sorted({login.guest for login in logins})
        guests, named = ", ".join(people), ", ".join(f'"{name}"' for name in people)
        names = programs.end_guests(logins, self._grace)
        is_unmarked = any(
            login.session is None and not login.is_on_other_member for login in logins
        )
        text = f"The share with {named} has ended."
        if names:
            text += f" These programs that they had started were ended: {_listed(names)}."
        topic, subject = f"unshared {guests}", f"is no longer shared with {named}"
        if names is None or is_unmarked:
            text += (
                " Labyard could not make sure that all their programs have ended. Stop and start "
                "the environment to be sure."
            )
            self._alarms.add(order, f"{topic} in part", subject, text, "")
        else:
            self._alarms.clear(order.id, f"{topic} in part")
            if names:
                self._alarms.clear(order.id, topic)
                self._alarms.add(order, topic, subject, text, "")
        if names is not None:
            self._ended = self._ended | {login.id for login in logins}
            self._save()

    def _save(self) -> None:
        logins = [login.model_dump() for login in self._logins.copy().values()]
        with suppress(OSError):  # A full drive must not keep anyone's access open.
            saved = json.dumps({"logins": logins, "ended": sorted(self._ended)})
            write_atomic(self._file, saved, lasting=False)


@dataclass
class _DatasetRevocation:
    order: DesiredStart
    datasets: Datasets
    pid: int
    programs: Programs
    losses: Sequence[LostRight]
    grace: float

    def __post_init__(self) -> None:
        self.ended: set[str] = set()
        self.copies: set[str] = set()
        self._asked: set[int] = set()
        self._suspected: dict[int, float] = {}
        """The time since which each process has been a suspect in every search."""
        self._save_until = 0.0
        self._is_forced = False

    def run(self) -> str:
        """Return why the environment must be stopped, or "" once nothing can reach the datasets."""
        settled_at = time.monotonic() + _SECONDS_OF_SUSPICION
        deadline = settled_at + self.grace + _SECONDS_TO_RELEASE
        for loss in self.losses:
            self.programs.prepare(loss)
        remaining, obstacle, is_last = list(self.losses), "", False
        while not is_last:
            is_last = time.monotonic() > deadline
            try:
                with self.programs.frozen():
                    results = self._search(remaining)
                    if not (remaining := list(results)):
                        return ""
                    pids = self._to_end(results.values())
                    if self.programs.are_essential(pids):
                        return "a copy of the dataset's mount could not be removed"
                    # Holders that keep forking get no more time in the end.
                    is_late = time.monotonic() > deadline - _SECONDS_TO_RELEASE / 2
                    self.programs.kill(pids if is_late else pids & self._asked)
                obstacle = "something that it could not end still held the dataset"
                # All are asked together, so that each has the whole time to save its work.
                is_undecided = self._suspected.keys() - pids and time.monotonic() < settled_at
                if pids and not is_undecided and not is_last:
                    self._ask_to_end(remaining, pids)
            except ProvisionError as error:
                obstacle = f"its search for the holders of the dataset failed: {error}"
            time.sleep(_SECONDS_BETWEEN_SEARCHES)
        return obstacle

    def _to_end(self, results: Collection[SearchResult]) -> set[int]:
        now, earlier = time.monotonic(), self._suspected
        self._suspected = {
            pid: earlier.get(pid, now) for found in results for pid in found.suspects
        }
        lasting = {
            pid for pid, since in self._suspected.items() if now - since > _SECONDS_IN_FLIGHT
        }
        return lasting.union(*(found.holders for found in results))

    def _search(self, losses: Sequence[LostRight]) -> dict[LostRight, SearchResult]:
        """Try to release each dataset, and return those that are still held."""
        results = {
            loss: self.datasets.release(self.pid, self.order, loss, self._is_forced)
            for loss in losses
        }
        for found in results.values():
            self.copies.update(found.copies)
        return {loss: found for loss, found in results.items() if not found.is_clear}

    def _ask_to_end(self, losses: Sequence[LostRight], pids: set[int]) -> None:
        now = time.monotonic()
        self._save_until = self._save_until or now + self.grace
        seconds = max(self._save_until - now, _MIN_SECONDS_TO_SAVE)
        # A script may start new holders as fast as they end, so the mount cannot wait for none.
        self._is_forced = now > self._save_until and not pids <= self._asked
        self._asked |= pids
        if self.order.command:  # A run that saves its work and exits with 0 has not succeeded.
            self.datasets.mark_as_missed(losses[0].name)
        self.ended.update(self.programs.end_holders(losses, pids, seconds))


def _listed(names: Collection[str]) -> str:
    """List names for a message. They come from inside, so they are not trusted."""
    shown = [one_line(name)[:100] for name in sorted(names)[:_MAX_NAMES]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")
