"""Where a cell's threads go, and which such choices are worth measuring on a machine."""

from dataclasses import dataclass

from netlap.results.records import Placement
from netlap_engine.internal import Topology, affinity, cpulist


@dataclass(frozen=True)
class Seat:
    """A thread count on a mask. On a GPU there is no count, and the mask holds the host's side."""

    threads: int | None
    mask: str | None
    cpus: tuple[int, ...] | None  # those in use, fastest first; None where nothing can be pinned
    placement: Placement
    capacity: float  # how many threads can run at once


def seat_of(topology: Topology, mask: str, threads: int | None) -> Seat:
    members = topology.mask(mask)
    capacity = min(len(members), topology.quota or len(members))
    if not affinity.available():
        return Seat(threads, None, None, Placement(), capacity)
    cpus = topology.fastest_first(members)[:threads]
    cores = "+".join(dict.fromkeys(topology.cpu(index).tier for index in cpus))
    return Seat(
        threads,
        cpulist.format_cpus(members),
        cpus,
        Placement({mask: cpulist.format_cpus(members)}, cores),
        capacity,
    )


def fast_mask(topology: Topology) -> str:
    """The name of the allowed CPUs without the little ones, unless there are no others."""
    tiers = {topology.cpu(index).tier for index in topology.allowed}
    return "big" if "little" in tiers and len(tiers) > 1 else "all"


def default_seats(topology: Topology) -> list[Seat]:
    """1, 2, 4... threads up to one for each fast core; then, where cores differ, each other cluster whole."""
    tiers = {topology.cpu(index).tier for index in topology.allowed}
    fast, most = fast_mask(topology), topology.default_threads()
    counts = [*(2**power for power in range((most - 1).bit_length())), most]
    seats = [seat_of(topology, fast, count) for count in counts]
    others = ["prime"] * ("prime" in tiers and len(tiers) > 1) + ["little", "all"] * (fast != "all")
    return seats + [seat_of(topology, mask, topology.default_threads(topology.mask(mask))) for mask in others]
