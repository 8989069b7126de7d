"""Finds the fastest variant of each dispatch, and remembers it by device, driver, shader and shape."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from netlap_engine import cache
from netlap_engine.backends.base import Progress
from netlap_engine.backends.vulkan import spirv
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.placement import Locations
from netlap_engine.backends.vulkan.plan.dispatch import Dispatch, GpuPlan, Variant
from netlap_engine.backends.vulkan.trials import Contest, Trials
from netlap_engine.errors import NetlapWarning

_CACHE_SECTION = "vulkan-tuning"
_BATCH = 32  # shapes that are tuned together, and then saved
_LEAST_GAIN = 0.02  # a smaller one may be noise


class Tuner:
    def __init__(self, device: Device, weights: Locations, progress: Progress) -> None:
        device.require_timestamps("it cannot be tuned")
        self._device = device
        self._weights = weights
        self._progress = progress
        self._done = self._total = 0
        self.details: dict[str, int] = dict.fromkeys(("tuned_shapes", "tuned_now", "tuning_rejected"), 0)

    def tune(self, plan: GpuPlan) -> GpuPlan:
        alike: dict[str, list[Dispatch]] = defaultdict(list)
        for dispatch in plan.dispatches:
            alike[self._key(dispatch)].append(dispatch)
        contests = {key: contest for key, users in alike.items() if (contest := Contest.of(users)).rivals}
        winners = self._recall(contests)
        missing = [key for key in contests if key not in winners]
        self._total = sum(contests[key].cost for key in missing)
        for start in range(0, len(missing), _BATCH):
            batch = {key: contests[key] for key in missing[start : start + _BATCH]}
            for key, winner in zip(batch, self._decide(plan, list(batch.values())), strict=True):
                cache.write(_CACHE_SECTION, key, _signature(winner))
                winners[key] = winner
        self.details.update(tuned_shapes=len(contests), tuned_now=len(missing))
        chosen = {user: user.varied(won) for key, won in winners.items() if won for user in alike[key]}
        return replace(plan, dispatches=tuple(chosen.get(each, each) for each in plan.dispatches))

    def _key(self, dispatch: Dispatch) -> str:
        code = hashlib.sha256(spirv.load(dispatch.kernel.binary).code).hexdigest()
        return f"{self._device.physical.cache_key} {code} {dispatch.kernel.constants} {dispatch.groups}"

    def _recall(self, contests: Mapping[str, Contest]) -> dict[str, Variant | None]:
        """None stands for the planner's own choice. A saved winner that is no longer on offer is ignored."""
        winners = {}
        for key, contest in contests.items():
            offered = {_signature(variant): variant for variant in (None, *contest.rivals)}
            if (saved := cache.read(_CACHE_SECTION, key)) in offered:
                winners[key] = offered[saved]
        return winners

    def _decide(self, plan: GpuPlan, contests: Sequence[Contest]) -> list[Variant | None]:
        with ExitStack() as closer:
            trials = Trials(self._device, plan, self._weights, contests, self._advance, closer)
            wrong = trials.find_wrong()
            times = trials.time(leaving_out=wrong)
        self.details["tuning_rejected"] += len(wrong)
        if wrong:
            names = ", ".join(sorted({variant.name for variant in wrong}))
            warnings.warn(f"tuning left out kernels whose output was wrong: {names}", NetlapWarning, 1)
        return [_fastest(each) for each in times]

    def _advance(self, count: int) -> None:
        self._done += count
        self._progress(self._done, self._total)


def _fastest(times: Mapping[Variant | None, float]) -> Variant | None:
    best = min(times, key=times.__getitem__)
    return best if times[best] < (1 - _LEAST_GAIN) * times[None] else None


def _signature(variant: Variant | None) -> bytes:
    return repr(variant and (sorted(variant.constants.items()), variant.texel_bytes)).encode()
