"""One Nomad agent, server and client, on a test host that has no way out."""

import atexit
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from backend.provisioners.docker.default_image import NAME
from benchmarks.beside.plain import PlainMachine

_SETTINGS = """
disable_update_check = true
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
server {
  enabled = true
  bootstrap_expect = 1
}
client {
  enabled = true
  network_interface = "eth0"
  cpu_total_compute = 64000
  # Else it asks the clouds' metadata addresses where it is.
  options { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}
plugin "docker" {
  config {
    gc { image = false }
    volumes { enabled = true }
  }
}
"""


class Nomad:
    def __init__(self, machine: PlainMachine) -> None:
        if not (program := shutil.which("nomad")):
            raise SystemExit("This needs nomad on the PATH.")
        self._machine, config = machine, machine.host.folder / "nomad.hcl"
        config.write_text(_SETTINGS)
        atexit.register(_remove_cgroups, keep=_cgroups())
        flags = f"-data-dir={machine.host.folder}/nomad", f"-bind={machine.address}"
        self.agent = machine.host.spawn("nomad", program, "agent", f"-config={config}", *flags)
        url = f"http://{machine.address}:4646/v1"
        self._http = httpx.Client(base_url=url, trust_env=False, timeout=400)
        self.agent.until(self._is_ready)

    def start(self, name: str) -> list[str]:
        """Return its `ssh` line, once Nomad says that it runs."""
        self._http.post("/jobs", json={"Job": self._job(name)}).raise_for_status()
        running = self._until(name, "running")
        [port] = running["AllocatedResources"]["Shared"]["Ports"]
        return self._machine.ssh_to(port["Value"])

    def delete(self, name: str) -> None:
        self._http.delete(f"/job/{name}").raise_for_status()
        self._until(name, "complete")

    def _until(self, name: str, status: str) -> Any:
        index = "0"
        for _ in range(100):
            query = {"index": index, "wait": "10s"}
            answer = self._http.get(f"/job/{name}/allocations", params=query).raise_for_status()
            index = answer.headers["X-Nomad-Index"]
            for one in answer.json():
                if one["ClientStatus"] == status:
                    return self._http.get(f"/allocation/{one['ID']}").json()
                if one["ClientStatus"] == "failed":
                    raise RuntimeError(f"Nomad's job failed: {one['TaskStates']}")
        raise TimeoutError(f"Nomad's job was never {status}.")

    def _is_ready(self) -> bool:
        with suppress(httpx.HTTPError):
            nodes = self._http.get("/nodes").raise_for_status().json()
            return any(x["Status"] == "ready" and x["Drivers"]["docker"]["Healthy"] for x in nodes)
        return False

    def _job(self, name: str) -> dict[str, Any]:
        keys = self._machine.keys
        config = {"image": NAME, "command": "sh", "args": ["-c", self._machine.sshd]}
        config |= {"ports": ["ssh"], "volumes": [f"{keys}:{keys}:ro"]}
        task = {"Name": "sshd", "Driver": "docker", "Config": config}
        group = {
            "Name": "one",
            "Networks": [{"DynamicPorts": [{"Label": "ssh", "To": 22}]}],
            "Tasks": [task | {"Resources": {"CPU": 100, "MemoryMB": 256}}],
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        }
        return {"ID": name, "Type": "service", "TaskGroups": [group]}


def _cgroups() -> set[Path]:
    root = Path("/sys/fs/cgroup")
    return {*root.glob("*/nomad"), *root.glob("nomad.slice")}


def _remove_cgroups(keep: set[Path]) -> None:
    """Nomad leaves empty ones on the real machine."""
    for top in _cgroups() - keep:
        for folder, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
