"""What the page opens with: for each model a sentence, and bars in HTML, which fit any screen."""

from dataclasses import dataclass

from netlap.report.choices import Choice
from netlap.report.comparison import Slot
from netlap.report.devices import Device
from netlap.report.words import number

_MOST_BARS = 8
_SCALE = 1.2  # the axis's end over the longest bar. An interval of two rounds can reach far beyond it


@dataclass(frozen=True)
class Bar:
    name: str
    device: Device
    figure: str  # the time, or the failure
    remarks: str
    is_ranked: bool
    length: float | None = None  # this and the interval are shares of the axis
    interval: tuple[float, float] | None = None
    interval_text: str = ""


@dataclass(frozen=True)
class Card:
    model: str
    sentence: str
    bars: list[Bar]
    left_out: int


def card(choice: Choice) -> Card:
    shown = choice.slots[:_MOST_BARS]
    end = _SCALE * max(slot.best.ms or 0.0 for slot in shown)
    bars = [_bar(choice, slot, end) for slot in shown]
    return Card(choice.model, choice.sentence, bars, len(choice.slots) - len(shown))


def _bar(choice: Choice, slot: Slot, end: float) -> Bar:
    best = slot.best
    name, remarks = choice.name(best), ", ".join(slot.remarks)
    if best.ms is None:
        return Bar(name, best.device, best.status, remarks, is_ranked=False)
    interval, text = None, ""
    if best.result.interval_ms:
        low, high = best.result.interval_ms
        interval, text = (min(low / end, 1.0), min(high / end, 1.0)), f"{number(low)} to {number(high)}"
    return Bar(
        name, best.device, f"{number(best.ms)} ms", remarks, best.is_ranked, best.ms / end, interval, text
    )
