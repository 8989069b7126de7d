"""Why some results are kept apart, or are to be read with care."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netlap.report.comparison import Comparison, Entry
from netlap.report.words import listed, printable
from netlap.results.records import ABANDONED


class Caveat(NamedTuple):
    subject: str
    explanation: str
    affected: str


_APART = {
    "input size": "Another input size is other work, so each size has its own row.",
    "precision": "Each precision has its own row; a row that names none is fp32.",
    "model hash": "These files share a name but not their contents, weights or seed, so each has its "
    "own row, marked with the start of its hash.",
    "pace": "A device that idles between frames runs at other clocks, so each pace has its own row.",
}


def find_caveats(comparison: Comparison) -> list[Caveat]:
    found = ((subject, why, listed(names, separator="; ")) for subject, why, names in _candidates(comparison))
    return [Caveat(*caveat) for caveat in found if caveat[2]]


def _candidates(comparison: Comparison) -> Iterator[tuple[str, str, Iterable[str]]]:
    devices, slots = comparison.devices, comparison.all_slots()

    def marked(remark: str) -> list[str]:
        return [_place(slot.best) for slot in slots if remark in slot.remarks]

    for reason, explanation in _APART.items():
        apart = [printable(each.work.model) for each in comparison.networks if reason in each.differs_by]
        yield reason.capitalize(), explanation, apart
    yield (
        "Software GPU",
        "It is emulated on the CPU and says nothing of a real GPU, so it is shown but not ranked.",
        (device.label for device in devices if device.software),
    )
    yield (
        "Emulated CPU",
        "Its times say nothing of a real CPU, so it is shown but not ranked.",
        (device.label for device in devices if device.emulated),
    )
    yield (
        "Throttled",
        "The device lowered its clock during the run. Such a time is not ranked, and is in the table only if "
        "every setting was throttled.",
        (f"{_place(e)}, {e.setting}".rstrip(", ") for e in comparison.entries if e.throttled),
    )
    yield (
        "Over budget",
        f"No setting is shown{comparison.within}, so it is not ranked.",
        (
            f"{_place(slot.best)}: {next(iter(slot.best.breaches.values()))}"
            for slot in slots
            if slot.best.ms and slot.best.breaches
        ),
    )
    yield (
        "Imported",
        "netlap did not measure or check these times, most of them averages. A zoo network whose log "
        "states no input size or precision stands in the row of its usual size and fp32, although "
        "benchncnn uses fp16 where it can.",
        (device.name for device in devices if device.imported),
    )
    yield (
        "Fallback",
        "Some or all of the network ran elsewhere than on the device that was asked for. benchncnn's "
        "int8 networks are taken to have run wholly on the CPU, and are not ranked for a GPU.",
        marked("fallback"),
    )
    yield (
        "Contended",
        "Other processes, the hypervisor or a CPU quota took time from the run, so the device may be faster.",
        marked("contended"),
    )
    yield (
        "Timing only",
        "int8 was calibrated on synthetic input, so its error says nothing of real data.",
        marked("timing only"),
    )
    yield (
        "Partial",
        "The engine has no detection layers, so its time leaves them out.",
        marked("partial"),
    )
    yield (
        "Arithmetic",
        "One precision can stand for different arithmetic, such as 16-bit weights with fp32 sums.",
        _arithmetic(comparison.entries),
    )
    yield (
        "Unchecked",
        "The output was not compared with the reference.",
        marked("unchecked"),
    )
    yield (
        "Mixed versions",
        "The sweep was resumed after the software changed, so the time pools rounds of both versions under "
        "the name of the first.",
        marked("mixed versions"),
    )
    yield (
        "Abandoned",
        "netlap or the machine died twice in one round. The time is that of the rounds that finished.",
        (_place(slot.best) for slot in slots if slot.best.ms and slot.best.status == ABANDONED),
    )
    yield (
        "Same device name",
        "One name stood for another GPU or instruction set in another run, so each is a device of its own.",
        (f"{device.label}: {device.description or 'not named'}" for device in devices if device.replaced),
    )
    yield (
        "Same host name",
        "These differ in machine or in engine version, so each has a column of its own.",
        (f"{device.label}: {device.engine}" for device in devices if device.namesake),
    )
    yield (
        "Measured twice",
        "One setting comes from sweeps that differ in method or software. The table has the fastest.",
        (_place(slot.best) for slot in slots if _repeats(slot.entries)),
    )


def _place(entry: Entry) -> str:
    return f"{entry.network.label} on {entry.device.name}"


def _arithmetic(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        precision, arithmetic = entry.result.cell.precision, entry.result.arithmetic
        if entry.ms and arithmetic and precision not in ("fp32", arithmetic):
            yield printable(f"{entry.device.name} in {precision}: {arithmetic}")


def _repeats(entries: Iterable[Entry]) -> bool:
    counts = Counter((entry.result.cell, entry.setting) for entry in entries if entry.ms is not None)
    return any(count > 1 for count in counts.values())
