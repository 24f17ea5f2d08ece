import tempfile
from contextlib import ExitStack

import pytest
from hypothesis import configuration, settings

from tests.lab import stock

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_configure(config):
    run = ExitStack()
    config.add_cleanup(run.close)
    # The tests run as root, and leave nothing of root's in the checkout.
    configuration.set_hypothesis_home_dir(run.enter_context(tempfile.TemporaryDirectory()))
    run.enter_context(stock.kept())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test lab takes long to start, so one worker has all that use it."""
    for item in items:
        if item.path.parent.name in ("on_lab", "kinds", "installed", "slow"):
            folder = item.path.parent.name
            item.add_marker(pytest.mark.xdist_group(item.path.name if folder == "slow" else folder))
