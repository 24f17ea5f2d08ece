"""A name such as "small" reads as an ordinary word, unless its sentence marks it."""

import ast
import re
from pathlib import Path

import pytest

from backend.pages.words import names_marked

ROOT = Path(__file__).parents[2]
FOLDERS = ("backend/allocator", "backend/services", "backend/gateway", "backend/connect")
FOLDERS += ("client/labyard/calls", "client/labyard/cli")
# A shortfall's `name` is a reason or a hardware feature.
NAME = r"\{(?!short\.)[\w.\[\]]+\.(?:full_)?name\}"
UNQUOTED = re.compile(rf"(?:(?:^| ){NAME}|(?:^|\. )\{{name\}})(?=[ .,?]|$)")
COMMAND = re.compile(r"(labyard(-\w+)?|--[\w-]+) .*?(?=\. |$)")


def unquoted_names(source):
    """Return the sentences that have a name without quotes, outside a command to copy."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr):
            text = "".join(
                part.value if isinstance(part, ast.Constant) else f"{{{ast.unparse(part.value)}}}"
                for part in node.values
            )
            is_a_sentence = len(re.findall(r"[A-Za-z]+", re.sub(r"\{.*?\}", "", text))) >= 3
            if is_a_sentence and UNQUOTED.search(COMMAND.sub("", text)):
                found.append(text)
    return found


@pytest.mark.parametrize(
    ("source", "is_refused"),
    [
        ('f"{machine.name} has no free GPU."', True),
        ('f"It has stopped. {name} can start again."', True),
        ('f"Its disk is on {record.machine.name}."', True),
        ("f'Machine \"{machine.name}\" has no free GPU.'", False),
        ('f"To start it again: labyard start {record.name}"', False),
    ],
)
def test_the_check_tells_a_bare_name_from_a_quoted_one_and_from_a_command(source, is_refused):
    assert bool(unquoted_names(source)) == is_refused


def test_every_message_quotes_its_names():
    files = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")]
    assert len(files) > 100
    assert [(file.name, text) for file in files for text in unquoted_names(file.read_text())] == []


@pytest.mark.parametrize(
    ("sentence", "shown"),
    [
        ('Machine "small" is full.', 'Machine <span class="named">small</span> is full.'),
        ('From "ada/x@one".', 'From <span class="named">ada/x@one</span>.'),
        ('Not "two words", or "<b>".', "Not &#34;two words&#34;, or &#34;&lt;b&gt;&#34;."),
    ],
)
def test_a_page_marks_a_quoted_name_and_escapes_the_rest(sentence, shown):
    assert names_marked(sentence) == shown
