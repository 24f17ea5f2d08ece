"""Calls a function with arguments from standard input, and prints what it returns."""

import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from backend.provisioners.isolated.sources import UnusableError


def serve(function: str, module: str) -> None:
    main, arguments = getattr(importlib.import_module(module), function), json.load(sys.stdin)
    # Once this process has entered a container, every path is the container's. Forbid imports.
    sys.meta_path.clear()
    os.umask(0o022)
    try:
        print(json.dumps(main(**arguments)))
    except OSError as error:
        sys.exit(error.strerror or str(error))
    except (UnusableError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


def serve_forks() -> None:
    """Fork for each request on standard input, which saves starting Python for each call.

    A request names a function and its module, and brings the child's three streams.
    """
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (request := socket.recv_fds(requests, 1000, 3))[0]:
        (function, module), streams = request[0].decode().split(), request[1]
        importlib.import_module(module)
        gc.freeze()  # Otherwise a collection in the child would copy all of the memory.
        if not os.fork():
            _serve_in_child(function, module, streams)
        for stream in streams:
            os.close(stream)


def _serve_in_child(function: str, module: str, streams: list[int]) -> NoReturn:
    """The first line of the output is the process's id."""
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        Path("/proc/self/comm").write_text(module.rpartition(".")[2])
        print(os.getpid(), flush=True)
        serve(function, module)
        sys.stdout.flush()
    except SystemExit as ending:
        print(ending.code, file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
