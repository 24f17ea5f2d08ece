"""Asks the questions that choose, create or start the environment that a person will enter."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from backend.gateway.terminal import Cancelled, Terminal
from backend.gateway.user_connection import UserConnection
from backend.protocol.names import folded
from backend.protocol.quantities import quoted, show_resources, show_size
from backend.services.admin.machines import view as machines
from backend.services.catalog import presets
from backend.services.catalog.specs import SizeFields, SpecView
from backend.services.core import Conflict, Invalid, NotFound, topics
from backend.services.scheduler.admission import NewEnvironment, NewStart
from backend.services.workloads import availability
from backend.services.workloads.environments.enter import choices
from backend.services.workloads.environments.lifecycle import create, start
from backend.services.workloads.environments.view import EnvironmentView, show

Fields = dict[str, str]

_MAX_MACHINES_SHOWN = 12
_COMING_UP = ("waiting", "starting")
_SECONDS_BETWEEN_UPDATES = 1

_OTHER_SIZE = {"other": "another size"}
_QUEUE = {"queue": "wait in the queue"}


async def _show_progress(
    user: UserConnection, terminal: Terminal, environment: EnvironmentView, *states: str
) -> EnvironmentView:
    """Show the environment's progress until it is in none of `states`."""
    name, owner = environment.name, environment.owner
    began, shown = time.monotonic(), ""
    with user.lab.changes.watch(topics.environments(user.person_id)) as watch:
        while (environment := await user.call(show, name, owner)).state in states:
            where = f' on "{environment.machine}"' if environment.machine else ""
            stage = environment.detail or f'Environment "{name}" is {environment.state}{where}.'
            # Print one line for each stage. Figures that change within a stage go beside the clock.
            if _without_figures(stage) != _without_figures(shown):
                terminal.say(shown := stage)
            minutes, seconds = divmod(int(time.monotonic() - began), 60)
            terminal.status(f"{minutes}:{seconds:02} {'' if stage == shown else stage}")
            if terminal.has_left or not await watch.wait(_SECONDS_BETWEEN_UPDATES):
                terminal.status("")
                may_cancel = environment.state in _COMING_UP and "stop" in environment.rights
                step = f" To cancel that: labyard stop {name}" if may_cancel else ""
                raise Cancelled(f'Environment "{name}" is still {environment.state}.{step}')
    terminal.status("")
    return environment


def _without_figures(stage: str) -> str:
    return re.sub(r"[\d.]+[BKMGT]?", "#", stage)


async def _offer_start(
    user: UserConnection, terminal: Terminal, stopped: EnvironmentView
) -> EnvironmentView:
    name = stopped.name
    how = "failed to start" if stopped.state == "failed" else "is stopped"
    terminal.say(f'Environment "{name}" {how}. {stopped.detail}')
    terminal.say(f"Its size is {stopped.size}.")
    other = _OTHER_SIZE if stopped.owner == user.person_name else {}
    choice = await terminal.choose("Start it?", {"yes": "", **other, "no": ""})
    fields: Fields = {}
    while choice != "no":
        if choice == "other":
            await _show_free(user, terminal)
            fields = await _gpus(user, terminal, stopped.gpus)
            fields |= await _cpus_and_memory(terminal, stopped)
        try:
            request = NewStart.typed({**fields, "queue": choice == "queue"})
            return await user.call(start, name, request, stopped.owner)
        except (Conflict, Invalid) as problem:
            if isinstance(problem, Conflict) and problem.code != "no_room":
                raise
            if not (options := other | (_QUEUE if problem.facts.get("can_queue") else {})):
                raise
            terminal.say(problem.detail)
            choice = await terminal.choose("What now?", {**options, "no": ""})
    raise Cancelled(f'Environment "{name}" stays stopped.')


def _read_name(answer: str) -> str:
    return NewEnvironment.typed({"name": answer}).name


async def _create(user: UserConnection, terminal: Terminal, name: str) -> EnvironmentView:
    while True:
        terminal.say()
        await _show_free(user, terminal)
        fields = await _ask_for_size(user, terminal)
        try:
            if (choice := await _confirm(user, terminal, name, fields)) == "no":
                raise Cancelled("Nothing was created.")
            if choice != "other":
                request = NewEnvironment.typed({**fields, "name": name, "queue": choice == "queue"})
                return await user.call(create, request)
        except (Conflict, Invalid) as problem:
            if problem.code == "name_taken":
                raise
            terminal.say(problem.detail)


async def _confirm(user: UserConnection, terminal: Terminal, name: str, fields: Fields) -> str:
    answer = await user.call(availability.ask, availability.Question.typed(fields))
    terminal.say()
    terminal.say(f'Environment "{name}" would have {answer.spec.size}. {answer.detail}')
    if answer.fits:
        return await terminal.choose("Create it?", {"yes": "", **_OTHER_SIZE, "no": ""})
    if answer.never or not user.lab.settings.queue.enabled:
        return "other"
    return await terminal.choose("What now?", {**_OTHER_SIZE, **_QUEUE, "no": ""})


async def prepare_environment(user: UserConnection, terminal: Terminal) -> None:
    """If the dialogue cannot help, it returns, and the next attempt to enter gives the reason."""
    found = await (_named if user.address.name else _chosen)(user, terminal)
    if isinstance(found, str):
        environment = await _create(user, terminal, found)
    else:
        environment = await _show_progress(user, terminal, found, "stopping")
        if environment.state in ("stopped", "failed") and "start" in environment.rights:
            environment = await _offer_start(user, terminal, environment)
    if environment.state in _COMING_UP:
        environment = await _show_progress(user, terminal, environment, *_COMING_UP)
        if environment.state == "running":
            terminal.say(
                f'Environment "{environment.name}" runs on "{environment.machine}". '
                f"{environment.guarantee}"
            )
    if environment.state == "running" and environment.ssh and not user.address.name:
        terminal.say(f"To connect directly next time: {environment.ssh.command}")
    user.address = replace(user.address, owner=environment.owner, name=environment.name)


async def _named(user: UserConnection, terminal: Terminal) -> EnvironmentView | str:
    """Return the environment in the address, or the name of one to create."""
    name, owner = user.address.name or "", user.address.owner
    try:
        return await user.call(show, name, owner, "enter")
    except NotFound:
        if owner and folded(owner) != user.person_name:
            raise
    name = _read_name(name)
    others = ", ".join(quoted(_label(user, view)) for view in await user.call(choices))
    terminal.say(f'You have no environment named "{name}"{others and ", only "}{others}.')
    terminal.say("Answer a few questions to create it, or press Ctrl-C to cancel.")
    return name


async def _chosen(user: UserConnection, terminal: Terminal) -> EnvironmentView | str:
    known = await user.call(choices)
    own = [view for view in known if view.owner == user.person_name]
    if len(own) == 1:
        return own[0]
    if not known:
        terminal.say("You have no environment yet. Create one now, or press Ctrl-C to cancel.")
    elif chosen := await _choose_from(user, terminal, known):
        return chosen
    return await _new_name(terminal, [view.name for view in own])


async def _choose_from(
    user: UserConnection, terminal: Terminal, known: Sequence[EnvironmentView]
) -> EnvironmentView | None:
    numbered = {str(number): view for number, view in enumerate(known, 1)}
    rows = [[key, _label(user, view), view.state, view.size] for key, view in numbered.items()]
    terminal.table("Your environments:", [*rows, ["+", "a new one", "", ""]])
    answers = {_label(user, view): view for view in known} | numbered

    def read(answer: str) -> EnvironmentView | None:
        if answer != "+" and folded(answer) not in answers:
            raise Invalid(f"{quoted(answer)} is not in the list. Give a number, a name or +.")
        return answers.get(folded(answer))

    running = [key for key, view in numbered.items() if view.state == "running"]
    return await terminal.ask("Which one", running[0] if running else "1", read)


async def _new_name(terminal: Terminal, taken: Sequence[str]) -> str:
    def read(answer: str) -> str:
        if (name := _read_name(answer)) in taken:
            raise Invalid(f'The name "{name}" is taken by one of your environments.')
        return name

    suggestions = ("work" if number == 1 else f"work-{number}" for number in count(1))
    return await terminal.ask("Name", next(name for name in suggestions if name not in taken), read)


def _label(user: UserConnection, environment: EnvironmentView) -> str:
    is_own = environment.owner == user.person_name
    return environment.name if is_own else f"{environment.owner}+{environment.name}"


async def _show_free(user: UserConnection, terminal: Terminal) -> None:
    """Borrowed resources count as free, because their borrower can be stopped."""
    free = [
        machine
        for machine in await user.call(machines.listing)
        if machine.unpromised_cpus and machine.unpromised_memory_bytes
    ]
    if not free:
        terminal.say("No machine has free resources now.")
        return
    free.sort(key=lambda machine: (-machine.unpromised_gpus, -machine.unpromised_cpus))
    terminal.table("Free now:", [_row(machine) for machine in free[:_MAX_MACHINES_SHOWN]])
    if more := len(free[_MAX_MACHINES_SHOWN:]):
        terminal.say(f"To see {more} more with fewer free resources, run: labyard free")


async def _ask_for_size(user: UserConnection, terminal: Terminal) -> Fields:
    if preset := await _preset(terminal, await user.call(presets.listing)):
        return {"preset": preset}
    fields = await _gpus(user, terminal, 0)
    # The default CPUs and memory depend on the GPUs.
    default = await user.call(availability.ask, availability.Question.typed(fields))
    return fields | await _cpus_and_memory(terminal, default.spec)


def _row(machine: machines.MachineView) -> list[str]:
    millis, gpus = round(machine.unpromised_cpus * 1000), machine.unpromised_gpus
    models = {f"{gpu.model} with {show_size(gpu.memory_bytes)}": None for gpu in machine.cards}
    free = show_resources(millis, machine.unpromised_memory_bytes, gpus * 1000)
    return [machine.name, f"{free} ({', '.join(models)})" if gpus and models else free]


async def _preset(terminal: Terminal, known: Sequence[presets.PresetView]) -> str | None:
    if not known:
        return None
    numbered = {str(number): preset for number, preset in enumerate(known, 1)}
    by_name = {preset.name: preset for preset in known}
    rows = [[key, preset.name, preset.size, preset.description] for key, preset in numbered.items()]
    terminal.table("Presets:", rows)

    def read(answer: str) -> str | None:
        if preset := numbered.get(answer) or by_name.get(folded(answer)):
            return preset.name
        if answer:
            raise Invalid(f"There is no preset {quoted(answer)}. Give a number or a name.")
        return None

    return await terminal.ask("Preset, or Enter for a size of your own", "", read)


async def _gpus(user: UserConnection, terminal: Terminal, default: int) -> Fields:
    if default or any(machine.gpus for machine in await user.call(machines.listing)):
        return await _amount(terminal, "gpus", "GPUs", str(default))
    return {}


async def _cpus_and_memory(terminal: Terminal, default: SpecView) -> Fields:
    cpus = await _amount(terminal, "cpus", "CPUs", f"{default.cpus:g}")
    return cpus | await _amount(terminal, "memory", "Memory", show_size(default.memory_bytes))


async def _amount(terminal: Terminal, field: str, question: str, default: str) -> Fields:
    def read(answer: str) -> Fields:
        # Leave the field out to keep it exact: the default may be rounded, or a GPU fraction.
        if answer == default:
            return {}
        SizeFields.typed({field: answer})
        return {field: answer}

    return await terminal.ask(question, default, read)
