"""A device without Python as the site of a sweep."""

from typing import Any

from netlap.measure.driver.rig import Rig
from netlap.measure.driver.site import Site
from netlap.measure.planning.pairs import Rules
from netlap.measure.planning.plan import SweepPlan, make_plan
from netlap.measure.planning.sweep import Sweep
from netlap.standalone.link import Link
from netlap.standalone.remote_rig import RemoteRig
from netlap_engine import GpuSurvey, UsageError


def require_possible(sweep: Sweep, rules: Rules | None = None) -> None:
    """What netlap-run cannot do is refused before any device is reached."""
    lacking = {f"--device {device}": device != "cpu" for device in sweep.device} | {
        f"--engine {name}": name != "netlap" for name in sweep.engines
    }
    lacking |= {"--until": bool(sweep.until), "--tune": sweep.tune, "--python": bool(rules and rules.pythons)}
    for option, is_asked in lacking.items():
        if is_asked:
            raise UsageError(
                f"{option} needs Python on the device; without it, netlap's engine runs on the CPU"
            )


class RemoteSite(Site):
    can_take_turns = False

    def __init__(self, link: Link) -> None:
        self._link, self.topology = link, link.device.topology
        self._threads: set[int] = set()

    def plan(self, sweep: Sweep) -> SweepPlan:
        plan = make_plan(sweep, self.topology, lambda: GpuSurvey((), ()))
        self._threads |= {planned.seat.threads or 1 for planned in plan.cells}
        return plan

    def machine(self) -> dict[str, Any]:
        return self._link.device.machine() | self._link.android

    def make_rig(self, *arguments: Any, **options: Any) -> Rig:
        return RemoteRig(self._link, self._link.device.target(self._threads), *arguments, **options)
