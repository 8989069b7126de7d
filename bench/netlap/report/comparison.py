"""Results laid out as networks against devices, and the answers that follow from that."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

from netlap.devices import is_gpu
from netlap.report.devices import Device, assign_devices
from netlap.report.networks import Network, assign_networks
from netlap.report.words import listed, natural_order, printable
from netlap.results.limits import Budget, breaches, within_words
from netlap.results.records import OK
from netlap.results.summary import Result, median_of
from netlap.text import counted, error_figure
from netlap_engine import UsageError

# The kinds of warning that a reader must see beside a time, and the word for each.
_REMARKS = {
    "throttled": "throttled",
    "throttling unseen": "throttling unseen",
    "fallback": "fallback",
    "unchecked": "unchecked",
    "mixed versions": "mixed versions",
    "abandoned": "abandoned",
    "unfinished": "unfinished",
    "safer setting": "safer setting",
    "timing only": "timing only",
    "partial": "partial",
    **dict.fromkeys(("load", "steal", "quota"), "contended"),
}


@dataclass(eq=False)
class Entry:
    """One result, in its place."""

    result: Result
    network: Network
    device: Device
    budgets: Sequence[Budget] = ()

    @cached_property
    def breaches(self) -> dict[Budget, str]:
        return breaches(self.result, self.budgets)

    @property
    def budget_remarks(self) -> list[str]:
        missed = (budget.metric for budget in self.breaches)
        return ["over budget" if each.of_result(self.result) else f"{each.name} unknown" for each in missed]

    @cached_property
    def ms(self) -> float | None:
        """The median, or the average where a log gives no more."""
        ms = self.result.median_ms or self.result.totals.avg_ms
        return ms if ms is not None and 0 < ms < math.inf else None

    @property
    def status(self) -> str:
        return "no time" if self.ms is None and self.result.status == OK else printable(self.result.status)

    @property
    def throttled(self) -> bool:
        return self.result.throttled

    @property
    def reduced_error(self) -> float | None:
        """Against fp32, for a time in a lower precision."""
        return self.result.error if self.ms and self.result.cell.precision != "fp32" else None

    @property
    def is_ranked(self) -> bool:
        ran_elsewhere = self.device.imported and "fallback" in self.result.warning_kinds
        is_barred = self.throttled or ran_elsewhere or self.breaches
        return self.ms is not None and self.device.is_real and not is_barred

    @cached_property
    def millijoules(self) -> float | None:
        conditions = (each.conditions for each in self.result.timed)
        joules = median_of(each.joules.get(each.energy_meter or "") for each in conditions)
        return 1e3 * joules if joules else None

    @cached_property
    def setting(self) -> str:
        cell, cores = self.result.cell, self.result.deciding.placement.cores
        threads = "" if cell.threads is None else counted(cell.threads, "thread")
        if cell.cpus is None:
            place = f"{cores} cores" if cores else ""
        else:
            clusters = self.result.session.machine.get("clusters")
            has_kinds = isinstance(clusters, list) and len(clusters) > 1
            place = f"CPUs {cell.cpus}" + f" ({cores})" * bool(cores and has_kinds)
        if place and not threads and is_gpu(cell.device):
            return printable(f"driven from {place}")
        return printable(" on ".join(filter(None, [threads, place])))


@dataclass(eq=False)
class Slot:
    """Every setting that was tried for one network on one device."""

    entries: list[Entry]

    @cached_property
    def best(self) -> Entry:
        """The fastest; one over budget or throttled only for want of another. If all failed, the first."""
        return min(self.entries, key=lambda e: (e.ms is None, bool(e.breaches), e.throttled, e.ms or 0.0))

    @cached_property
    def remarks(self) -> list[str]:
        """What a reader must know beside the best one's time."""
        failures = [entry.status for entry in self.entries if entry.ms is None]
        if self.best.ms is None:
            return [status for status in dict.fromkeys(failures) if status != self.best.status]
        error = self.best.reduced_error
        return [
            *([] if error is None else [f"error {error_figure(error)}"]),
            *dict.fromkeys(self.best.budget_remarks),
            *dict.fromkeys(_REMARKS[kind] for kind in self.best.result.warning_kinds if kind in _REMARKS),
            *(f"{status} in {counted(count, 'setting')}" for status, count in Counter(failures).items()),
        ]


@dataclass(frozen=True)
class Ranking:
    """Devices by their geometric-mean time over the networks that they all have, fastest first."""

    networks: list[Network]
    mean_ms: dict[Device, float]
    reference: Device  # the baseline, or else the slowest

    def speed(self, device: Device) -> float:
        return self.mean_ms[self.reference] / self.mean_ms[device]


class Comparison:
    def __init__(
        self, results: Sequence[Result], baseline: str | None = None, budgets: Sequence[Budget] = ()
    ) -> None:
        self.budgets, self.within = budgets, within_words(budgets)
        places = zip(results, assign_networks(results), assign_devices(results), strict=True)
        self.entries = [Entry(*place, budgets) for place in places]
        self.devices = sorted({entry.device for entry in self.entries}, key=lambda device: device.index)
        self.baseline = None if baseline is None else _find_device(self.devices, baseline)
        gathered = defaultdict(list)
        for entry in self.entries:
            gathered[entry.network, entry.device].append(entry)
        spread = Counter(network for network, _ in gathered)  # those that most devices have come first
        self.networks = sorted(spread, key=lambda network: (-spread[network], natural_order(network.label)))
        self.slots: dict[Network, dict[Device, Slot]] = {network: {} for network in self.networks}
        for network, device in sorted(gathered, key=lambda place: place[1].index):
            self.slots[network][device] = Slot(gathered[network, device])

    @cached_property
    def noun(self) -> str:
        """What its columns are. Where both devices and engines differ, each is a setup."""
        processors = {(each.machine, each.kind) for each in self.devices}
        if len({(each.machine, each.kind, each.engine) for each in self.devices}) == len(processors):
            return "device"
        return "engine" if len(processors) == 1 else "setup"

    def all_slots(self) -> list[Slot]:
        return [slot for of_network in self.slots.values() for slot in of_network.values()]

    def ranked(self, network: Network) -> list[Entry]:
        """Each device's best, fastest first, without those that cannot be compared."""
        return by_time(slot.best for slot in self.slots[network].values() if slot.best.is_ranked)

    def speed(self, entry: Entry) -> float | None:
        """As a multiple of the baseline's on the same network."""
        base = self.slots[entry.network].get(self.baseline) if self.baseline else None
        return base.best.ms / entry.ms if base and base.best.ms and entry.ms else None

    @cached_property
    def rankings(self) -> list[Ranking]:
        """One, if a network is common to all devices. Otherwise the largest group first, then the rest."""
        times: dict[Device, dict[Network, float]] = defaultdict(dict)
        holders: dict[Network, set[Device]] = {network: set() for network in self.networks}
        for network in self.networks:
            for entry in self.ranked(network):
                times[entry.device][network] = entry.ms or math.nan
                holders[network].add(entry.device)
        rankings = []
        left = set(times)
        while left:
            seeds = times[self.baseline] if self.baseline in left else holders
            group = holders[max(seeds, key=lambda network: len(holders[network]))].copy()
            if len(group) == 1 and self.baseline not in group:
                break
            members = sorted(group, key=lambda device: device.index)
            common = [network for network in times[members[0]] if group <= holders[network]]
            means = {device: geometric_mean(times[device][n] for n in common) for device in members}
            ordered = dict(sorted(means.items(), key=lambda item: item[1]))
            if len(group) > 1:
                reference = self.baseline if self.baseline in group else [*ordered][-1]
                rankings.append(Ranking(common, ordered, reference))
            left -= group
            for device in group:
                for network in times[device]:
                    holders[network].discard(device)
        return rankings


def doubt(faster: Entry, slower: Entry) -> str:
    """Why the lead may be none, if it may."""
    first, second = faster.result.interval_ms, slower.result.interval_ms
    if first is None or second is None:
        return "noise unknown"
    return "within the noise" * (first[1] >= second[0])


def by_time(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.ms or math.inf)


def _find_device(devices: Sequence[Device], name: str) -> Device:
    """By its name in the report, or by its host, which means the CPU if there is a choice."""
    wanted = name.strip().casefold()
    on_host = [device for device in devices if device.host.casefold() == wanted]
    for matches in (
        [device for device in devices if device.label.casefold() == wanted],
        [device for device in devices if device.name.casefold() == wanted],
        [device for device in on_host if device.kind == "cpu"] or on_host,
        [device for device in devices if f" {wanted} " in f" {device.name.casefold()} "],
    ):
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UsageError(f"--baseline {name!r} may mean {listed(repr(each.label) for each in matches)}")
    raise UsageError(f"--baseline {name!r} is none of these: {listed(repr(d.label) for d in devices)}")
