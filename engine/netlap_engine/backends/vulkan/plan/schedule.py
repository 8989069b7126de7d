"""When each dispatch runs: between which barriers, in which submit, and so what memory it may reuse."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Dispatch
from netlap_engine.backends.vulkan.plan.layout import Block, Region
from netlap_engine.passes.memory import Lifetime, plan_arena

Wave = list[Dispatch]  # dispatches that do not depend on each other, and have no barrier between them


@dataclass(frozen=True)
class Launch:
    """One vkCmdDispatch: all of a dispatch's workgroups, or a part if it is too long or too wide."""

    dispatch: Dispatch
    groups: range
    after_barrier: bool


def waves(dispatches: Iterable[Dispatch], by_lanes: bool = True) -> list[Wave]:
    """Each dispatch goes into the first wave after those that wrote what it uses, or read what it writes.

    Without `by_lanes`, a block counts as a whole, as it does for Vulkan's validation layer.
    """
    uses: dict[Block, dict[Binding, int]] = defaultdict(dict)  # and the last wave of each
    found: dict[int, Wave] = defaultdict(list)
    for dispatch in dispatches:
        awaited = (
            wave
            for binding in dispatch.bindings
            for earlier, wave in uses[binding.block].items()
            if (binding.written or earlier.written) and (not by_lanes or binding.may_overlap(earlier))
        )
        wave = 1 + max(awaited, default=-1)
        for binding in dispatch.bindings:
            uses[binding.block][binding] = max(wave, uses[binding.block].get(binding, 0))
        found[wave].append(dispatch)
    return [found[wave] for wave in sorted(found)]


def arena(schedule: Sequence[Wave], alignment: int) -> tuple[dict[Block, int], int]:
    """Offsets and total size. Space is reused only in a later wave, so reuse never needs another barrier."""
    lifetimes: dict[Block, Lifetime] = {}
    for index, wave in enumerate(schedule):
        for block in (binding.block for dispatch in wave for binding in dispatch.bindings):
            if block.region is Region.ARENA:
                first = lifetimes[block].first if block in lifetimes else index
                lifetimes[block] = Lifetime(block.nbytes, first, index)
    return plan_arena(lifetimes, alignment)


def work_of(dispatch: Dispatch) -> float:
    """In operations, for each workgroup. Moving a byte takes a small GPU about as long as four."""
    return max(dispatch.step.flops, 4 * dispatch.step.bytes, 1) / dispatch.groups


def submits(schedule: Sequence[Wave], limits: Limits) -> list[list[Launch]]:
    """The launches, cut so that no submit holds more work than the limits allow."""
    budget = 1e6 * limits.submit_mflop
    found: list[list[Launch]] = [[]]
    spent = 0.0
    for wave in schedule:
        for dispatch in wave:
            group_work = work_of(dispatch)
            for groups in _ranges(dispatch.groups, min(limits.groups, max(int(budget / group_work), 1))):
                work = len(groups) * group_work
                if found[-1] and spent + work > budget:
                    found.append([])
                    spent = 0.0
                spent += work
                starts_wave = dispatch is wave[0] and wave is not schedule[0]
                found[-1].append(Launch(dispatch, groups, after_barrier=starts_wave or groups.start > 0))
    return found


def _ranges(count: int, longest: int) -> Iterator[range]:
    return (range(start, min(start + longest, count)) for start in range(0, count, longest))
