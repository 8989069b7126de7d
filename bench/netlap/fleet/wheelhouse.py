"""The libraries that a host needs, gathered on the controller so that the host needs no internet access.

The playbook runs this module for each host that lacks some. It reads what the host asks for on standard
input, and prints the name of the archive among the files to copy.
"""

import email
import fcntl
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated

import pydantic
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from netlap.fleet import added_engines, driver
from netlap_engine import NetlapError, UsageError
from netlap_engine.internal import cache

# A host only measures. These would more than double what it is sent.
_ONLY_FOR_REPORTS = ("jinja2", "matplotlib", "pandas", "scipy")
_OLDER_MANYLINUX_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}

Requirements = dict[str, list[str]]  # by package


class Platform(pydantic.BaseModel, frozen=True):
    python: tuple[int, int, int]
    machine: Annotated[str, pydantic.Field(pattern=r"^\w+$")]
    glibc_minor: Annotated[int, pydantic.Field(lt=1000)] | None  # None for musl

    @property
    def python_version(self) -> str:
        return ".".join(map(str, self.python))

    def describe(self) -> str:
        library = "musl" if self.glibc_minor is None else f"glibc 2.{self.glibc_minor}"
        return f"Python {self.python_version} on {self.machine} with {library}"

    def tags(self) -> list[str]:
        """All of them, the newest first: pip takes each literally."""
        systems = ["musllinux_1_2", "musllinux_1_1"] if self.glibc_minor is None else []
        for minor in range(self.glibc_minor or 0, 4, -1):
            systems += filter(None, [f"manylinux_2_{minor}", _OLDER_MANYLINUX_NAMES.get(minor)])
        return [f"{system}_{self.machine}" for system in [*systems, "linux"]]

    def select(self, requirements: Iterable[str], extras: Iterable[str] = ()) -> Iterator[Requirement]:
        """Those that apply to it, without their markers, which pip would judge by the controller."""
        environment = {
            "python_version": ".".join(map(str, self.python[:2])),
            "python_full_version": self.python_version,
            "implementation_version": self.python_version,
            "platform_machine": self.machine,
            "sys_platform": "linux",
            "platform_system": "Linux",
        }
        for requirement in map(Requirement, requirements):
            marker, requirement.marker = requirement.marker, None
            if marker is None or any(marker.evaluate({**environment, "extra": e}) for e in ("", *extras)):
                yield requirement


def requirements_of(optional: Iterable[str] = ()) -> Requirements:
    """What netlap declares for measuring, and for these packages of its extras or of added engines."""
    wanted = set(map(canonicalize_name, optional))
    if "onnx" in wanted:
        wanted.add(canonicalize_name("ml_dtypes"))  # its dependency, of which the extra excludes a release
    found = defaultdict(list)
    for text in metadata.requires("netlap") or ():
        requirement = Requirement(text)
        name = canonicalize_name(requirement.name)
        of_an_extra = "extra ==" in str(requirement.marker)
        needed = name in wanted if of_an_extra else name not in _ONLY_FOR_REPORTS
        if needed:
            found[str(name)].append(text)
    for text in added_engines.all_requirements():
        if (name := canonicalize_name(Requirement(text).name)) in wanted - {"netlap"}:
            found[str(name)].append(text)
    return dict(found)


def gather(requirements: Requirements, platform: Platform) -> Path:
    """An archive of the wheels, pip's among them. It is cached, and hosts of one kind share it."""
    key = json.dumps([requirements, platform.model_dump()], sort_keys=True)
    folder = cache.cache_folder().absolute() / "fleet"
    archive = folder / f"wheels-{hashlib.sha256(key.encode()).hexdigest()[:16]}.zip"
    folder.mkdir(parents=True, exist_ok=True)
    with archive.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not zipfile.is_zipfile(archive):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                wheels = _download_all(requirements, platform, Path(scratch))
                with zipfile.ZipFile(partial := Path(scratch, "partial"), "w") as file:
                    for wheel in wheels:
                        file.write(wheel, wheel.name)
                    file.writestr("requirements.json", json.dumps(requirements))
                partial.replace(archive)
    return archive


def _download_all(requirements: Requirements, platform: Platform, scratch: Path) -> list[Path]:
    """Again, until the wheels' own requirements are met as the host sees them."""
    extras = metadata.metadata("netlap").get_all("Provides-Extra") or ()
    declared = [text for texts in requirements.values() for text in texts]
    wanted = {"pip", *map(str, platform.select(declared, extras))}
    while True:
        wheels = _download(sorted(wanted), platform, Path(tempfile.mkdtemp(dir=scratch)))
        unmet = _unmet(wheels, platform)
        if unmet <= wanted:
            return wheels
        wanted |= unmet


def _download(wanted: Sequence[str], platform: Platform, folder: Path) -> list[Path]:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--only-binary=:all:"]
    command += [f"--dest={folder}", "--implementation=cp", f"--python-version={platform.python_version}"]
    command += [f"--platform={tag}" for tag in platform.tags()]
    done = subprocess.run([*command, *wanted], cwd=folder, capture_output=True, errors="replace")
    if done.returncode != 0:
        errors = [line for line in done.stderr.splitlines() if line.startswith("ERROR: ")]
        cause = (errors or done.stderr.splitlines() or ["pip failed"])[-1].removeprefix("ERROR: ")
        raise UsageError(
            f"the controller cannot gather wheels for {platform.describe()}: {cause}; "
            "PIP_EXTRA_INDEX_URL or PIP_FIND_LINKS can name another source"
        )
    return sorted(folder.glob("*.whl"))


def _unmet(wheels: Sequence[Path], platform: Platform) -> set[str]:
    described = [_metadata(wheel) for wheel in wheels]
    versions = {canonicalize_name(each["Name"][0]): each["Version"][0] for each in described}
    unmet = set()
    for needed in platform.select(text for each in described for text in each["Requires-Dist"]):
        version = versions.get(canonicalize_name(needed.name))
        if version is None or not needed.specifier.contains(version, prereleases=True):
            unmet.add(str(needed))
    return unmet


def _metadata(wheel: Path) -> Mapping[str, list[str]]:
    with zipfile.ZipFile(wheel) as file:
        name = next(n for n in file.namelist() if n.endswith(".dist-info/METADATA") and n.count("/") == 1)
        message = email.message_from_bytes(file.read(name))
    return {key: message.get_all(key, []) for key in ("Name", "Version", "Requires-Dist")}


def main() -> None:
    """The host only names packages: what pip is asked for comes from netlap's own metadata."""
    asked = driver.unpack(sys.stdin.read())
    try:
        archive = gather(requirements_of(asked["packages"]), Platform.model_validate(asked["platform"]))
    except (NetlapError, OSError) as error:
        sys.exit(str(error))
    link = Path(os.environ[driver.WORK], "files", f"{archive.stem}-{os.getpid()}")
    link.symlink_to(archive)
    print(link.name)


if __name__ == "__main__":
    main()
