"""A real adbd in a network namespace of its own, whose shell is mksh with toybox's commands."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.bench.harness import CHECKOUT, wait_until
from tests.prerequisites import missing

TOOLS = CHECKOUT / ".tools/android"
SERIAL = "127.0.0.1:5555"
GETPROP = "case $1 in *t.model) echo Phone 9;; *soc.model) echo SM8650;; *release) echo 15;; esac"
DUMPSYS = """[ $1 = battery ] && printf "  USB powered: true\\n  level: 80\\n  scale: 100\\n"
[ $1 = thermalservice ] && echo 'Thermal Status: 2'"""


def script(path, text, shell="/bin/sh"):
    path.write_text(f"#!{shell}\n{text}\n")
    path.chmod(0o755)


def tool(name):
    return next(path for path in TOOLS.rglob(name) if "bin" in path.parent.name and path.is_file())


def toybox_folder(folder):
    """A PATH as Android has it, without Python."""
    if not (TOOLS / "installed").exists():
        missing("scripts/install-android has not been run")
    folder.mkdir()
    for name in subprocess.check_output([tool("toybox")], text=True).split():
        (folder / name).symlink_to(tool("toybox"))
    (folder / "sh").unlink(missing_ok=True)
    (folder / "sh").symlink_to(tool("mksh"))
    return folder


class Phone(contextlib.ExitStack):
    """`folder` gets an `adb` that reaches it, and nothing else."""

    def __init__(self, folder, disk="64m"):
        super().__init__()
        commands, self.folder = toybox_folder(folder / "system"), folder / "pc"
        if os.geteuid():
            missing("a network namespace needs root")
        script(commands / "getprop", GETPROP, tool("mksh"))
        script(commands / "dumpsys", DUMPSYS, tool("mksh"))
        (data := folder / "data").mkdir()
        script(folder / "sh", f'PATH={commands} TMPDIR={data} exec {tool("mksh")} "$@"', tool("mksh"))
        libraries = ":".join(sorted({str(path.parent) for path in TOOLS.rglob("*.so*")}))
        # Python raises the loopback interface, since `ip` need not be there.
        up = "import fcntl, socket as s, struct; "
        up += "fcntl.ioctl(s.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
        start = (
            f'{sys.executable} -c "{up}" && mount -t tmpfs -o size={disk} none {data} && '
            f"mount --bind {folder / 'sh'} {Path('/bin/sh').resolve()} && exec {tool('adbd')}"
        )
        environment = {**os.environ, "LD_LIBRARY_PATH": libraries}
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._daemon = subprocess.Popen(
            ["unshare", "-n", "-m", "bash", "-c", start], env=environment, **quiet
        )
        self.callback(self.unplug)
        wait_until(
            lambda: self._daemon.poll() is not None or psutil.Process(self._daemon.pid).name() == "adbd"
        )
        assert self._daemon.poll() is None, "adbd did not start"
        namespace = self.enter_context(Path(f"/proc/{self._daemon.pid}/ns/net").open("rb"))  # noqa: SIM115
        inside = f"nsenter --net=/proc/{os.getpid()}/fd/{namespace.fileno()}"
        self.folder.mkdir()
        script(
            self.folder / "adb",
            f'HOME={self.folder} LD_LIBRARY_PATH={libraries} exec {inside} {tool("adb")} "$@"',
        )
        self.callback(self.adb, "kill-server")
        wait_until(lambda: self.adb("connect", SERIAL) and self.adb("-s", SERIAL, "get-state") == "device\n")

    def adb(self, *words):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True, "check": False}
        return subprocess.run([self.folder / "adb", *words], **options).stdout

    def unplug(self):
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._daemon.pid).children(recursive=True):
                process.kill()
        self._daemon.kill()
        self._daemon.wait()
