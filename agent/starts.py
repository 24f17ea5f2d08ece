"""Drives one start through its states, from starting to ended."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from backend.protocol.messages import DesiredStart, Observed, StartReport, Wanted
from backend.provisioners.disk_gate import DiskGate
from backend.provisioners.interface import (
    Cancelled,
    Instance,
    Progress,
    Provisioner,
    ProvisionError,
)
from backend.provisioners.threads import in_thread

log = logging.getLogger(__name__)

SECONDS_BEFORE_RETRY = 2.0

Clone = Callable[[DesiredStart, Progress, threading.Event], None]
"""Makes a start's new disk from its snapshot, if it has one."""


class Start:
    """Only the reconciler's thread calls this. Slow work runs in one other thread at a time.

    This state may be lost: the desired state and the instance's labels are enough to continue.
    """

    def __init__(
        self,
        provisioner: Provisioner,
        wake: Callable[[], None],
        on_progress: Callable[[], None],
        flush_log: Callable[[DesiredStart], None],
        gate: DiskGate,
        clone: Clone,
    ) -> None:
        self._flush_log, self._gate, self._clone = flush_log, gate, clone
        self.provisioner = provisioner
        self._wake, self._on_progress = wake, on_progress
        self._work: Future[str | None] | None = None
        self._cancel = threading.Event()
        self._observed = Observed.STARTING
        self._step = ""
        self._detail = ""
        self._failure = ""
        self._retry_at = 0.0
        self.claim: tuple[int, Sequence[int]] | None = None
        """The amount of CPU and the cores that it was given."""

    @property
    def is_busy(self) -> bool:
        return self._work is not None

    @property
    def has_ended(self) -> bool:
        return self._observed.has_ended

    def collect(self) -> None:
        """Collect finished work. Call this before listing instances, which the work may change."""
        if self._work is None or not self._work.done():
            return
        work, self._work = self._work, None
        error = work.exception()
        if self._observed is Observed.STARTING:
            if error is None:
                self._observed = Observed.RUNNING
            elif not isinstance(error, Cancelled):
                self._failure = error_message(error)
        elif error:
            # The stop or resize is not confirmed, so the start's resources stay leased.
            self._detail = error_message(error)
            self._retry_at = time.monotonic() + SECONDS_BEFORE_RETRY
        elif self._observed is Observed.RUNNING:
            self._detail = ""
        elif self._failure:
            self._observed, self._detail = Observed.FAILED, self._failure
        else:
            self._observed, self._detail = Observed.STOPPED, work.result() or ""

    def advance(
        self,
        order: DesiredStart,
        instance: Instance | None,
        pick_cores: Callable[[int], Sequence[int]] | None,
    ) -> None:
        """Take the next step, if there is one. Without `pick_cores`, nothing can start yet."""
        if order.wanted is Wanted.STOPPED:
            self._cancel.set()
        if self.is_busy or self.has_ended:
            return
        if self._observed is Observed.STARTING and order.has_run:
            self._observed = Observed.RUNNING
        is_rebooting = instance and instance.is_rebooting
        has_died = self._observed is Observed.RUNNING and not (instance and instance.alive)
        if (
            self._cancel.is_set()
            or self._failure
            or has_died
            or self._observed is Observed.STOPPING
        ):
            if self._observed is Observed.RUNNING:
                self._detail, self._retry_at = "", 0  # Forget a failed resize.
            self._observed = Observed.STOPPING
            if time.monotonic() >= self._retry_at:
                self._begin(lambda: self._stop(order))
        elif pick_cores and (self._observed is Observed.STARTING or is_rebooting):
            self._observed, amount = Observed.STARTING, order.spec.cpu_millis
            cores = instance.cores if instance and instance.alive else pick_cores(amount)
            self.claim = amount, cores
            self._begin(lambda: self._start(order, cores))
        elif pick_cores and instance:
            self._resize_if_needed(order, instance, pick_cores)

    def wait_for_disk(self, step: str, failure: str) -> None:
        if self._observed is Observed.STARTING:
            self._step, self._failure = step, self._failure or failure

    def report(self, start_id: str, instance: Instance | None) -> StartReport:
        is_running = self._observed is Observed.RUNNING
        is_settled = is_running and not self.is_busy
        endpoint = instance.endpoint if instance and is_running else None
        detail = self._step if self._observed is Observed.STARTING else self._detail
        return StartReport(
            id=start_id,
            observed=self._observed,
            detail=detail,
            endpoint=endpoint,
            size=(instance.cpu_millis, instance.memory_bytes) if instance and is_settled else None,
            boot_log=self.provisioner.boot_log(start_id),
        )

    def _start(self, order: DesiredStart, cores: Sequence[int]) -> None:
        with self._gate.changing(order.disk_id):
            self._clone(order, self._progress, self._cancel)
            self.provisioner.start(order, cores, self._progress, self._cancel)

    def _stop(self, order: DesiredStart) -> str:
        with self._gate.changing(order.disk_id):
            reason = self.provisioner.stop(order)
            self._flush_log(order)
        return reason

    def _resize_if_needed(
        self, order: DesiredStart, instance: Instance, pick_cores: Callable[[int], Sequence[int]]
    ) -> None:
        amount = order.spec.cpu_millis
        if (instance.cpu_millis, instance.memory_bytes) == (amount, order.spec.memory_bytes):
            self._detail, self.claim = "", (amount, instance.cores)
        elif time.monotonic() >= self._retry_at:
            cores = instance.cores if instance.cpu_millis == amount else pick_cores(amount)
            self.claim = amount, cores
            self._begin(lambda: self.provisioner.resize(order, cores))

    def _begin(self, work: Callable[[], str | None]) -> None:
        self._work = in_thread(work, self._wake)

    def _progress(self, step: str) -> None:
        # A cancelled download keeps reporting progress, so this must not overwrite `_detail`.
        self._step = step
        self._on_progress()


def error_message(error: BaseException) -> str:
    if isinstance(error, ProvisionError):
        log.warning("%s", error)
        return str(error)
    log.error("Internal error in the agent", exc_info=error)
    return f"The machine's agent had an internal error ({type(error).__name__}). See its log."
