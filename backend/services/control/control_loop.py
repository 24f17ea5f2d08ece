"""The control loop. Every two seconds, a tick checks whether there may be work, and does it.

Each step is one transaction, and depends only on the time and the database. So every portal can
run the loop without a leader: the second to run a step finds nothing left to do.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from backend.services.accounts import outbox
from backend.services.admin.directory import departures
from backend.services.admin.machines import retirement, returned_disks
from backend.services.catalog import default_quota
from backend.services.control import deadlines
from backend.services.core import Lab, audit, idempotency, restore_hold, topics
from backend.services.fleet.usage import accumulator
from backend.services.scheduler import (
    extension,
    loan_recall,
    pending_starts,
    preemption,
    queue,
    restarts,
    unmet_demand,
)
from backend.services.scheduler.reservations import opening, release, repair
from backend.services.workloads import moves
from backend.services.workloads.clusters import keep_alive
from backend.services.workloads.environments import share
from backend.services.workloads.lending import backfill
from backend.services.workloads.projects import builds, stages
from backend.services.workloads.runs import (
    batch_jobs,
    completion,
    dispatch,
    endings,
    manage,
    pinning,
    stdin,
    uploads,
)
from backend.services.workloads.snapshots import nightly, removal, restoring, retention
from backend.services.workloads.trash import delete, purge
from backend.store.database import Database
from backend.store.engines import OUTAGES

_SECONDS_BETWEEN_TICKS = 2
# Changes come in bursts, and people's own requests need the database too.
_SHARE_OF_THE_TIME = 0.125
# The steps run this often in any case. That does the cleanup, and makes up for a missed change.
_LONGEST_REST = timedelta(minutes=1)

_STEPS = (
    # Access is taken away first, so that no later step starts anything for someone who has left.
    share.end_logins_without_a_share,
    departures.stop_remaining_work,
    # What still runs on a machine that was taken for dead is stopped.
    returned_disks.give_back,
    # Reservations come before all other work, since they are guaranteed. They end before others
    # begin, and they are moved off broken machines before disks are copied to where they now are.
    release.release_ended,
    repair.repair_all,
    moves.advance_copies,
    opening.open_due,
    # Unused resources are freed, so that the next steps can give them out.
    release.release_unused,
    extension.end_idle_guarantees,
    keep_alive.stop_abandoned,
    # Those who already have or had a lease start before the queue, and the queue before new tasks.
    pending_starts.begin_pending,
    restarts.start_after_reboots,
    stages.advance_all,
    queue.take_turns,
    # Runs end before further tasks are dispatched, whose images are then pinned.
    stdin.abandon_overdue,
    batch_jobs.end_without_their_folders,
    endings.end_overdue,
    dispatch.dispatch_due,
    pinning.advance_all,
    # Guarantees are renewed only now, so that they cannot grow into the queue's new plans.
    extension.renew_or_warn,
    default_quota.record,
    # All guarantees are known, so it is clear which borrowers and lent environments must go.
    preemption.everywhere,
    loan_recall.everywhere,
    # Lending gets what is left.
    backfill.update_backoffs,
    backfill.fill,
    # Snapshots need no lease. They come after all starts, since a start cancels a restore.
    restoring.advance_all,
    nightly.order_due,
    nightly.warn_of_overdue,
    # Cleanup and records, on which no earlier step depends.
    backfill.purge_old_loans,
    delete.expire_disks,
    purge.purge_expired,
    purge.reclaim_space,
    retention.delete_failed,
    builds.remove_old,
    removal.release_unused_bases,
    retirement.finish_those_empty,
    completion.warn_of_offline_machines,
    manage.purge_old_runs,
    uploads.purge_old,
    outbox.purge_old,
    idempotency.delete_expired,
    unmet_demand.end_waits,
    accumulator.count_silent_machines,
)


class _Checkpoint(NamedTuple):
    """The time and the latest change when the steps began to run."""

    at: datetime
    latest_change: object


_checkpoints: WeakKeyDictionary[Database, _Checkpoint] = WeakKeyDictionary()


async def run_forever(lab: Lab) -> None:
    await asyncio.gather(
        *(
            lab.repeat(partial(_and_rest, work), _SECONDS_BETWEEN_TICKS, failure, topics.CAPACITY)
            for work, failure in ((tick, "A tick failed"), (continue_arrays, "A dispatch failed"))
        )
    )


def continue_arrays(lab: Lab) -> None:
    """Dispatch between ticks, so that short tasks do not wait while the control loop rests.

    If anything waits in the queue, only a tick may dispatch, after the queue has had its turn.
    """
    with lab.database.read() as session:
        if not dispatch.only_arrays_wait(lab, session) or restore_hold.backed_up_at(session):
            return
    with lab.database.write() as session:
        if dispatch.only_arrays_wait(lab, session):
            dispatch.dispatch_due(lab, session)


def tick(lab: Lab) -> bool:
    """Run the steps if something has changed or is due, and return whether they ran."""
    # The checkpoint is put back only on success, so that a failed tick is tried again.
    last, now = _checkpoints.pop(lab.database, None), lab.now()
    with lab.database.read() as session:
        latest_change = audit.latest_change(session)
        if (
            last
            and last.latest_change == latest_change
            and last.at <= now < last.at + _LONGEST_REST
            and not deadlines.is_anything_due(lab, session, last.at)
        ):
            _checkpoints[lab.database] = last
            return False
        if restore_hold.backed_up_at(session):
            lab.uptime.since = now
            return True
    run_steps(lab)
    _checkpoints[lab.database] = _Checkpoint(now, latest_change)
    return True


def run_steps(lab: Lab) -> None:
    """Run every step. One that fails does not keep the others from running."""
    faults = []
    for step in _STEPS:
        try:
            with lab.database.write() as session:
                step(lab, session)
        except OUTAGES:
            raise
        except Exception as fault:
            faults.append(fault)
    if faults:
        raise ExceptionGroup("Steps of the control loop failed", faults)


def _and_rest(work: Callable[[Lab], object], lab: Lab) -> None:
    began = time.monotonic()
    work(lab)
    time.sleep(
        min((time.monotonic() - began) * (1 / _SHARE_OF_THE_TIME - 1), _SECONDS_BETWEEN_TICKS)
    )
