import tempfile

import pytest
from hypothesis import configuration, settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # The tests run as root, and leave nothing of root's in the checkout.
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    configuration.set_hypothesis_home_dir(folder.name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test lab takes long to start, so one worker has all that use it."""
    for item in items:
        if item.path.parent.name in ("on_lab", "installed", "slow"):
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
