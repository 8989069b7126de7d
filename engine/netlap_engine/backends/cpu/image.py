"""The compiler's product: launches without addresses, which the JIT and a bundle's runner both load."""

from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.lowering import Lowered
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.threads.scheduler import MAX_LAUNCHES, MAX_TASKS
from netlap_engine.backends.cpu.views import Buffer, External, Faults, Packed, RowCount
from netlap_engine.errors import UnsupportedError
from netlap_engine.passes.memory import Lifetime, plan_arena
from netlap_engine.rounding import round_up


class ProgramImage:
    """It takes no memory yet. Any number of threads can run it, though its tasks suit `machine.threads`."""

    def __init__(self, lowered: Lowered, machine: Machine) -> None:
        launches = lowered.launches
        if len(launches) > MAX_LAUNCHES or any(launch.kernel.tasks > MAX_TASKS for launch in launches):
            raise UnsupportedError(
                "the network has more layers, or a larger one, than the scheduler can count"
            )
        self.machine, self.steps, self.step_ends = machine, lowered.steps, lowered.step_ends
        self.slots = [view for launch in launches for view in launch.arguments]  # each gets an address
        self.rows = []  # of the scheduler's table: the function, its first slot, and its tasks
        self.lifetimes: dict[Buffer, Lifetime] = {}
        self.constants: list[Packed] = []
        slot = 0
        for index, launch in enumerate(launches):
            self.rows.append((launch.typed, slot, launch.kernel.tasks))
            slot += len(launch.arguments)
            for buffer in (view.buffer for view in launch.arguments if view is not None):
                if isinstance(buffer, Packed):
                    self.constants.append(buffer)
                elif not isinstance(buffer, External | Faults | RowCount):
                    first = self.lifetimes[buffer].first if buffer in self.lifetimes else index
                    self.lifetimes[buffer] = Lifetime(4 * buffer.size, first, index)
        self.scratch = round_up(max(launch.kernel.scratch for launch in launches), 2 * LINE)
        self.weight_bytes = 4 * sum({each.key: round_up(each.size, LINE) for each in self.constants}.values())
        self.offsets, self.arena_bytes = plan_arena(self.lifetimes, 4 * LINE)
        self.bytes = self.weight_bytes + self.arena_bytes + 4 * self.scratch * machine.threads

    @property
    def details(self) -> dict[str, str | int]:
        isa, arithmetic = self.machine.isa, self.machine.arithmetic
        return {
            "isa": isa.name,
            "arithmetic": f"{arithmetic.precision}-amx" if arithmetic.has_amx else arithmetic.name,
            "low_memory": self.machine.winograd_limit is not None,
            "weight_bytes": self.weight_bytes,
            "arena_bytes": self.arena_bytes,
            **({"tuned_for": "in-order cores"} if isa.in_order else {}),
        }

    @property
    def description(self) -> str:
        details = self.details
        kind = "" if details["arithmetic"] == "fp32" else f" {details['arithmetic']}"
        return f"{details['isa']}{kind} kernels{', low-memory plan' if details['low_memory'] else ''}"
