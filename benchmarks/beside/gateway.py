"""The gateway, on the way into an environment that runs."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.beside import ssh
from benchmarks.beside.bench import bench
from benchmarks.beside.plain import PlainMachine
from benchmarks.turns import compare, p95, seconds

_MEBIBYTES = 500
_ZEROS = f"dd if=/dev/zero bs=1M count={_MEBIBYTES} status=none"
_SHELLS = 200
_KEYSTROKES = 300


def login(rounds: int = 30) -> None:
    with _lines() as lines:
        sides = {name: partial(_login, line) for name, line in lines.items()}
        compare("ssh true", "ms", rounds, sides)


def copy(rounds: int = 7) -> None:
    with _lines() as lines:
        for way, work in (("in", _send), ("out", _fetch)):
            sides = {name: partial(_rate, partial(work, line)) for name, line in lines.items()}
            compare(f"{_MEBIBYTES} MiB {way}", "MiB/s", rounds, sides)


def echo(rounds: int = 3) -> None:
    with bench() as lab:
        line = lab.people[0].start("typing", cpus=2, memory="4G")
        sides = {"busy": partial(_echo_when_busy, line), "idle": partial(_echo, line)}
        work = f"Keystroke echo with {_SHELLS} shells and a copy, p95 of {_KEYSTROKES}"
        compare(work, "ms", rounds, sides, warm=False)


@contextmanager
def _lines() -> Iterator[dict[str, list[str]]]:
    with bench() as lab:
        ours = lab.people[0].start("target", cpus=2)
        yield {"Labyard": ours, "jump host": PlainMachine(lab).behind_a_jump_host()}


def _login(line: list[str]) -> float:
    return 1000 * seconds(partial(ssh.run, line, "true"))


def _rate(work: partial[None]) -> float:
    return _MEBIBYTES / seconds(work)


def _send(line: list[str]) -> None:
    counted = f"test $(wc -c) = {_MEBIBYTES << 20}"
    subprocess.run(["sh", "-c", f'{_ZEROS} | "$@"', "-", *line, counted], check=True, timeout=300)


def _fetch(line: list[str]) -> None:
    counted = f'test $("$@" | wc -c) = {_MEBIBYTES << 20}'
    subprocess.run(["sh", "-c", counted, "-", *line, _ZEROS], input=b"", check=True, timeout=300)


def _echo_when_busy(line: list[str]) -> float:
    with ExitStack() as stack:
        for _ in range(_SHELLS - 1):
            stack.enter_context(_shell(line))
        copying = stack.enter_context(
            subprocess.Popen(
                [*line, "cat /dev/zero"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
            )
        )
        stack.callback(copying.kill)
        figure = _echo(line)
        if copying.poll() is not None:
            raise RuntimeError("The copy ended early.")
        return figure


def _echo(line: list[str]) -> float:
    with _shell(line) as press:
        times = []
        for _ in range(_KEYSTROKES):
            time.sleep(0.02)
            times.append(1000 * seconds(press))
        return p95(times)


@contextmanager
def _shell(line: list[str]) -> Iterator[partial[None]]:
    """Gives a key to press, which returns when the far terminal has echoed it."""
    command = [*line[:-1], "-tt", line[-1], "echo ready; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        try:
            if not (shell.stdin and shell.stdout and any(b"ready" in x for x in shell.stdout)):
                raise RuntimeError("A shell did not open.")
            yield partial(_press, shell.stdin.fileno(), shell.stdout.fileno())
        finally:
            shell.kill()


def _press(keyboard: int, screen: int) -> None:
    os.write(keyboard, b"x")
    if os.read(screen, 1) != b"x":
        raise RuntimeError("A key was not echoed.")
