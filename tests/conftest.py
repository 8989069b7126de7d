import os

import pytest
from hypothesis import HealthCheck, settings

from tests import vulkan_tools
from tests.prerequisites import shared_data

pytest_plugins = ["tests.selection"]

vulkan_tools.preload()

# Test processes run side by side, and the reference gains nothing from BLAS threads that fight them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the processes they start, out of the user's cache."""
    os.environ["NETLAP_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def gpu(monkeypatch, capfd):
    """A Vulkan device's name. The test fails if the validation layer has anything to say."""
    yield vulkan_tools.select(monkeypatch)
    vulkan_tools.assert_silent(capfd)


@pytest.fixture(scope="session")
def shared():
    """The folder of public models, logs and expected outputs."""
    return shared_data()
