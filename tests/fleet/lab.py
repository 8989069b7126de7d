"""Hosts for a fleet: an sshd each on loopback, with throwaway keys and homes, and an ssh configuration."""

import contextlib
import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from tests.bench.harness import TINY, is_gone, start, wait_until
from tests.prerequisites import missing

PATIENCE_S = 400  # an installation on a busy machine
TINY_WEIGHTS = 8 * 4 + 8 * 3 * 9 + 10 + 10 * 8


class Board:
    def __init__(self, lab, name, cpus, home, environment):
        self.name, self.home, self.port = name, lab.folder / home, _free_port()
        self.netlap = self.home / ".local/share/netlap"
        self.home.mkdir()
        self._cpus, self._config = cpus, lab.folder / f"{name}.sshd"
        path = f"{Path(sys._base_executable).parent}:/usr/bin:/bin"
        variables = {"HOME": self.home, "PATH": path, **environment}
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": lab.folder / "host_key",
            "AuthorizedKeysFile": lab.folder / "user_key.pub",
            "AuthenticationMethods": "publickey",
            "LogLevel": "VERBOSE",
            "PidFile": "none",
            "StrictModes": "no",
            "Subsystem": "sftp internal-sftp",
            "SetEnv": " ".join(f'"{key}={value}"' for key, value in variables.items()),
        }
        self._config.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        self.boot()

    def boot(self):
        command = [_sshd(), "-D", "-f", self._config, "-E", self._config.with_suffix(".log")]
        self._server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        if self._cpus:
            os.sched_setaffinity(self._server.pid, self._cpus)
        wait_until(self._answers)

    def cut_connections(self):
        """Kill everything that sshd has started, but not what has left its session."""
        self._kill(set(self.processes()) - set(self._sweep_family()))

    def power_off(self):
        victims = [*self._sweep_family(), *self.processes()]
        self._server.kill()
        self._server.wait()
        self._kill(victims)

    def sweep(self):
        """The process that measures here, if there is one."""
        for process in psutil.process_iter(["cmdline", "cwd"]):
            inside = Path(process.info["cwd"] or "/").is_relative_to(self.home)
            if inside and "netlap.fleet.on_host" in (process.info["cmdline"] or ()):
                return process
        return None

    def rounds(self):
        return [each for path in self.netlap.glob("sweeps/*/results.jsonl") for each in lines(path, "round")]

    def processes(self):
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._server.pid).children(recursive=True)
        return []

    def sessions(self):
        """How many commands and copies sshd has been asked for."""
        return self._config.with_suffix(".log").read_text().count("Starting session")

    def _sweep_family(self):
        """Empty for a sweep that is not detached, which would die with its connection."""
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if (sweep := self.sweep()) and os.getsid(sweep.pid) == sweep.pid:
                return [sweep, *sweep.children(recursive=True)]
        return []

    def _kill(self, processes):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        wait_until(lambda: all(is_gone(process.pid) for process in processes))

    def _answers(self):
        assert self._server.poll() is None, self._config.with_suffix(".log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Lab(contextlib.ExitStack):
    """Nothing of the user's is read or written: no ~/.ssh, no ansible.cfg, no ~/.ansible."""

    def __init__(self, folder):
        super().__init__()
        _sshd()
        self.folder = folder
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "ansible.cfg").write_text("[defaults]\n")
        self._append("known_hosts", "")
        self._append(
            "ssh_config",
            f"User {getpass.getuser()}\nHostName 127.0.0.1\nIdentityFile {folder / 'user_key'}\n"
            f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder / 'known_hosts'}\n"
            "GlobalKnownHostsFile none\n",
        )
        # For sockets, whose paths must be short, and for what a killed controller leaves behind.
        scratch = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        config = shlex.quote(str(folder / "ssh_config"))
        self.environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith(("ANSIBLE_", "SSH_"))},
            "ANSIBLE_CONFIG": str(folder / "ansible.cfg"),
            "ANSIBLE_HOME": str(folder / "ansible"),
            "ANSIBLE_REMOTE_TMP": str(folder / "ansible-remote"),
            "ANSIBLE_SSH_ARGS": f"-F {config} -o ControlMaster=auto -o ControlPersist=10s",
            "ANSIBLE_SSH_CONTROL_PATH_DIR": scratch,
            "TMPDIR": scratch,
        }

    def board(self, name, cpus=None, home=None, trusted=True, environment=None):
        board = Board(self, name, cpus, home or name, environment or {})
        self.callback(board.power_off)
        self._append("ssh_config", f"Host {name}\n  Port {board.port}\n")
        if trusted:
            key = (self.folder / "host_key.pub").read_text()
            self._append("known_hosts", f"[127.0.0.1]:{board.port} {key}")
        return board

    def dead_host(self, name):
        """A port that is ours for as long as the lab lasts, and on which nothing listens."""
        held = self.enter_context(socket.socket())
        held.bind(("127.0.0.1", 0))
        self._append("ssh_config", f"Host {name}\n  Port {held.getsockname()[1]}\n")

    def start(self, *arguments, command="run", **environment):
        process = start("main", command, *arguments, cwd=self.folder, env={**self.environment, **environment})
        self.callback(process.kill)
        return process

    def run(self, *arguments, **environment):
        return finish(self.start(*arguments, **environment))

    def _append(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(text)


def finish(process):
    """Its exit status, standard output and standard error."""
    out, err = process.communicate(timeout=PATIENCE_S)
    return process.returncode, out, err


def lines(path, kind):
    """A result file's whole lines of one type, as they stand: netlap's reader would hide a repeated round."""
    records = map(json.loads, path.read_text().split("\n")[:-1])
    return [record for record in records if record["type"] == kind]


def write_model(folder, name="tiny"):
    (folder / f"{name}.cfg").write_text(TINY)
    values = np.random.default_rng(0).uniform(0.1, 1, TINY_WEIGHTS).astype("<f4")
    (folder / f"{name}.weights").write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.tobytes())
    return f"{name}.cfg"


def count_rounds(path):
    hosts = {session["id"]: session["host"] for session in lines(path, "session")}
    return Counter((hosts[r["session"]], r["cell"]["cpus"], r["round"]) for r in lines(path, "round"))


def phases(err, host):
    shown = (line.split(" ", 1)[1] for line in err.splitlines() if line[:1].isdigit())
    return [line.split(": ")[1] for line in shown if line.startswith(f"{host}: ")]


def _sshd():
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        missing("sshd is not installed (Debian's openssh-server)")
    if os.geteuid() == 0 and not Path("/run/sshd").is_dir():
        missing("sshd needs the folder /run/sshd to run as root")
    return program


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
