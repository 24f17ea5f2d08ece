"""The generated reference says what the code says."""

from scripts import reference


def test_the_reference_is_up_to_date():
    written = {file.name: file.read_text() for file in reference.FOLDER.iterdir()}
    stale = sorted({name for name, _ in written.items() ^ reference.pages().items()})
    assert stale == [], "Run: .venv/bin/python -m scripts.reference"
