"""A sweep across a fleet, as the controller sees it: a job for each host, and one result file."""

import contextlib
import dataclasses
import hashlib
import tempfile
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from netlap.fleet import driver
from netlap.fleet.cargo import load_cargo
from netlap.fleet.hosts import find_hosts, split_names
from netlap.fleet.own_wheel import write_own_wheel
from netlap.fleet.standalone import drive
from netlap.fleet.states import ENDINGS, HostState, advance
from netlap.measure.driver.history import Earlier, require_no_comparison, require_unchanged
from netlap.measure.planning.identity import file_digest
from netlap.measure.planning.pairs import Rules
from netlap.measure.planning.sweep import make_sweep, overridden
from netlap.measure.planning.sweep_file import with_sweep_file
from netlap.results import records
from netlap.results.keeper import Keeper
from netlap.results.merge import lacking
from netlap.results.paths import default_path
from netlap.results.reader import Records, read_records
from netlap.results.records import Fleet
from netlap.results.writer import encode
from netlap.standalone.connections import ADB, Adb, Connection, Ssh
from netlap.standalone.site import require_possible
from netlap.text import user_path
from netlap_engine import NetlapError, NetlapWarning, UsageError
from netlap_engine.internal import bundle

_RESULTS = "results.jsonl"  # in the sweep's folder on a host


class FleetRun:
    """Checked and planned on the controller. No host is contacted and nothing is written until `run`."""

    def __init__(
        self,
        options: Mapping[str, object],
        on: Sequence[str] = (),
        inventory: str | None = None,
        out: str | None = None,
        resume: bool = False,
        standalone: bool = False,
        rules: Rules | None = None,
    ) -> None:
        """With `resume`, what is not given is as the file has it, the hosts included.

        With `rules`, each host makes a comparison.
        """
        given = with_sweep_file(options)
        if "host" in given:
            raise UsageError("--host does not go with --on or --inventory, which give each host its name")
        self._earlier = Earlier(out, resume, any_options=bool(given))
        self._records = self._earlier.records
        require_no_comparison(self._records, out)
        self.path = Path(out) if out is not None else default_path("fleet")

        previous = self._records.fleets[-1] if self._records.fleets else None
        self.sweep = make_sweep(overridden(self._earlier_options(), given))
        names = split_names(on)
        if previous is not None:
            self._require_same_method(previous)
            names = names or ([] if inventory else list(previous.hosts))
            inventory = inventory or previous.inventory
            standalone = standalone or previous.standalone
        phones = [name for name in names if name.startswith(ADB)]
        names = [name for name in names if name not in phones]
        if phones or standalone:
            require_possible(self.sweep, rules)
            bundle.require_linker()
        if inventory is not None or (names and not standalone):
            driver.require_ansible()
        source = None if inventory is None else user_path(inventory).absolute()
        self._hosts = find_hosts(names, source if names or not phones else None)
        everyone = {**self._hosts.names, **{name: name for name in phones}}
        self._direct: dict[str, Connection] = {name: Adb(name) for name in phones}  # those without Python
        self._direct |= {alias: self._ssh(alias) for alias in self._hosts.names if standalone}
        self._rules = rules and dataclasses.replace(rules, hosts=len(everyone))
        self._cargo = load_cargo(self.sweep)
        self._fleet = Fleet(
            sweep=previous.sweep if previous else uuid.uuid4().hex[:16],
            hosts=tuple(everyone.values()),
            inventory=None if source is None else str(source),
            time=records.now(),
            options=self.sweep.options(),
            standalone=standalone,
        )
        self._states = {
            alias: HostState(name, hashlib.sha256(f"{self._fleet.sweep} {name}".encode()).hexdigest()[:16])
            for alias, name in everyone.items()
        }
        self.notes = []
        if left := [name for name in (previous.hosts if previous else ()) if name not in self._fleet.hosts]:
            self.notes.append(f"this leaves out {', '.join(left)}; to collect from them, name them again")

    @property
    def hosts(self) -> list[HostState]:
        return list(self._states.values())

    def run(self, show: Callable[[HostState], None], dry_run: bool = False) -> None:
        """`show` hears of each change of phase. A host's rounds are in the file once they are collected."""
        for host in self.hosts:
            show(host)
        if self._states.keys() - self._direct.keys():
            self._run_playbook(show, dry_run)
        elif not dry_run:
            with self._earlier.open(self.path) as writer:
                writer.write(self._fleet)
        for alias, connection in self._direct.items():  # in turn, since this computer compiles for each
            self.path = drive(
                self._states[alias], connection, self.sweep, self._rules, self.path, dry_run, show
            )

    def _ssh(self, alias: str) -> Ssh:
        return Ssh(alias, self._hosts.variables.get(alias, {}))

    def _do_without_python(self, alias: str) -> None:
        """If the host's failure, the sweep and this computer allow it."""
        host = self._states[alias]
        if host.phase != "failed" or not driver.lacks_python(host.problem or ""):
            return
        try:
            require_possible(self.sweep, self._rules)
            bundle.require_linker()
        except UsageError as error:
            host.problem = f"{host.problem}. It cannot run standalone: {error}"
            return
        host.notes.append(f"it ran standalone, since: {host.problem}")
        host.phase, host.problem = "no usable Python, so it will run standalone", None
        self._direct[alias] = self._ssh(alias)

    def _run_playbook(self, show: Callable[[HostState], None], dry_run: bool) -> None:
        with contextlib.ExitStack() as stack:
            work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netlap-")))
            jobs = self._jobs(work, dry_run)
            writer = None if dry_run else stack.enter_context(self._earlier.open(self.path))
            if writer is not None:
                writer.write(self._fleet)

            def tell(event: driver.Event) -> None:
                host = self._states[event.host]
                before = host.phase
                if event.kind == "collected" and writer is not None:
                    self._collect(host, work / f"{host.key}.jsonl", writer)
                    self.path = writer.path
                advance(host, event, dry_run)
                self._do_without_python(event.host)
                if host.phase != before:
                    show(host)

            last_words = driver.run_playbook(self._hosts.inventory, jobs, work, tell)
        for alias, host in self._states.items():
            if host.phase not in ENDINGS and alias not in self._direct:
                host.phase, host.problem = "failed", f"Ansible stopped early: {last_words or 'no message'}"
                show(host)

    def _earlier_options(self) -> dict[str, Any]:
        """A sweep that was begun on this machine alone can be taken to a fleet."""
        if self._records.fleets:
            return self._records.fleets[-1].options
        measured = [each for each in self._records.sessions.values() if each.origin == "measured"]
        return {k: v for k, v in measured[-1].options.items() if k != "host"} if measured else {}

    def _require_same_method(self, previous: Fleet) -> None:
        """Each host would refuse it too, but by then the file would hold the wrong options."""
        earlier = dataclasses.asdict(make_sweep(previous.options).method)
        for name, now in dataclasses.asdict(self.sweep.method).items():
            require_unchanged(name, earlier[name], now)

    def _jobs(self, work: Path, dry_run: bool) -> dict[str, object]:
        from netlap.fleet.wheelhouse import requirements_of  # it needs the fleet extra

        (work / "files").mkdir()

        def stage(path: Path) -> str:
            checksum = file_digest(path).hex()
            with contextlib.suppress(FileExistsError):
                (work / "files" / checksum).symlink_to(path)
            return checksum

        wheel = write_own_wheel(work, list(self._cargo.engines.values()))
        build = {"name": wheel.name, "checksum": stage(wheel)}
        files = {name: stage(path) for name, path in self._cargo.files.items()}
        requirements = requirements_of(self._cargo.packages)
        rules = self._rules and dataclasses.asdict(self._rules)
        jobs: dict[str, object] = {}
        for alias, host in self._states.items():
            if alias in self._direct:
                continue
            collected = {}
            if earlier := list(lacking(Records(), self._records.of_host(host.name))):
                (copy := work / f"{host.key}.collected").write_bytes(b"".join(map(encode, earlier)))
                collected[_RESULTS] = stage(copy)
            options = {**self._cargo.options, "host": host.name}
            job = {
                "key": host.key,
                "wheel": build,
                "requirements": requirements,
                "files": files,
                "collected": collected,
                "order": {"options": options, "out": _RESULTS, "dry_run": dry_run, "rules": rules},
            }
            checksums = [build["checksum"], *files.values(), *collected.values()]
            jobs[alias] = {
                "key": host.key,
                "base64": driver.pack(job),
                "checksums": checksums,
                "dry_run": dry_run,
            }
        return jobs

    def _collect(self, host: HostState, fetched: Path, writer: Keeper) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", NetlapWarning)  # of a torn line, which the host tells of
                found = read_records(fetched).of_host(host.name)
        except NetlapError as error:
            host.problem = f"its results cannot be read: {str(error).replace(str(fetched), _RESULTS)}"
            return
        for record in list(lacking(self._records, found)):
            writer.write(record)
            self._records.add(record)
