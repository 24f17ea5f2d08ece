"""VMs. The guests are emulated, so the emulator takes most of each time."""

from functools import partial

from benchmarks.beside import ssh
from benchmarks.beside.features.measuring import Feature, Features, Ways, get, new_name
from tests.support.lab.waiting import until


class Vms(Features):
    def all(self) -> list[Feature]:
        self._lab.machine.add_libvirt()
        until(lambda: self._client.machines()[0].vms)
        return [("A VM with a disk of {}G", 3, self._vm)]

    def _vm(self, gibibytes: int) -> Ways:
        client, lines = self._client, {}

        def create() -> None:
            name = new_name()
            lines[name] = self._person.start(name, kind="vm", memory="1G", disk=f"{gibibytes}G")

        yield "create, client", create
        name, line = lines.popitem()
        for other in lines:
            self._person.delete(other)
        yield "true, SSH", partial(ssh.run, line, "true")
        yield "show, page", partial(get, self._pages, f"/environments/{name}")
        yield "list files, command", partial(self._command, "files", f"{name}:/etc")

        def restart() -> None:
            client.wait(client.stop(name))
            client.wait(client.start(name))

        yield "stop and start, client", restart
        self._person.delete(name)
