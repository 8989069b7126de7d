"""A sweep across a fleet, as the controller sees it: a job for each host, and one result file."""

import contextlib
import dataclasses
import hashlib
import tempfile
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from netlap.fleet import driver
from netlap.fleet.cargo import load_cargo
from netlap.fleet.hosts import find_hosts, split_names
from netlap.fleet.own_wheel import write_own_wheel
from netlap.measure.driver.history import Earlier, require_unchanged
from netlap.measure.planning.identity import file_digest
from netlap.measure.planning.sweep import make_sweep, overridden
from netlap.measure.planning.sweep_file import with_sweep_file
from netlap.results import records
from netlap.results.keeper import Keeper
from netlap.results.merge import lacking
from netlap.results.paths import default_path
from netlap.results.reader import Records, read_records
from netlap.results.records import Cell, Fleet
from netlap.results.writer import encode
from netlap.text import user_path
from netlap_engine import NetlapError, NetlapWarning, UsageError

_RESULTS = "results.jsonl"  # in the sweep's folder on a host
_ENDINGS = ("done", "failed", "unreachable", "connection lost")  # of a host's phases


@dataclass
class HostState:
    name: str
    key: str  # names the sweep's folder on the host, and what is fetched from it
    phase: str = "connecting"
    problem: str | None = None
    notes: list[str] = field(default_factory=list)
    measured: bool = False
    rounds_planned: int = 0
    cells: list[tuple[Cell, str | None]] = field(default_factory=list)  # in a dry run; with their cores


class FleetRun:
    """Checked and planned on the controller. No host is contacted and nothing is written until `run`."""

    def __init__(
        self,
        options: Mapping[str, object],
        on: Sequence[str] = (),
        inventory: str | None = None,
        out: str | None = None,
        resume: bool = False,
    ) -> None:
        """With `resume`, what is not given is as the file has it, the hosts included."""
        driver.require_ansible()
        given = with_sweep_file(options)
        if "host" in given:
            raise UsageError("--host does not go with --on or --inventory, which give each host its name")
        self._earlier = Earlier(out, resume, any_options=bool(given))
        self._records = self._earlier.records
        self.path = Path(out) if out is not None else default_path("fleet")

        previous = self._records.fleets[-1] if self._records.fleets else None
        self._sweep = make_sweep(overridden(self._earlier_options(), given))
        names = split_names(on)
        if previous is not None:
            self._require_same_method(previous)
            names = names or ([] if inventory else list(previous.hosts))
            inventory = inventory or previous.inventory
        source = None if inventory is None else user_path(inventory).absolute()
        self._hosts = find_hosts(names, source)
        self._cargo = load_cargo(self._sweep)
        self._fleet = Fleet(
            sweep=previous.sweep if previous else uuid.uuid4().hex[:16],
            hosts=tuple(self._hosts.names.values()),
            inventory=None if source is None else str(source),
            time=records.now(),
            options=self._sweep.options(),
        )
        self._states = {
            alias: HostState(name, hashlib.sha256(f"{self._fleet.sweep} {name}".encode()).hexdigest()[:16])
            for alias, name in self._hosts.names.items()
        }
        self.notes = []
        if left := [name for name in (previous.hosts if previous else ()) if name not in self._fleet.hosts]:
            self.notes.append(f"this leaves out {', '.join(left)}; to collect from them, name them again")

    @property
    def hosts(self) -> list[HostState]:
        return list(self._states.values())

    def run(self, show: Callable[[HostState], None], dry_run: bool = False) -> None:
        """`show` hears of each change of phase. A host's rounds are in the file once they are collected."""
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
                _advance(host, event, dry_run)
                if host.phase != before:
                    show(host)

            for host in self.hosts:
                show(host)
            last_words = driver.run_playbook(self._hosts.inventory, jobs, work, tell)
        for host in self.hosts:
            if host.phase not in _ENDINGS:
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
        for name, now in dataclasses.asdict(self._sweep.method).items():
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
        jobs: dict[str, object] = {}
        for alias, host in self._states.items():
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
                "order": {"options": options, "out": _RESULTS, "dry_run": dry_run},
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


def _advance(host: HostState, event: driver.Event, dry_run: bool) -> None:
    if event.kind == "phase":
        host.phase = event.text
    elif event.kind == "unreachable":
        host.phase = "unreachable" if host.phase == "connecting" else "connection lost"
        host.problem = event.text or "ssh gave no reason"
    elif event.kind == "failed":
        host.phase, host.problem = "failed", event.text
    elif event.kind == "measured":
        outcome = driver.unpack(event.text)
        host.measured, host.problem = True, outcome.get("error")
        host.notes, host.rounds_planned = outcome.get("notes", []), outcome.get("rounds", 0)
        host.cells = [(Cell(**cell), cores) for cell, cores in outcome.get("cells", ())]
        if not outcome["has_results"]:
            host.phase = "failed" if host.problem else "done"
    elif event.kind == "collected" and host.measured:
        host.phase = "failed" if host.problem else "done"
