"""What has become of a run or an array that has ended, for its view and its notice."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from backend.services.commands import leftovers
from backend.services.commands.records import Found
from backend.store.tables import Command, Ending

_TASKS_NAMED = 10


def ending_of(commands: Sequence[Command]) -> Ending:
    """An array has failed unless all its tasks have ended alike, or the rest were cancelled."""
    endings = {command.ending for command in commands} - {Ending.SUCCEEDED}
    if len(endings) > 1:
        return Ending.FAILED
    return endings.pop() if endings else Ending.SUCCEEDED


def counts_in_words(states: Iterable[str]) -> str:
    return ", ".join(f"{n} {state.replace('_', ' ')}" for state, n in Counter(states).most_common())


def of_its_end(found: Found) -> str:
    first, commands = found.commands[0], found.commands
    if not found.is_an_array:
        return first.detail
    words = f"Of its tasks: {counts_in_words(command.ending for command in commands)}."
    if not (others := [one for one in commands if one.ending is not Ending.SUCCEEDED]):
        return words
    if len({one.detail for one in commands}) == 1:
        return f"{words} Each: {first.detail}"
    named = ", ".join(str(one.index) for one in others[:_TASKS_NAMED])
    rest = " and more" * (len(others) > _TASKS_NAMED)
    return f"{words} Without success: {named}{rest}. Task {others[0].index}: {others[0].detail}"


def of_its_place(found: Found) -> str:
    outcomes = [command.outcome for command in found.commands if command.outcome]
    order = found.submission.order
    if order.folder and order.folder_is_optional and any(x.ran_in == "home" for x in outcomes):
        return f"It ran in your home, since it has no {order.folder}."
    return ""


def of_its_files(found: Found, kept: Mapping[str, str]) -> str:
    """`kept` names the environments that ended commands have left, by command."""
    if not found.is_an_array:
        return leftovers.in_words(found.commands[0], found.id, kept.get(found.commands[0].id))
    packed = sum(bool(command.archive_bytes) for command in found.commands)
    names = [kept[command.id] for command in found.commands if command.id in kept]
    listed = ", ".join(names[:_TASKS_NAMED]) + " and more" * (len(names) > _TASKS_NAMED)
    sentences = (
        names and f"These environments are kept with their files until you delete them: {listed}.",
        packed
        and f"To fetch what {packed} wrote on their own disks: labyard runs files {found.id}",
    )
    return " ".join(one for one in sentences if isinstance(one, str))
