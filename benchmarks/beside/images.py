"""The first start of a large image that Docker has, until `ssh … true` returns."""

import itertools
from functools import partial

from backend.provisioners.docker.default_image import NAME
from benchmarks.beside import ssh
from benchmarks.beside.bench import URL, Bench, bench
from benchmarks.beside.plain import PlainMachine
from benchmarks.turns import compare, seconds
from labyard import Client
from tests.support.lab.hosts import Host

# As in a conda image: half of the 2G is in ten large files, and half in 20,000 small ones.
_FILL = (
    "mkdir -p /opt/conda/lib && cd /opt/conda && head -c 1000M /dev/urandom | split -b 100M - lib/ "
    "&& for n in $(seq 2000); do mkdir $n; head -c 500K /dev/urandom | split -b 50K - $n/; done"
)
_tags = (f"large:{number}" for number in itertools.count())


def first_start(rounds: int = 5) -> None:
    with bench() as lab:
        plain = PlainMachine(lab)
        for host in (lab.machine.host, plain.host):
            host.run("docker", "run", "--name=fill", NAME, "sh", "-c", _FILL)
            host.run("docker", "commit", "fill", "large:base")
            host.run("docker", "rm", "fill")
        sides = {"Labyard": partial(_ours, lab), "docker run": partial(_theirs, plain)}
        compare("The first start of a 2G image", "s", rounds, sides)


def _new_image(host: Host) -> str:
    """Return an image with another ID, which nothing has started yet."""
    tag = next(_tags)
    host.run("docker", "build", f"--tag={tag}", "-", stdin=f"FROM large:base\nLABEL tag={tag}")
    host.run("sync")
    return tag


def _ours(lab: Bench) -> float:
    [person], image = lab.people, _new_image(lab.machine.host)
    with Client(URL, lab.lab.admin_token) as admin:
        admin.add_image(image.replace(":", "-"), image)
    took = seconds(lambda: ssh.run(person.start("first", image=image), "true"))
    person.delete("first")
    return took


def _theirs(machine: PlainMachine) -> float:
    return machine.time_a_start(_new_image(machine.host))
