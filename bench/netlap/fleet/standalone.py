"""The sweep of one host that has no Python, driven from here."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from netlap.fleet.on_host import without_absent_cores
from netlap.fleet.states import HostState
from netlap.measure.driver.session import SweepRun
from netlap.measure.driver.site import Unreachable
from netlap.measure.planning.sweep import Sweep
from netlap.standalone.connections import Connection
from netlap.standalone.link import Link
from netlap.standalone.site import RemoteSite
from netlap_engine import NetlapError


def drive(
    host: HostState,
    connection: Connection,
    sweep: Sweep,
    out: Path,
    dry_run: bool,
    show: Callable[[HostState], None],
) -> Path:
    """Each round goes into `out` as it ends. Returns where the results are afterwards."""
    options = {**sweep.options(), "host": host.name}
    if not sweep.model:
        options["models"] = options.get("models", list(sweep.listed_models))
    run = None
    with tempfile.TemporaryDirectory(prefix="netlap-") as folder:
        try:
            site = RemoteSite(Link(connection, Path(folder)))
            run = SweepRun(without_absent_cores(options, site.topology, host.notes), out, True, site)
            host.notes += run.plan.notes
            host.rounds_planned = len(run.pending())
            if dry_run:
                host.cells = [(planned.cell, planned.seat.placement.cores) for planned in run.plan.cells]
            else:
                host.phase = "measuring"
                show(host)
                run.run()
            host.phase = "done"
        except Unreachable as error:
            host.phase, host.problem = "connection lost" if run else "unreachable", str(error)
        except NetlapError as error:
            host.phase, host.problem = "failed", str(error)
    show(host)
    return run.path if run else out
