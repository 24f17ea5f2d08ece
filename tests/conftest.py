import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import configuration, settings

from backend import daemon
from tests.lab import stock

daemon.collect_less_often()
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# The other tests of the portal run on PostgreSQL only with --slow, which would double their time.
_ALWAYS_ON_BOTH = {
    f"test_{name}.py" for name in ("backups", "lost_database", "queue", "paging", "usage_roll_up")
}


def pytest_configure(config):
    # A shell's background job ignores it, and so would each program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run = ExitStack()
    config.add_cleanup(run.close)
    # The tests run as root, and leave nothing of root's in the checkout.
    configuration.set_hypothesis_home_dir(run.enter_context(tempfile.TemporaryDirectory()))
    run.enter_context(stock.kept())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test lab takes long to start, so one worker has all the tests that share one."""
    for item in items:
        folder, *rest = item.path.relative_to(Path(__file__).parent).parts
        group = {"kinds": folder, "installed": folder, "slow": rest[0]}.get(folder)
        if folder == "on_lab":
            # Two labs, since one worker would need longer for these than the others for the rest.
            group = "first_lab" if rest[0] < "test_i" else "second_lab"
        if group:
            item.add_marker(pytest.mark.xdist_group(group))
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("kind_of_database") == "postgresql" and rest[0] not in _ALWAYS_ON_BOTH:
            item.add_marker(pytest.mark.slow)
