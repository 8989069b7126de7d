import subprocess
import sys

import pytest

from tests.fleet.lab import Lab
from tests.prerequisites import missing


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--retries=0", "pip"]
    if subprocess.run(command, cwd=tmp_path_factory.mktemp("index"), capture_output=True).returncode != 0:
        missing("pip reaches no package index, from which to gather the hosts' wheels")


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab
