"""What a plan is made for."""

from dataclasses import dataclass

from netlap_engine.backends.cpu.isa import InstructionSet
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.rounding import ceil_div
from netlap_engine.topology import Caches

TASKS_PER_THREAD = 4  # enough to even out unequal cores; more only costs locality
LEAST_TASK = 4096  # elements; a smaller task takes less time than handing it to another core


@dataclass(frozen=True)
class Machine:
    arithmetic: Arithmetic  # that of the precision asked for
    caches: Caches
    threads: int
    winograd_limit: int | None = None  # to save memory, layers with more bytes of weights do without it

    @property
    def isa(self) -> InstructionSet:
        return self.arithmetic.isa

    def per_task(self, units: int, elements_each: int) -> int:
        """How many of `units` simple, equal pieces of work make a task."""
        if self.threads == 1:
            return units
        return min(units, max(ceil_div(units, self.threads * TASKS_PER_THREAD), LEAST_TASK // elements_each))
