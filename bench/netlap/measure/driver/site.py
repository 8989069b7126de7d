"""Where a sweep is measured."""

from typing import Any

from netlap.measure.driver.rig import Rig
from netlap.measure.planning.plan import SweepPlan, make_plan
from netlap.measure.planning.sweep import Sweep
from netlap.system import fingerprint
from netlap_engine import NetlapError
from netlap_engine.internal import read_topology


class Unreachable(NetlapError):
    """It ends a device's sweep. A loose cable is likelier than a deadly cell, so no round is blamed."""


class Site:
    """This machine. A subclass stands for a device that is driven from here."""

    can_take_turns = True

    def __init__(self) -> None:
        self.topology = read_topology()

    def plan(self, sweep: Sweep) -> SweepPlan:
        return make_plan(sweep, self.topology)

    def machine(self) -> dict[str, Any]:
        return fingerprint.machine(self.topology)

    def make_rig(self, *arguments: Any, **options: Any) -> Rig:
        return Rig(*arguments, **options)
