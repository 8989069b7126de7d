"""A device's shell, over ssh or adb. Only POSIX's commands are assumed, as toybox and BusyBox have them."""

import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from netlap.measure.driver.site import Unreachable
from netlap_engine import UsageError

ADB = "adb:"
_PATIENCE_S = 60


class Connection(ABC):
    folder: str  # netlap's own on the device, as the shell is to expand it

    @abstractmethod
    def command(self, script: str) -> list[str]: ...

    def in_folder(self, script: str) -> str:
        return f"mkdir -p {self.folder} && cd {self.folder} && {script}"

    def ask(self, script: str, source: IO[bytes] | None = None) -> subprocess.CompletedProcess[str]:
        """Raises Unreachable unless it was the script that failed."""
        done = self._run(self.command(script), source)
        if done.returncode:
            self.require_reachable()
        return done

    def require_reachable(self) -> None:
        if (done := self._run(self.command("true"))).returncode:
            raise Unreachable(self._cause(last_words(done)))

    def send(self, path: Path, name: str) -> subprocess.CompletedProcess[str]:
        with path.open("rb") as source:
            return self.ask(self.in_folder(f"cat >{name}"), source)

    def _cause(self, said: str) -> str:
        return said or "the connection ended without a message"

    def _run(self, command: list[str], source: IO[bytes] | None = None) -> subprocess.CompletedProcess[str]:
        """A copy may take any time."""
        if shutil.which(command[0]) is None:
            raise UsageError(f"{command[0]} is not installed on this computer")
        patience = None if source or "push" in command else _PATIENCE_S
        try:
            return subprocess.run(
                command,
                stdin=source or subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=patience,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"it has not answered for {_PATIENCE_S} s") from None


def last_words(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join((done.stderr or done.stdout).split())[-400:]


class Ssh(Connection):
    """`variables` are a host's in Ansible's words. The rest comes from the user's ssh configuration."""

    def __init__(self, name: str, variables: Mapping[str, object]) -> None:
        home = str(variables.get("netlap_home", "~/.local/share/netlap"))
        self.folder = (
            '"$HOME"' + shlex.quote(home[1:]) if home.startswith("~/") else shlex.quote(home)
        ) + "/standalone"
        self._options = ["-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=15"]
        for flag, variable in (
            ("-l", "user"),
            ("-p", "port"),
            ("-i", "ssh_private_key_file"),
            ("-i", "private_key_file"),
        ):
            if value := variables.get(f"ansible_{variable}"):
                self._options += [flag, str(value)]
        try:
            self._options += shlex.split(str(variables.get("ansible_ssh_common_args", "")))
        except ValueError as error:
            raise UsageError(f"{name}: bad ansible_ssh_common_args: {error}") from None
        self._host = str(variables.get("ansible_host", name))

    def command(self, script: str) -> list[str]:
        return ["ssh", *self._options, "--", self._host, f"sh -c {shlex.quote(script)}"]


class Adb(Connection):
    folder = '"${TMPDIR:-/data/local/tmp}"/netlap'  # the one place where its shell may run a program

    def __init__(self, name: str) -> None:
        if not (serial := name.removeprefix(ADB)):
            raise UsageError("write adb:SERIAL, with a serial number from `adb devices`")
        self._adb = ["adb", "-s", serial]

    def command(self, script: str) -> list[str]:
        return [*self._adb, "shell", "-T", script]

    def send(self, path: Path, name: str) -> subprocess.CompletedProcess[str]:
        folder = self.ask(self.in_folder("pwd"))
        done = (
            folder
            if folder.returncode
            else self._run([*self._adb, "push", str(path), f"{folder.stdout.strip()}/{name}"])
        )
        if done.returncode:
            self.require_reachable()
        return done

    def _cause(self, said: str) -> str:
        if "unauthorized" in said:
            return "it has not authorised this computer; unlock it, and allow USB debugging"
        if any(words in said for words in ("not found", "offline", "no devices", "closed")):
            return f"adb does not see it ({said.rpartition(': ')[2]}); check the cable and `adb devices`"
        return super()._cause(said)
