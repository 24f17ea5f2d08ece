import platform
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from labyard import Refused

pytestmark = pytest.mark.lab(2)

GIB = 1024**3


def where_docker_has(lab, name):
    label = f"labyard.environment={name}"
    return [key for key, machine in lab.machines.items() if machine.dockerd.containers(label)]


def test_machines_report_their_hardware_and_capacity(ada):
    machines = ada.client.machines()
    assert [(m.name, m.cpus, m.memory_bytes) for m in machines] == [
        ("large", 8, 12 * GIB),
        ("medium", 4, 8 * GIB),
        ("small", 2, 2 * GIB),
    ]
    processor = machines[0].raw["processor"]
    assert processor["architecture"] == platform.machine()
    assert all(processor[fact] for fact in ("vendor", "model", "flags"))


def test_each_request_goes_to_the_best_fit_of_three_machines(lab, ada):
    little = ada.create("little", cpus=1, memory="1G")
    assert where_docker_has(lab, "little") == [little.machine] == ["small"]
    assert "best fit of 3 suitable machines" in little.placement

    ada.create("middling", cpus=2, memory="4G")
    assert where_docker_has(lab, "middling") == ["medium"]

    # Which is possible only because the others left it whole.
    ada.create("all-of-it", cpus=8, memory="12G")
    assert where_docker_has(lab, "all-of-it") == ["large"]
    for name in ("little", "middling", "all-of-it"):
        assert ada.output(name, "hostname") == name


def test_a_refusal_says_what_each_machine_has_and_a_stop_frees_resources(ada):
    ada.create("first", cpus=8)
    with pytest.raises(Refused) as refused:
        ada.client.create("second", cpus=6)
    assert (refused.value.status, refused.value.code) == (409, "no_room")
    assert '"medium" has 4 CPUs free' in str(refused.value)

    ada.settle(ada.client.stop("first"))
    assert ada.create("second", cpus=6).machine == "large"
    with pytest.raises(Refused, match="No machine has capacity for 8 CPUs"):
        ada.client.start("first")
    assert ada.client.environment("first").state == "stopped"


def test_50_concurrent_requests_for_5_places_start_exactly_5(lab, ada, bob):
    together = threading.Barrier(50)

    def ask(number):
        member = (ada, bob)[number % 2]
        together.wait()
        try:
            return member, member.client.create(f"racer-{number}", cpus=2, memory="4G")
        except Refused as refusal:
            return None, refusal.code

    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(ask, range(50)))

    assert Counter(answer for member, answer in answers if not member) == {"no_room": 45}
    winners = [(member, member.settle(answer)) for member, answer in answers if member]
    assert Counter(one.machine for _, one in winners) == {"large": 3, "medium": 2}
    for member, environment in winners:
        assert member.output(environment.name, "hostname") == environment.name
    assert len(lab.admin.environments(everyone=True)) == 5
    assert sum(len(machine.dockerd.containers()) for machine in lab.machines.values()) == 5
