"""The report as one HTML file that needs nothing else."""

import base64
import hashlib
from importlib import resources

import jinja2

from netlap.report import plots, tables
from netlap.report.cards import card
from netlap.report.caveats import find_caveats
from netlap.report.choices import choices
from netlap.report.comparison import Comparison
from netlap.report.plots.style import colour_of, symbol_of
from netlap.report.words import factor
from netlap.text import counted


def render_page(comparison: Comparison, plots_of_a_kind: int | None = None) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = _base64
    script = _template("page.js")
    counts = (len(comparison.networks), "network"), (len(comparison.devices), comparison.noun)
    models = choices(comparison)
    return environment.from_string(_template("page.html")).render(
        extent=" on ".join(counted(*count) for count in counts),
        cell_count=counted(len(comparison.entries), "cell"),
        failures=sum(entry.ms is None for entry in comparison.entries),
        headline=_headline(comparison),
        cards=[card(choice) for choice in models],
        answers=tables.answers(comparison),
        matrix=tables.matrix(comparison),
        caveats=find_caveats(comparison),
        galleries=plots.galleries(comparison, models, plots_of_a_kind),
        negative_scaling=tables.negative_scaling(comparison),
        appendices=[tables.device_list(comparison), tables.every_cell(comparison)],
        looks=[(device.index, colour_of(device), symbol_of(device)) for device in comparison.devices],
        style=_template("page.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _headline(comparison: Comparison) -> str:
    if len(comparison.rankings) != 1:
        return ""
    (ranking,) = comparison.rankings
    first, second, *_ = ranking.mean_ms
    other = second if ranking.reference is first else ranking.reference
    everyone = len(ranking.mean_ms) == len(comparison.devices)
    among = "overall" if everyone else f"of the {len(ranking.mean_ms)} ranked {comparison.noun}s"
    return (
        f"{first.label} is the fastest {among}, with {factor(ranking.speed(first) / ranking.speed(other))} "
        f"the speed of {other.label} over {counted(len(ranking.networks), 'network')}."
    )


def _template(name: str) -> str:
    return (resources.files("netlap.report") / "templates" / name).read_text(encoding="utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
