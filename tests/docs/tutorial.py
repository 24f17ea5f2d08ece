"""Follows a tutorial as its reader would: it types the page's commands into a real terminal.

Each command in an `sh` block must succeed. If a `text` block comes next, its lines must appear in
the output of that block, in the same order. There, `…` stands for any text.

A comment on the line above a block changes what happens to it:

    <!-- not run: REASON -->   the block is left out
    <!-- file: PATH -->        the block, in any language, is saved under that name
    <!-- on: NAME -->          this block and the following ones go to the terminal of that name
    <!-- status: NUMBER -->    the block's last command must end with that status
"""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from dataclasses import dataclass

from tests.support.lab.build_cache import CHECKOUT
from tests.support.lab.hosts import clean_variables
from tests.support.lab.machine import PROGRAMS
from tests.support.lab.waiting import until

BASH = ("bash", "--norc", "--noprofile", "--noediting", "+H", "-i")

_BLOCK = re.compile(r"((?:^<!--.*-->\n)*)^```(\w*)\n((?s:.*?))^```", re.M)
_COMMAND = re.compile(r"^.*<<'?(\w+)'?\n(?s:.*?)^\1$|^(?:.*\\\n)*.+$", re.M)
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\x1b\][^\x07]*\x07|\r")
_PROMPT = re.compile(r"[$#] \Z")


@dataclass
class Block:
    language: str
    text: str
    notes: dict[str, str]


def blocks(page):
    return [
        Block(language, text, dict(re.findall(r"<!-- ([a-z ]+): (.*) -->", comments)))
        for comments, language, text in _BLOCK.findall(page)
    ]


def follow(name, terminal, replace=None, varies=()):
    """Follow docs/tutorials/`name`. `terminal` may be a dict of terminals, for `on`.

    `replace` maps the page's examples, such as an address, to those of the test lab. `varies` has
    patterns for the parts of the page's output that differ each time, such as a time of day.
    """
    page = (CHECKOUT / "docs/tutorials" / name).read_text()
    for example, real in (replace or {}).items():
        assert example in page, f"{name} does not have {example}"
        page = page.replace(example, real)
    follow_text(page, terminal, varies)


def follow_text(page, terminal, varies=()):
    terminals, output = terminal, None
    for block in blocks(page):
        if "on" in block.notes:
            terminal = terminals[block.notes["on"]]
        if "not run" in block.notes:
            output = None
        elif "file" in block.notes:
            terminal.run(f"cat > {block.notes['file']} <<'END_OF_FILE'\n{block.text}END_OF_FILE")
            output = None
        elif block.language == "sh":
            *first, last = (found[0] for found in _COMMAND.finditer(block.text))
            output = "".join(terminal.run(command) for command in first)
            output += terminal.run(last, int(block.notes.get("status", 0)))
        else:
            assert block.language == "text", f"Nothing tests this block:\n{block.text}"
            assert output is not None, f"No command comes before this output:\n{block.text}"
            _expect(block.text, output, varies)


def _expect(shown, output, varies):
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        parts = re.split("|".join(["…", *varies]), " ".join(line.split()))
        pattern = re.compile(".*".join(map(re.escape, parts)))
        assert any(map(pattern.fullmatch, lines)), f"The page shows\n{line}\nbut it was\n{output}"


class Terminal:
    """A shell on a terminal. What follows `ssh` is typed into the remote shell, until `exit`."""

    patience = 240
    """Seconds for one command."""

    def __init__(self, command=BASH, answers=None, cwd=None, **variables):
        """`answers` maps a pattern for a program's question to what the reader types."""
        self._answers = answers or {}
        self._terminal, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 300, 0, 0))
        path = f"{PROGRAMS}:{os.environ['PATH']}"
        usual = {"PS1": "$ ", "PS2": "> ", "TERM": "dumb", "HISTFILE": "", "PATH": path}
        self._shell = subprocess.Popen(
            ["setsid", "--ctty", *command],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            cwd=cwd,
            env=clean_variables(**usual | variables),
        )
        os.close(theirs)
        self._read_until(_PROMPT)

    @classmethod
    def at_home(cls, home, answers=None, **variables):
        """A reader's own computer. OpenSSH ignores $HOME, so this shell gets its own passwd."""
        home.mkdir(parents=True, exist_ok=True)
        passwd = home.with_name(f"{home.name}.passwd")
        passwd.write_text(f"reader:x:{os.getuid()}:{os.getgid()}::{home}:/bin/bash\n")
        script = 'mount --bind "$0" /etc/passwd && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", script, passwd, *BASH]
        return cls(command, answers, cwd=home, HOME=str(home), **variables)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        os.close(self._terminal)
        self._shell.kill()
        self._shell.wait()

    def run(self, command, status=0):
        """Type a command, and return its output."""
        *first, last = command.split("\n")
        for line in first:
            self._type(line, re.compile(r"> \Z"))
        output = self._type(last, _PROMPT)
        ending = self._type("echo $?", _PROMPT)
        assert ending.strip() == str(status), f"{command}\nended with {ending}\n{output}"
        print(f"$ {command}\n{output}", end="")
        return output

    def _type(self, line, prompt):
        os.write(self._terminal, f"{line}\n".encode())
        # The first line is the echo of what was typed, and the last is the next prompt.
        return "".join(self._read_until(prompt, after="\n").splitlines(keepends=True)[1:-1])

    def _read_until(self, prompt, after=""):
        received, answered, deadline = b"", 0, time.monotonic() + self.patience
        while True:
            text = _CONTROL.sub("", received.decode(errors="replace"))
            if after in text and prompt.search(text):
                return text
            for question, answer in self._answers.items():
                if re.search(rf"(?:{question})\s*\Z", text[answered:]):
                    if "pass" in question.lower():
                        # What is typed before a program hides the input is thrown away.
                        until(lambda: not termios.tcgetattr(self._terminal)[3] & termios.ECHO)
                    os.write(self._terminal, f"{answer}\n".encode())
                    answered = len(text)
            left = max(0, deadline - time.monotonic())
            assert select.select([self._terminal], [], [], left)[0], f"No prompt after:\n{text}"
            received += os.read(self._terminal, 65536)
