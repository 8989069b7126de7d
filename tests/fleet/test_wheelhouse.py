"""Gathering wheels for another machine, with pip and a folder of made-up ones."""

import os
import zipfile

import pytest

from netlap.fleet.wheelhouse import Platform, gather, requirements_of
from netlap_engine import UsageError

PI = Platform(python=(3, 10, 12), machine="aarch64", glibc_minor=35)


@pytest.fixture
def offer(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    for name, value in {**settings, "NETLAP_CACHE_DIR": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)

    def offer(name, version=1, tag="py3-none-any", needs=()):
        path = tmp_path / f"{name}-{version}-{tag}.whl"
        facts = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in needs)]
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(
                f"{name}-{version}.dist-info/METADATA", "\n".join(["Metadata-Version: 2.1", *facts])
            )
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        return path.name

    return offer


def test_wheels_and_markers_are_chosen_for_the_host_and_cached(offer, tmp_path):
    on_the_host = "platform_machine == 'aarch64' and python_full_version == '3.10.12'"
    wanted = {
        offer("pip"),
        offer("fast", 1, "cp310-cp310-manylinux2014_aarch64", needs=[f"backport; {on_the_host}"]),
        offer("backport"),
    }
    offer("fast", 2, "cp310-cp310-manylinux_2_36_aarch64")
    offer("fast", 3, "cp311-cp311-manylinux2014_aarch64")
    offer("fast", 4, "cp310-cp310-manylinux2014_x86_64")
    requirements = {"fast": ["fast"], "absent": ["absent; platform_machine != 'aarch64'"]}
    archive = gather(requirements, PI)
    assert set(zipfile.ZipFile(archive).namelist()) == {*wanted, "requirements.json"}

    for wheel in tmp_path.glob("*.whl"):
        wheel.unlink()
    assert gather(requirements, PI) == archive
    with pytest.raises(UsageError, match=r"wheels for Python 3\.10\.12 on armv7l with glibc 2\.35: .*absent"):
        gather(requirements, PI.model_copy(update={"machine": "armv7l"}))


def test_a_host_gets_the_peers_that_it_asks_for_and_nothing_that_netlap_does_not_declare():
    basic = requirements_of()
    assert {"numpy", "llvmlite"} <= basic.keys()
    assert not basic.keys() & {"pandas", "onnx", "ansible-core"}
    assert requirements_of(["MNN", "--index-url=x", "six"]).keys() - basic.keys() == {"mnn"}
