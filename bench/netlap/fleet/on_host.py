"""The detached process that measures on a host: `python -m netlap.fleet.on_host ORDER OUTCOME`.

Both are JSON files. The sweep is planned here, so masks and default thread counts are this machine's.
"""

import dataclasses
import json
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from netlap.measure.driver.session import SweepRun
from netlap_engine import NetlapError, NetlapWarning, UsageError
from netlap_engine.internal import Topology, cpulist, read_topology


def carry_out(options: dict[str, Any], out: str, dry_run: bool) -> dict[str, Any]:
    outcome: dict[str, Any] = {"notes": []}
    with warnings.catch_warnings(record=True) as caught:
        try:
            sweep = SweepRun(
                without_absent_cores(options, read_topology(), outcome["notes"]), out, resume=True
            )
            outcome["notes"] += sweep.plan.notes
            outcome["rounds"] = len(sweep.pending())
            if dry_run:
                outcome["cells"] = [
                    (dataclasses.asdict(planned.cell), planned.seat.placement.cores)
                    for planned in sweep.plan.cells
                ]
            else:
                sweep.run()
        except NetlapError as error:
            outcome["error"] = str(error)
        except KeyboardInterrupt:
            outcome["error"] = "the sweep was stopped on the host"
    outcome["notes"] += [str(each.message) for each in caught if issubclass(each.category, NetlapWarning)]
    return outcome


def without_absent_cores(options: dict[str, Any], topology: Topology, notes: list[str]) -> dict[str, Any]:
    """So that `--cpus big,little` suits a fleet in which only some boards have little cores."""
    absent = {}
    for mask in options.get("cpus", ()):
        try:
            topology.mask(mask)
        except UsageError as error:
            if isinstance(cpulist.parse_mask(mask), str):
                absent[mask] = f"left out: {error}"
    kept = [mask for mask in options.get("cpus", ()) if mask not in absent]
    if not kept:
        return options
    notes += absent.values()
    return {**options, "cpus": kept}


def main() -> None:
    order, outcome = map(Path, sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a shutdown is not held against the round
    outcome.write_text(json.dumps(carry_out(**json.loads(order.read_text()))))


if __name__ == "__main__":
    main()
