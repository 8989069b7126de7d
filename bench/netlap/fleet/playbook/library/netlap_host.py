"""The Ansible module that does the playbook's steps on a host.

It runs before netlap is installed there, so it has only the standard library, and it must get as far as
`_require_python` on a Python that is too old for netlap. Everything lies in one folder:

    lock            held by whatever installs or measures; it names the sweep
    venv/           netlap and its libraries; `installed.json` says which, and is written last
    store/          copied files, each named by its SHA-256
    sweeps/KEY/     a sweep's results, its log, and its files under the names that they have on the controller
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import hashlib
import json
import os
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

_OLDEST_PYTHON = (3, 10)
_NARROW_MACHINES = {"aarch64": "armv7l", "armv8l": "armv7l", "x86_64": "i686"}


class Refusal(Exception):
    """Its text is all that the user is shown."""


class Host:
    def __init__(self, home: Path, job: dict[str, Any]) -> None:
        self.job, self.home = job, home
        self.venv, self.store, self.folder = home / "venv", home / "store", home / "sweeps" / job["key"]
        self.python = [str(self.venv / "bin/python"), "-I"]
        self.stamp, self.results = self.venv / "installed.json", self.folder / "results.jsonl"
        self.store.mkdir(parents=True, exist_ok=True)

    def inspect(self) -> dict[str, Any]:
        """If a sweep is measuring, this leaves at once, so as not to disturb it."""
        try:
            with self._lock(wait=False):
                return {"stock": self._stock()}
        except BlockingIOError:
            own = (self.home / "lock").read_text() == self.job["key"]
            return {"busy": "still measuring" if own else "waiting for another sweep to end"}

    def wait(self) -> dict[str, Any]:
        with self._lock():
            return {"stock": self._stock()}

    def install(self, arrived: list[str]) -> dict[str, Any]:
        with self._lock():
            if not all(map(self._is_stored, arrived)):
                raise Refusal("a file changed while it was being copied")
            self._install()
        return {}

    def measure(self) -> dict[str, Any]:
        """The sweep has its own session and inherits the lock: it goes on if this process is killed."""
        order, outcome, log = (self.folder / name for name in ("order.json", "outcome.json", "log"))
        with self._lock() as lock:
            self._install()  # another controller may have put its own build here since
            self._lay_out_files()
            order.write_text(json.dumps(self.job["order"]))
            outcome.write_text("")
            with log.open("wb") as output:
                status = subprocess.call(
                    [*self.python, "-m", "netlap.fleet.on_host", order.name, outcome.name],
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    pass_fds=[lock],
                )
            told = json.loads(outcome.read_text() or "{}")
            if status != 0:
                ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
                told["error"] = f"netlap {ending}: {_last_line(log.read_bytes())} (see {log} there)"
            told["has_results"] = self._has_results()
            return {"outcome": _pack(told), "has_results": told["has_results"]}

    @contextlib.contextmanager
    def _lock(self, wait: bool = True) -> Iterator[int]:
        with (self.home / "lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            file.truncate(0)
            file.write(self.job["key"])
            file.flush()
            yield file.fileno()

    def _stock(self) -> dict[str, Any]:
        """What the host has, and what the controller must send."""
        installed = self._installed()
        checksums = dict.fromkeys([self.job["wheel"]["checksum"], *self._files().values()])
        stock = {
            "store": str(self.store),
            "results": str(self.results),
            "has_results": self._has_results(),
            "missing": [checksum for checksum in checksums if not self._is_stored(checksum)],
            "installed": self._has_libraries(installed) and installed["wheel"] == self.job["wheel"],
        }
        if not self._has_libraries(installed):
            _require_venv()
            packages = sorted({*installed["requirements"], *self.job["requirements"]})
            stock["wheels_wanted"] = _pack({"platform": _platform(), "packages": packages})
        return stock

    def _files(self) -> dict[str, str]:
        """A host that has lost its results also gets the rounds that were collected from it."""
        return {**self.job["files"], **({} if self.results.exists() else self.job["collected"])}

    def _has_results(self) -> bool:
        return self.results.exists() and not self.job["order"]["dry_run"]

    def _is_stored(self, checksum: str) -> bool:
        digest = hashlib.sha256()
        with contextlib.suppress(FileNotFoundError), (self.store / checksum).open("rb") as file:
            for piece in iter(lambda: file.read(1 << 20), b""):
                digest.update(piece)
            return digest.hexdigest() == checksum
        return False

    def _installed(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            installed: dict[str, Any] = json.loads(self.stamp.read_text())
            if installed["python"] == _interpreter() and Path(self.python[0]).exists():
                return installed
        return {"python": _interpreter(), "requirements": {}, "wheel": None}

    def _has_libraries(self, installed: dict[str, Any]) -> bool:
        return all(installed["requirements"].get(k) == v for k, v in self.job["requirements"].items())

    def _install(self) -> None:
        installed, wheels = self._installed(), self.store / "wheels.zip"
        if not self._has_libraries(installed):
            if not wheels.exists():
                raise Refusal("another netlap has just changed the installation")
            installed.update(requirements=self._make_venv(wheels), wheel=None)
        wheels.unlink(missing_ok=True)
        if installed["wheel"] != self.job["wheel"]:
            self._record({**installed, "wheel": None})
            with tempfile.TemporaryDirectory(dir=self.venv) as folder:
                wheel = Path(folder, self.job["wheel"]["name"])
                shutil.copyfile(self.store / self.job["wheel"]["checksum"], wheel)
                self._pip_install([wheel])
            self._compile()
            self._record({**installed, "wheel": self.job["wheel"]})

    def _make_venv(self, wheels: Path) -> Any:
        """pip runs from its own wheel, since Debian keeps `ensurepip` in a package that needs root."""
        import venv

        self.stamp.unlink(missing_ok=True)
        venv.create(self.venv, clear=True, symlinks=True, with_pip=False)
        with zipfile.ZipFile(wheels) as archive, tempfile.TemporaryDirectory(dir=self.venv) as name:
            folder = Path(name)
            archive.extractall(folder)
            next(folder.glob("pip-*.whl")).rename(self.venv / "pip.whl")
            self._pip_install(sorted(folder.glob("*.whl")))
            return json.loads((folder / "requirements.json").read_text())

    def _pip_install(self, wheels: list[Path]) -> None:
        options = [
            "--no-index",
            "--no-deps",
            "--force-reinstall",
            "--no-compile",
            "--no-cache-dir",
            "--quiet",
        ]
        done = subprocess.run(
            [*self.python, str(self.venv / "pip.whl/pip"), "--isolated", "install", *options, *wheels],
            env={**os.environ, "PIP_CONFIG_FILE": os.devnull, "TMPDIR": str(wheels[0].parent)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode != 0:
            raise Refusal(f"pip could not install into {self.venv}: {_last_line(done.stdout)}")

    def _compile(self) -> None:
        """Or the first round would time it. Unlike pip, this takes every core and skips most of the files."""
        unused = r"/site-packages/(pygments|.*/tests?)/"
        command = [*self.python, "-m", "compileall", "-qq", "-j0", "-x", unused, str(self.venv / "lib")]
        subprocess.call(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def _record(self, installed: dict[str, Any]) -> None:
        """After a power cut, the stamp must not vouch for files that never reached the card."""
        if installed["wheel"] is not None:
            os.sync()
        with self.stamp.open("w") as file:
            json.dump(installed, file)
            file.flush()
            os.fsync(file.fileno())

    def _lay_out_files(self) -> None:
        """As hard links, since ONNX's readers refuse external data that is a symbolic link."""
        self.folder.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.folder / "files", ignore_errors=True)
        for name, checksum in self._files().items():
            stored, target = self.store / checksum, self.folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if target == self.results:  # it is about to grow
                shutil.copyfile(stored, target.with_suffix(".partial"))
                target.with_suffix(".partial").replace(target)
            else:
                os.link(stored, target)


def _require_python() -> None:
    if sys.platform != "linux":
        raise Refusal(f"a fleet's hosts must run Linux, not {platform.system()}")
    if sys.version_info < _OLDEST_PYTHON:
        raise Refusal(
            f"netlap needs Python 3.10 or later, and {sys.executable} is {platform.python_version()}; "
            "install a newer one, and if it is not on the PATH, give it as ansible_python_interpreter in an "
            "inventory"
        )


def _require_venv() -> None:
    try:
        import venv  # noqa: F401
    except ImportError:
        package = "python{}.{}-venv".format(*sys.version_info)
        raise Refusal(f"{sys.executable} has no venv module; run there: sudo apt install {package}") from None


def _interpreter() -> list[str]:
    return [os.path.realpath(sys.executable), "{}.{}".format(*sys.version_info)]


def _platform() -> dict[str, Any]:
    """A 32-bit system on a 64-bit kernel gives the kernel's name for its machine."""
    machine = platform.machine()
    if struct.calcsize("P") == 4:
        machine = _NARROW_MACHINES.get(machine, machine)
    library, version = platform.libc_ver()
    glibc_minor = int(version.split(".")[1]) if library == "glibc" else None
    return {"python": list(sys.version_info[:3]), "machine": machine, "glibc_minor": glibc_minor}


def _pack(value: object) -> str:
    return base64.b64encode(json.dumps(value).encode()).decode()


def _last_line(output: bytes) -> str:
    lines = output.decode(errors="replace").strip().splitlines()
    return lines[-1].strip()[:500] if lines else "no message"


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "step": {"required": True, "choices": ["inspect", "wait", "install", "measure"]},
            "job": {"required": True},
            "home": {"required": True},
            "arrived": {"type": "list", "elements": "str", "default": []},
        }
    )
    given = module.params
    try:
        _require_python()
        home = Path.home() / os.path.expanduser(given["home"])  # noqa: PTH111 - Path's own raises on ~nobody
        host = Host(home, json.loads(base64.b64decode(given["job"])))
        step = given["step"]
        module.exit_json(**(host.install(given["arrived"]) if step == "install" else getattr(host, step)()))
    except (Refusal, OSError) as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
