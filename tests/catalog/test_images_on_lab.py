from contextlib import closing

import pytest

from labyard import DidNotStart, Refused
from tests.support.lab.registry import registry_of
from tests.support.lab.small_image import MUSL, import_small_image
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)


@pytest.fixture
def registry_at(lab):
    with registry_of(lab) as found:
        yield found


@pytest.mark.slow
def test_an_image_with_only_busybox_and_musl_has_ssh_its_variables_and_root(lab, ada):
    import_small_image(lab.machines["large"], "small:1")
    lab.add_to_catalog("small:1")
    ada.create("x", cpus=8, image="small:1")
    assert "musl libc" in ada.ssh("x", f"/{MUSL}").stderr
    asking = 'tool; echo "$ODD"; echo $HOME; id -un'
    expected = ["found", "a 'b' $c", f"/home/{ada.name}", ada.name]
    assert ada.output("x", asking).split("\n") == expected
    assert ada.ssh("x", "sh -l", stdin=asking).stdout.strip().split("\n") == expected
    assert ada.output("x", "sudo id -u; sudo A=1 sh -c 'echo $A; touch /etc/x'") == "0\n1"
    ada.output("x", "echo other:x:77:77::/:/bin/sh | sudo tee -a /etc/passwd")
    assert "only the owner" in ada.ssh("x", "sudo -u other sudo id").stderr


@pytest.mark.slow
def test_a_saved_image_is_private_and_starts_on_another_machine(lab, new_member, bob, shared):
    ada = new_member("ada", uid=1553201122)
    (shared / "readme").write_text("a dataset")
    lab.admin.add_dataset("d", str(shared))
    first = ada.create("first")
    ada.output(
        "first",
        "echo tool | sudo tee /opt/tool notes /scratch/big && sudo rm /usr/bin/nano && "
        "sudo truncate -s 450G /var/log/lastlog /opt/sparse && sudo ln -s /etc/shadow /opt/link",
    )
    ada.output("first", "sudo install -m 4750 -o 33 -g 70000 /usr/bin/id /opt/owned")
    assert '"mine" is ready' in ada.labyard("images", "save", "first", "Mine").stderr
    [image] = ada.client.images()
    assert (image.private, image.size_bytes < 1 << 30) == (True, True)
    assert bob.client.images() == lab.admin.images() == []

    assert ada.create("second", cpus=4, image="mine", datasets=[]).machine != first.machine
    seen = ada.output("second", "cat /opt/tool notes; readlink /opt/link; ls /scratch /datasets")
    assert seen.split() == ["tool", "tool", "/etc/shadow", "/datasets:", "/scratch:"]
    owners = ada.output("second", "stat -c %u:%g:%a /opt/tool /opt/owned; stat -c %u ~")
    assert owners.split() == ["0:0:644", "33:70000:4750", str(ada.uid)]
    ada.output("second", "test ! -e /usr/bin/nano -a ! -e /var/log/lastlog && sudo true")

    ada.settle(ada.client.delete("first", purge=True))
    assert ada.create("third", cpus=8, image="mine").machine == "large"
    assert ada.output("third", "cat /opt/tool") == "tool"
    ada.client.remove_image("mine")
    assert ada.restart("second").state == "running"


@pytest.mark.slow
def test_with_a_registry_images_are_pulled_saved_and_cleared_away(lab, ada, bob, registry_at):
    (address, registry), large = registry_at, lab.machines["large"]
    import_small_image(lab.machines["medium"], "small:1")
    with closing(lab.machines["medium"].dockerd.api()) as api:
        api.tag("small:1", f"{address}/small", "1")
        assert "error" not in api.push(f"{address}/small", "1")

    def pulled():
        with closing(large.dockerd.api()) as api:
            names = [name for image in api.images() for name in image["RepoDigests"] or ()]
        return [name for name in names if name.startswith((f"{address}/small", f"{address}/saved"))]

    with lab.hub.with_settings(images={"registry": f"{address}/saved", "others": False}):
        lab.admin.add_image("tiny", f"{address}/small:1")
        with pytest.raises(Refused, match="one of the lab's: tiny"):
            ada.client.create("x", image="small:1")
        with registry.frozen():  # Else the step may pass between two looks.
            asked = ada.client.create("x", cpus=7, image="Tiny")
            until(lambda: "Fetching the image" in ada.client.environment("x").detail)
        ada.settle(asked)
        ada.output("x", "echo mine | sudo tee /opt/mine")
        assert ada.client.save("x", "own").state == "ready"
        assert ada.create("y", image="own").machine == "small"
        assert ada.output("y", "cat /opt/mine; tool").split() == ["mine", "found"]
        # Docker keeps the catalog's image unless it has the containerd store, and no private one.
        assert len(pulled()) == (0 if large.dockerd.has_containerd_store() else 1)
        lab.admin.remove_image("tiny")

    with large.with_settings(keep_images="5s"):
        ada.settle(ada.client.stop("x"))
        unused = large.state_folder / "bases" / ("0" * 64)
        unused.mkdir()
        (unused / "base.json").write_text('{"image": "unused"}')
        until(lambda: not unused.exists())
        assert ada.settle(ada.client.start("x")).state == "running"
        ada.settle(ada.client.delete("x", purge=True))
        until(lambda: not pulled())
        assert bob.create("default", cpus=7).state == "running"


@pytest.mark.slow
def test_an_image_above_the_machines_limit_is_refused(lab, ada):
    import_small_image(lab.machines["large"], "big:1")
    lab.add_to_catalog("big:1")
    with lab.machines["large"].with_settings(largest_image="1M"):
        with pytest.raises(DidNotStart, match="larger than 1M"):
            ada.create("x", cpus=8, image="big:1")
        ada.create("y", cpus=8)
        ada.output("y", "head -c 2M /dev/urandom >data")
        assert "larger than 1M" in ada.client.save("y", "big").detail
