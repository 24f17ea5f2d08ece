import pytest

from backend.provisioners.docker.command import Command


@pytest.mark.parametrize(
    ("offset", "piece"),
    [(2, (2, b"rst")), (5, (100, b"last")), (104, (104, b"")), (2**62, (2**62, b""))],
)
def test_a_log_is_read_from_any_offset_that_the_portal_names(tmp_path, offset, piece):
    """The last is its answer for a run that has ended, and lies beyond any file of ext4."""
    command = Command(None, tmp_path)
    command._kept.mkdir()
    (command._kept / "0").write_bytes(b"first")
    (command._kept / "100").write_bytes(b"last")
    assert command.output(offset) == piece
