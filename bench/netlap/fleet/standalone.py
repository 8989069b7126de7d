"""The sweep of one host that has no Python, driven from here."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from netlap.fleet.host_work import HostWork
from netlap.fleet.states import HostState
from netlap.measure.driver.site import Unreachable
from netlap.measure.planning.pairs import Rules
from netlap.measure.planning.sweep import Sweep
from netlap.standalone.connections import Connection
from netlap.standalone.link import Link
from netlap.standalone.site import RemoteSite
from netlap_engine import NetlapError


def drive(
    host: HostState,
    connection: Connection,
    sweep: Sweep,
    rules: Rules | None,
    out: Path,
    dry_run: bool,
    show: Callable[[HostState], None],
) -> Path:
    """Each round goes into `out` as it ends. Returns where the results are afterwards."""
    options = {**sweep.options(), "host": host.name}
    if not sweep.model:
        options["models"] = options.get("models", list(sweep.listed_models))
    work = None
    with tempfile.TemporaryDirectory(prefix="netlap-") as folder:
        try:
            work = HostWork(options, rules, out, RemoteSite(Link(connection, Path(folder))))
            host.notes += work.notes
            host.rounds_planned = work.rounds
            if dry_run:
                host.cells = work.cells
            else:
                host.phase = "measuring"
                show(host)
                work.job.run()
            host.phase = "done"
        except Unreachable as error:
            host.phase, host.problem = "connection lost" if work else "unreachable", str(error)
        except NetlapError as error:
            host.phase, host.problem = "failed", str(error)
    show(host)
    return work.job.path if work else out
