"""A machine's self-test, as admins ask for it and see it. The agent runs it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from backend.protocol.messages import HostStatus
from backend.protocol.self_test import CheckResult
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Conflict, Lab, audit, topics
from backend.services.fleet import machine_states
from backend.services.fleet.machine_records import named
from backend.store.tables import Machine


class CheckView(BaseModel):
    gpu: str
    """The GPU's UUID. It is empty for the container without a GPU."""
    subject: str
    state: Literal["passed", "failed", "waiting"]
    """A GPU's check waits while the GPU is in use."""
    verdict: str
    at: datetime | None


class SelfTestView(BaseModel):
    state: Literal["running", "passed", "failed"]
    checks: list[CheckView]


def request(lab: Lab, actor: Actor, name: str) -> SelfTestView:
    actor.must_be_admin("test machines")
    with write_transaction(lab, actor) as session:
        machine = named(session, name)
        if obstacle := _obstacle(lab, machine):
            raise Conflict(
                f'Machine "{machine.name}" cannot run a self-test. {obstacle}', "cannot_self_test"
            )
        machine.self_test_requests += 1
        topics.announce(session, topics.machine(machine.id))
        audit.record(lab, session, actor, "machine.self-test", machine.name)
        result = self_test_of(machine)
    assert result
    return result


def self_test_of(machine: Machine) -> SelfTestView | None:
    status = machine.surroundings or HostStatus()
    if not (report := status.self_test):
        return None
    models = {gpu.uuid: gpu.model for gpu in status.cards.found}
    checks = [_check_view(check, models) for check in report.checks if check.gpu in ("", *models)]
    has_begun = any(check.at for check in checks)
    if report.is_running or report.request != machine.self_test_requests or not has_begun:
        return SelfTestView(state="running", checks=checks)
    has_failed = any(check.state == "failed" for check in checks)
    return SelfTestView(state="failed" if has_failed else "passed", checks=checks)


def _check_view(check: CheckResult, models: dict[str, str]) -> CheckView:
    return CheckView(
        gpu=check.gpu,
        subject=f"{models[check.gpu]} ({check.gpu})" if check.gpu else "A container without a GPU",
        state="failed" if check.problem else "waiting" if check.is_due else "passed",
        verdict=check.verdict,
        at=check.at,
    )


def _obstacle(lab: Lab, machine: Machine) -> str:
    if (state := machine_states.state_of(lab, machine)) == "offline":
        return "It is offline. On it, run: sudo labyard-agent doctor"
    if machine.is_on_hold:
        return "It is on hold after a restore. First run: labyard admin restored"
    if state == "broken":
        return machine.detail
    if not (machine.surroundings and machine.surroundings.self_test):
        return "Upgrade its agent first."
    return ""
