import tempfile

from hypothesis import configuration, settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # The tests run as root, and leave nothing of root's in the checkout.
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    configuration.set_hypothesis_home_dir(folder.name)
