"""For each model, what to run it with. Precisions compete here, though each has its own row elsewhere."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from netlap.report.comparison import Comparison, Entry, Slot, doubt
from netlap.report.networks import USUAL_PRECISION
from netlap.report.words import factor, number


@dataclass(frozen=True)
class Choice:
    """One model, at one size and on the same data, and every device and precision that was tried for it."""

    model: str
    slots: list[Slot]  # those that are ranked, fastest first; then other times; then failures
    within: str  # the budgets, in words

    @cached_property
    def has_precisions(self) -> bool:
        return {slot.best.network.work.precision for slot in self.slots} != {USUAL_PRECISION}

    def name(self, entry: Entry) -> str:
        return entry.device.label + f" in {entry.network.work.precision}" * self.has_precisions

    @cached_property
    def sentence(self) -> str:
        ranked = [slot for slot in self.slots if slot.best.is_ranked]
        if not ranked:
            return f"No choice can be named: no time{self.within} can be ranked."
        best, remarks = ranked[0].best, ", ".join(ranked[0].remarks)
        words = f"The best choice{self.within} is {self.name(best)}" + f", {best.setting}" * bool(
            best.setting
        )
        words += f": {number(best.ms)} ms" + f" ({remarks})" * bool(remarks)
        for second in (slot.best for slot in ranked[1:2]):
            words += f", {factor((second.ms or 0.0) / (best.ms or 1.0))} the speed of {self.name(second)}"
            words += f" ({why})" if (why := doubt(best, second)) else ""
        return f"{words}."


def choices(comparison: Comparison) -> list[Choice]:
    gathered: dict[str, list[Slot]] = defaultdict(list)
    for network, slots in comparison.slots.items():
        gathered[network.in_any_precision] += slots.values()
    return [Choice(model, sorted(slots, key=_order), comparison.within) for model, slots in gathered.items()]


def _order(slot: Slot) -> tuple[bool, bool, float]:
    return slot.best.ms is None, not slot.best.is_ranked, slot.best.ms or 0.0
