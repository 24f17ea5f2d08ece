"""Runs in a member, with any Python that has Dask: checks that, and becomes Dask's own launcher.

It is sent as text, since the member need not have this package.
"""

import json
import os
import socket
import sys
from importlib.metadata import version

UNFIT = 78
"""The exit status for a Python that will not do, however often it is tried."""


def versions() -> "dict[str, str]":
    python = ".".join(map(str, sys.version_info[:2]))
    return {"Python": python, "dask": version("dask"), "distributed": version("distributed")}


def _must_be_like(theirs: "dict[str, str]") -> None:
    own = versions()
    unlike = [name for name in theirs if own[name] != theirs[name]]
    for name in unlike:
        print(f"{sys.executable} has {name} {own[name]}, and the client has {theirs[name]}.")
    if unlike:
        step = f"Run there: {sys.executable} -m pip install distributed=={theirs['distributed']}"
        if "Python" in unlike:
            step = f"Name a Python {theirs['Python']} with python=, or an image that has one."
        print(f"Dask needs them alike. {step}")
        print("Or change the client's, or give check_versions=False to try anyway.")
        sys.exit(UNFIT)


def main() -> None:
    del os.environ["LABYARD_DASK_PROGRAM"]
    order = json.loads(os.environ.pop("LABYARD_DASK_ORDER"))
    _must_be_like(order["versions"])
    servers = {}
    for number, server in enumerate(order["servers"]):
        # So it listens on the cluster's own network, and nowhere else.
        server["opts"]["host"] = os.environ["LABYARD_CLUSTER_ADDRESS"]
        if "scheduler_ip" in server["opts"]:
            server["opts"]["name"] = f"{socket.gethostname()}-{number}"
        servers[number] = server
    launcher = [sys.executable, "-m", "distributed.cli.dask_spec", "--spec", json.dumps(servers)]
    os.execv(sys.executable, launcher)


if __name__ == "__main__":
    main()
