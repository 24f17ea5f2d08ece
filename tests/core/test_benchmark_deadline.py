"""A benchmark that hangs ends by itself."""

import subprocess
import sys
from pathlib import Path

HANGS = """
import threading
from benchmarks.deadline import deadline
from benchmarks.turns import compare

with deadline(0.2):
    try:
        compare("A start", "s", 1, {"the peer": threading.Event().wait})
    finally:
        print("cleaned up")
"""


def test_a_benchmark_past_its_deadline_says_what_it_waited_for_and_cleans_up():
    root, command = Path(__file__).parents[2], [sys.executable, "-c", HANGS]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stdout) == (1, "cleaned up\n")
    assert "It was waiting for: A start, the peer, warming up" in done.stderr
    assert "benchmarks/turns.py" in done.stderr
