"""A real Docker registry, on the lab's file server."""

import json
from contextlib import contextmanager


@contextmanager
def registry_of(lab):
    """Yield its address and its process."""
    host, address = lab.files.host, f"{lab.files.address}:5000"
    storage = {"filesystem": {"rootdirectory": str(host.folder / "registry")}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": address}}
    (host.folder / "registry.yml").write_text(json.dumps(settings))
    registry = host.spawn("registry", "docker-registry", "serve", host.folder / "registry.yml")
    registry.until(lambda: "listening on" in registry.output)
    try:
        yield address, registry
    finally:
        registry.end()
