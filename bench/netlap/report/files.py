"""Writing a report in the form that a file's name asks for."""

from collections.abc import Sequence
from pathlib import Path

from netlap.out_files import replace_file, require_replaceable
from netlap.report.comparison import Comparison
from netlap_engine import UsageError

SUFFIXES = (".html", ".md", ".csv", ".png", ".svg")


def check_destination(path: Path, sources: Sequence[Path]) -> None:
    """Refuse before the work what would fail after it."""
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    require_replaceable(path, sources)


def write_report(comparison: Comparison, path: Path) -> None:
    replace_file(path, _render(comparison, path.suffix.lower()))


def _render(comparison: Comparison, suffix: str) -> bytes:
    """Each form imports its own libraries, which take a second or more on a board."""
    if suffix == ".md":
        from netlap.report.markdown import render_markdown

        return render_markdown(comparison).encode(errors="replace")
    if suffix == ".csv":
        from netlap.report.spreadsheet import render_csv

        return render_csv([entry.result for entry in comparison.entries])
    if suffix == ".html":
        from netlap.report.page import render_page

        return render_page(comparison).encode(errors="replace")
    from netlap.report.plots.overview import render_picture

    return render_picture(comparison, suffix.removeprefix("."))
