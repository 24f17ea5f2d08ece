"""A run uses the version that its image had when it was submitted, on every machine."""

import json
from contextlib import closing

import pytest

from backend.provisioners.docker import default_image
from tests.support.lab.registry import registry_of
from tests.support.lab.small_image import import_small_image

pytestmark = pytest.mark.lab(2)

# No machine has the CPUs for two of these, and `small` has them for none.
SPREAD = {"cpus": 4, "memory": "7G", "array": "0-1"}


def outputs(member, run):
    """Return the tasks' outputs by machine. Each task's command must print one line."""
    ended = member.client.wait_for_run(run)
    assert ended.state == "succeeded", ended.detail
    tasks = member.client.run_tasks(run)
    return sorted((task.machine, member.client.run_log(task).strip()) for task in tasks)


def remove_from_docker(machine, name):
    with closing(machine.dockerd.api()) as api:
        api.remove_image(name, force=True)


def push(lab, name, tool_says):
    """Push an image from `small`, which keeps no copy."""
    import_small_image(small := lab.machines["small"], "pushed:1", tool_says)
    with closing(small.dockerd.api()) as api:
        api.tag("pushed:1", name, "1")
        assert "error" not in api.push(name, "1")
        api.remove_image(api.inspect_image("pushed:1")["Id"], force=True)


def test_a_queued_run_keeps_its_version_after_the_tag_is_rebuilt_and_pruned(lab, ada):
    import_small_image(large := lab.machines["large"], "rebuilt:1", "old")
    lab.add_to_catalog("rebuilt:1")
    ada.create("in-the-way", cpus=8)
    queued = ada.client.run(["tool"], image="rebuilt:1", cpus=8)
    remove_from_docker(large, "rebuilt:1")
    import_small_image(large, "rebuilt:1", "new")
    later = ada.client.run(["tool"], image="rebuilt:1", cpus=8)
    ada.client.stop("in-the-way")
    assert (outputs(ada, queued), outputs(ada, later)) == ([("large", "old")], [("large", "new")])


def test_an_array_has_one_version_of_a_tag_that_differs_between_machines(lab, ada):
    for name in ("medium", "large"):
        import_small_image(lab.machines[name], "differs:1", f"built-on-{name}")
    lab.add_to_catalog("differs:1")
    machines, versions = zip(
        *outputs(ada, ada.client.run(["tool"], image="differs:1", **SPREAD)), strict=True
    )
    assert (machines, len(set(versions))) == (("large", "medium"), 1)


@pytest.mark.slow
def test_an_image_that_only_one_machine_has_is_found_and_an_unknown_one_fails(lab, ada):
    import_small_image(lab.machines["medium"], "rare:1", "rare")
    address = f"{lab.files.address}:5000"  # No registry listens there.
    with closing(lab.machines["medium"].dockerd.api()) as api:
        api.tag("rare:1", f"{address}/rare", "1")
    lab.add_to_catalog(f"{address}/rare:1")
    run = ada.client.run(["tool"], image=f"{address}/rare:1", cpus=4, memory="7G", array="0-1")
    assert outputs(ada, run) == [("large", "rare"), ("medium", "rare")]
    failed = ada.client.wait_for_run(ada.client.run(["tool"], image=f"{address}/unknown:1"))
    assert failed.state == "failed"
    assert f'The image "{address}/unknown:1" could not be fetched' in failed.detail


@pytest.mark.slow
def test_a_tag_that_moves_in_the_registry_and_a_changed_catalog_change_nothing(lab, ada):
    with registry_of(lab) as (address, _):
        push(lab, name := f"{address}/moving", "old")
        lab.admin.add_image("moving", f"{name}:1")
        first = ada.client.run(["sleep", "600"])
        sweep = ada.client.run(["tool"], image="moving", after_any=[first.id], **SPREAD)
        push(lab, name, "new")
        lab.admin.remove_image("moving")
        ada.client.cancel_run(first)
        assert outputs(ada, sweep) == [("large", "old"), ("medium", "old")]
    # The second machine pulled it by its digest, and did not copy it.
    for machine in ("medium", "large"):
        files = lab.machines[machine].state_folder.glob("bases/*/base.json")
        bases = [json.loads(file.read_text()) for file in files]
        assert [base["pulled"] for base in bases if name in base["image"]] == [True]


@pytest.mark.slow
def test_tasks_wait_for_the_machine_with_the_image_if_it_cannot_be_copied(lab, ada):
    machines = [lab.machines[name] for name in ("medium", "large")]
    for machine in machines:
        import_small_image(machine, "stuck:1", f"stuck-on-{machine.name}")
    lab.add_to_catalog("stuck:1")
    rule = "add table inet test; add chain inet test in { type filter hook input priority 0; }; "
    for machine in machines:
        machine.host.run("nft", f"{rule} add rule inet test in tcp dport 7433 reject")
    try:
        [(machine, version), second] = outputs(
            ada, ada.client.run(["tool"], image="stuck:1", **SPREAD)
        )
    finally:
        for each in machines:
            each.host.run("nft", "delete table inet test")
    assert (second, version) == ((machine, version), f"stuck-on-{machine}")
    [notice] = [notice for notice in ada.client.notices() if notice.topic == "run-image"]
    assert "port 7433 cannot be reached" in notice.text


@pytest.mark.slow
def test_an_array_has_one_build_of_the_default_image(lab, ada):
    medium = lab.machines["medium"]

    def restart_with(image_id):
        with closing(medium.dockerd.api()) as api:
            api.tag(image_id, *default_image.NAME.split(":"))
        medium.agent.end()
        medium.start_agent()
        lab.until_online()

    with closing(medium.dockerd.api()) as api:
        usual = api.inspect_image(default_image.NAME)["Id"]
        container = api.create_container(usual, ["true"], environment=["BUILD=later"])
        later = api.commit(container)["Id"]
        api.remove_container(container)
    restart_with(later)
    try:
        command = ["sh", "-c", "echo ${BUILD:-usual}"]
        assert outputs(ada, ada.client.run(command, machine="medium")) == [("medium", "later")]
        machines, builds = zip(*outputs(ada, ada.client.run(command, **SPREAD)), strict=True)
        assert (machines, len(set(builds))) == (("large", "medium"), 1)
    finally:
        restart_with(usual)


@pytest.mark.slow
def test_a_saved_image_that_is_replaced_stays_until_its_queued_run_has_ended(lab, ada):
    import_small_image(lab.machines["small"], "to-save:1")
    lab.add_to_catalog("to-save:1")
    ada.create("work", machine="small", image="to-save:1")
    ada.output("work", "echo old | sudo tee /version")
    ada.client.save("work", "mine")
    first = ada.client.run(["sleep", "600"])
    queued = ada.client.run(["cat", "/version"], image="mine", after_any=[first.id], cpus=8)
    ada.client.remove_image("mine")
    ada.output("work", "echo new | sudo tee /version")
    ada.client.save("work", "mine")
    ada.client.cancel_run(first)
    assert outputs(ada, queued) == [("large", "old")]
    later = ada.client.run(["cat", "/version"], image="mine", cpus=8)
    assert outputs(ada, later) == [("large", "new")]
