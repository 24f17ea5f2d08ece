"""Measures sides in turn, so that what else the machine does falls on all alike."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median

from benchmarks.deadline import step

Side = Callable[[], float]
"""Does its work once, and returns the figure."""


def compare(
    work: str, unit: str, rounds: int, sides: Mapping[str, Side], warm: bool = True
) -> None:
    """Prints each side's figures, and the first side's over each other's, round by round."""
    figures: dict[str, list[float]] = {name: [] for name in sides}
    if warm:
        for name, side in sides.items():
            with step(f"{work}, {name}, warming up"):
                side()
    for number in range(rounds):
        for name in reversed(list(sides)) if number % 2 else sides:
            with step(f"{work}, {name}, round {number + 1}"):
                figures[name].append(sides[name]())
    print(f"{work}: median (least to most) of {rounds}")
    for name, its in figures.items():
        print(f"  {name}: {spread(its)} {unit}")
    first, *others = figures
    for name in others:
        ratios = [a / b for a, b in zip(figures[first], figures[name], strict=True)]
        print(f"  {first} / {name}: {spread(ratios)}", flush=True)


def spread(figures: Sequence[float]) -> str:
    digits = 0 if median(figures) >= 100 else 2
    return "{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(
        digits, median(figures), min(figures), max(figures)
    )


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def p95(figures: Sequence[float]) -> float:
    return sorted(figures)[math.ceil(0.95 * len(figures)) - 1]
