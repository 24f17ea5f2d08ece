"""Each feature through each of its interfaces, at a usual size and at ten times that."""

from benchmarks.beside.bench import bench
from benchmarks.beside.features.administration import Administration
from benchmarks.beside.features.own_work import OwnWork
from benchmarks.beside.features.together import Together
from benchmarks.beside.features.vms import Vms


def own_work(rounds: int = 3) -> None:
    with bench() as lab:
        OwnWork(lab, lab.people[0]).measure(rounds)


def together(rounds: int = 3) -> None:
    with bench(people=30, has_two=True) as lab:
        Together(lab, lab.people[0]).measure(rounds)


def administration(rounds: int = 3) -> None:
    with bench() as lab:
        Administration(lab, lab.admin).measure(rounds)


def vms(rounds: int = 1) -> None:
    with bench() as lab:
        Vms(lab, lab.people[0]).measure(rounds)
