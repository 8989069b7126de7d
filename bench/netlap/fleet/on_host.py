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

from netlap.fleet.host_work import HostWork
from netlap.measure.driver.site import Site
from netlap.measure.planning.pairs import Rules
from netlap_engine import NetlapError, NetlapWarning


def carry_out(
    options: dict[str, Any], out: str, dry_run: bool, rules: dict[str, Any] | None = None
) -> dict[str, Any]:
    outcome: dict[str, Any] = {"notes": []}
    with warnings.catch_warnings(record=True) as caught:
        try:
            work = HostWork(options, Rules(**rules) if rules else None, Path(out), Site())
            outcome |= {"notes": work.notes, "rounds": work.rounds}
            if dry_run:
                outcome["cells"] = [(dataclasses.asdict(cell), cores) for cell, cores in work.cells]
            else:
                work.job.run()
        except NetlapError as error:
            outcome["error"] = str(error)
        except KeyboardInterrupt:
            outcome["error"] = "the sweep was stopped on the host"
    outcome["notes"] += [str(each.message) for each in caught if issubclass(each.category, NetlapWarning)]
    return outcome


def main() -> None:
    order, outcome = map(Path, sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a shutdown is not held against the round
    outcome.write_text(json.dumps(carry_out(**json.loads(order.read_text()))))


if __name__ == "__main__":
    main()
