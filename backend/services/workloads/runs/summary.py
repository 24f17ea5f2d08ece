"""Describes the result of a run or an array, for its view and its notification."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from backend.protocol.commands import OVERFLOW_FOLDER, WorkingFolder
from backend.protocol.quantities import first_few, show_size
from backend.services.workloads.runs.records import RunRecord
from backend.store.tables import Ending, Task

_FALLBACKS = {
    **dict.fromkeys(("image", "command"), " (the image's WORKDIR)"),
    "new": " (a new empty folder)",
}
_SOURCES = _FALLBACKS | {"uploaded": " (your uploaded files)"}
_OVERFLOW_FILES = f"{OVERFLOW_FOLDER}/stdout and {OVERFLOW_FOLDER}/stderr on the run's disk"
_OVERFLOW = {
    "whole": f"The rest is in {_OVERFLOW_FILES}.",
    "cut": f"Only a part of the rest is in {_OVERFLOW_FILES}, which had no space for more. Next "
    "time, ask for a larger disk, or write the output to a file in your lab home.",
    None: "The machine did not save the rest.",
}


def ending_of(tasks: Sequence[Task]) -> Ending:
    """An array whose unsuccessful tasks ended in different ways counts as failed."""
    endings = {task.ending for task in tasks} - {Ending.SUCCEEDED}
    if len(endings) > 1:
        return Ending.FAILED
    return endings.pop() if endings else Ending.SUCCEEDED


def describe_counts(states: Iterable[str]) -> str:
    return ", ".join(f"{n} {state.replace('_', ' ')}" for state, n in Counter(states).most_common())


def describe_end(record: RunRecord) -> str:
    first, tasks = record.tasks[0], record.tasks
    if not record.is_an_array:
        return (
            f"{first.detail} That was attempt {first.attempt}." if first.attempts else first.detail
        )
    words = f"Of its tasks: {describe_counts(task.ending for task in tasks)}."
    if not (others := [task for task in tasks if task.ending is not Ending.SUCCEEDED]):
        return words
    if len({task.detail for task in tasks}) == 1:
        return f"{words} Each: {first.detail}"
    named = first_few([str(task.index) for task in others])
    return f"{words} Without success: {named}. Task {others[0].index}: {others[0].detail}"


def working_folder(record: RunRecord) -> WorkingFolder | None:
    """For an array, prefer a task's folder that is not the one that the user typed."""
    folders = [task.folder for task in record.tasks if task.folder]
    return min(folders, key=lambda folder: folder.source == "typed", default=None)


def used_another_folder(record: RunRecord) -> bool:
    folder = working_folder(record)
    return bool(record.run.order.folder and folder and folder.source in _FALLBACKS)


def describe_folder(record: RunRecord) -> str:
    if not (folder := working_folder(record)):
        return ""
    sentence = f"Working folder: {folder.path}{_SOURCES.get(folder.source, '')}."
    if len({task.folder for task in record.tasks} - {None}) > 1:
        sentence += " Some tasks used another folder: see each task."
    if used_another_folder(record):
        reason = "it is not in a lab home or a dataset"
        if folder.source == "command":
            reason = "the image's own command needs its folder"
        sentence += f" {record.run.order.folder} was not used, because {reason}."
    return sentence


def describe_input(record: RunRecord) -> str:
    if ending_of(record.tasks) is not Ending.FAILED:
        return ""
    if record.run.input_is_abandoned:
        return (
            "The program that submitted it left before any standard input came. A run that reads "
            "such input fails with status 125."
        )
    if record.run.order.stdin == "unreadable":
        return "Its standard input could not be read, because none had come when it was submitted."
    return ""


def describe_missing_output(record: RunRecord) -> str:
    """Explain why output is missing and where it is, or return "" if none is missing."""
    limit = record.run.order.output_limit
    reasons = {task.index: _missing_output(task, limit) for task in record.tasks}
    if not record.is_an_array:
        return reasons[record.tasks[0].index]
    if not (indices := [str(index) for index, reason in reasons.items() if reason]):
        return ""
    return f"The logs of these tasks do not have all their output: {first_few(indices)}."


def _missing_output(task: Task, limit: int | None) -> str:
    sentences, expected = [], min(task.log_bytes, limit or task.log_bytes)
    if task.log_bytes and not task.kept_log_bytes:
        sentences.append(
            "Its log is no longer kept: old logs are removed to make space for new ones."
        )
    elif task.kept_log_bytes < expected:
        lost = show_size(expected - task.kept_log_bytes)
        sentences.append(f"{lost} of its output was not kept.")
    if limit and task.log_bytes > limit:
        overflow = task.outcome.overflow if task.outcome else None
        sentences.append(f"Its output is larger than the limit of {show_size(limit)}.")
        sentences.append(_OVERFLOW[overflow if task.ended_at else "whole"])
        if task.attempts:
            sentences.append(f"Later attempts have theirs in {OVERFLOW_FOLDER}/attempt-N.")
    return " ".join(sentences)


def can_be_fetched(task: Task, is_kept: bool) -> bool:
    is_on_its_disk = is_kept and task.files and task.files.is_listed
    return bool(task.ended_at and (task.archive_bytes or is_on_its_disk))


def describe_files(record: RunRecord, kept: Mapping[str, str]) -> str:
    """`kept` names the environments that ended tasks have left, by the task's id."""
    if not record.is_an_array:
        [task] = record.tasks
        return _files_of(task, record.id, kept.get(task.id), record.trashed.get(task.id))
    trashed = [record.trashed[task.id] for task in record.tasks if task.id in record.trashed]
    packed = sum(can_be_fetched(task, task.id in kept) for task in record.tasks)
    names = [kept[task.id] for task in record.tasks if task.id in kept]
    sentences = []
    if trashed:
        sentences.append(
            f"The trash has the disks of {len(trashed)} of its tasks, with /tmp, /var/tmp and "
            f"caches. Until they are purged, labyard undelete {trashed[0]} brings one back."
        )
    if names:
        note = "These environments are kept with their files until you delete them"
        sentences.append(f"{note}: {first_few(names)}.")
    if packed:
        step = f"labyard runs files {record.id}"
        sentences.append(f"To fetch what {packed} wrote on their own disks: {step}")
    return " ".join(sentences)


def _files_of(task: Task, run_id: str, kept: str | None, trashed: str | None) -> str:
    """`kept` names its environment if that still exists, and `trashed` if it is in the trash."""
    files = task.files
    wrote = ""
    if files and files.count:
        more = f" and {rest} more" if (rest := files.count - len(files.examples)) > 0 else ""
        wrote = f"It wrote {', '.join(files.examples)}{more} on its own disk."
    if kept:
        if can_be_fetched(task, True):
            wrote += f" To fetch that: labyard runs files {run_id}."
        steps = f"labyard start {kept}, or labyard delete {kept}"
        return f"{wrote} Its environment is kept until you delete it: {steps}".strip()
    sentences = []
    if trashed:
        sentences.append(
            "Its disk is in the trash, with /tmp, /var/tmp and caches. Until it is purged, "
            f"labyard undelete {trashed} brings it back."
        )
    if can_be_fetched(task, False):
        sentences.append(f"{wrote} To fetch that: labyard runs files {run_id}")
    return " ".join(sentences)
