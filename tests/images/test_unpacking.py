"""An image's files are linked from Docker's layers, and are then the same as in its export."""

import io
import tarfile
from contextlib import closing

import pytest

from backend.provisioners.docker.default_image import NAME

pytestmark = pytest.mark.lab(1)

DOCKERFILE = f"""FROM {NAME}
RUN mkdir -p /x/emptied/old /x/to-a-file/old /x/kept /x/renamed && cd /x && \\
    touch gone to-a-folder kept/old renamed/old && seq 9999 >data && ln data twin && mkfifo pipe
RUN cd /x && rm -r gone emptied to-a-file to-a-folder && mkdir emptied to-a-folder && \\
    touch to-a-file emptied/new kept/new && mv renamed moved && ln -s /etc link && \\
    chown 5:6 kept && chmod 2750 kept && chown 7 to-a-file && chmod 4711 to-a-file
"""


def described(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        members = ((member, member.name.removeprefix("./")) for member in tar)
        return {
            name: (member.isdir(), member.isfifo(), member.mode & 0o7777, member.uid, member.gid)
            for member, name in members
            if name not in (".", ".dockerenv")
        }


def test_a_new_image_takes_no_copy_and_outlives_dockers(lab, ada):
    machine = lab.machines["small"]
    machine.host.run("docker", "build", "--tag=layers:1", "-", stdin=DOCKERFILE)
    lab.add_to_catalog("layers:1")
    ada.create("x", image="layers:1", machine="small")
    with closing(machine.dockerd.api()) as api:
        image = api.inspect_image("layers:1")["Id"].removeprefix("sha256:")
        root = machine.state_folder / "bases" / image / "root"
        # One link is the owner's layer's, and one is Docker's.
        assert (root / "x/emptied/new").stat().st_nlink == 3
        container = api.create_container("layers:1", "true", network_disabled=True)
        exported = described(b"".join(api.export(container)))
        api.remove_container(container)
        api.remove_image("layers:1")
    ours = io.BytesIO()
    with tarfile.open(fileobj=ours, mode="w") as tar:
        tar.add(root, ".")
    assert described(ours.getvalue()) == exported
    ada.restart("x")
    assert (
        ada.output("x", "cd /x && wc -l <data && test data -ef twin && ls emptied") == "9999\nnew"
    )
