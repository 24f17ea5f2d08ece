"""Calls a module's `main` with arguments from standard input, and prints what it returns."""

import importlib
import json
import os
import subprocess
import sys

from backend.provisioners.mounting.sources import Unusable


def serve(module: str) -> None:
    main, arguments = importlib.import_module(module).main, json.load(sys.stdin)
    # Once it has entered a container, every path is the container's. Nothing may come from there.
    sys.meta_path.clear()
    os.umask(0o022)
    try:
        print(json.dumps(main(**arguments)))
    except OSError as error:
        sys.exit(error.strerror or str(error))
    except (Unusable, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
