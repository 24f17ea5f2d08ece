"""The runner of the tutorials notices a page that is wrong."""

import pytest

from tests.docs.tutorial import Terminal, follow_text


@pytest.fixture
def terminal(tmp_path):
    with Terminal(answers={"Name:": "ada"}, cwd=tmp_path) as terminal:
        yield terminal


def test_a_page_is_typed_into_one_shell(terminal, tmp_path):
    page = """
<!-- not run: it would fail -->
```sh
false
```
```sh
mkdir work && cd work
read -p 'Name: ' name
```
<!-- file: greeting.txt -->
```ini
Hello, $name
```
<!-- status: 3 -->
```sh
cat <<END
Hello, $name
END
echo It is \\
    $(date +%H:%M) now
(exit 3)
```
```text
Hello, ada
It is 99:99 …
```
"""
    follow_text(page, terminal, varies=[r"\d\d:\d\d"])
    assert (tmp_path / "work/greeting.txt").read_text() == "Hello, $name\n"


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\nfalse\ntrue\n```", "ended with 1"),
        ("```sh\necho yes\n```\n```text\nno\n```", "The page shows"),
        ("```sh\necho yes\n```\n```text\necho yes\n```", "The page shows"),
        ("```sh\nseq 2\n```\n```text\n2\n1\n```", "The page shows"),
        ("```text\nyes\n```", "No command comes before"),
        ("```python\nprint()\n```", "Nothing tests"),
    ],
)
def test_a_wrong_page_fails(terminal, page, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow_text(page, terminal)
