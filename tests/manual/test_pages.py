"""The manual's links, and the pages that must follow the code or the files."""

import os
import re
import runpy
from urllib.parse import unquote

import pytest

from netlap.report.comparison import Comparison
from netlap.report.tables import every_cell
from tests.bench.harness import CHECKOUT
from tests.manual import pages


def destination(page, link):
    path, _, anchor = unquote(link).partition("#")
    return os.path.relpath((CHECKOUT / page).parent / path, CHECKOUT) if path else page, anchor


def leads_somewhere(page, link):
    target, anchor = destination(page, link)
    return (CHECKOUT / target).exists() and (not anchor or anchor in pages.anchors(target))


@pytest.mark.parametrize("page", pages.PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in pages.links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    linked = {destination("README.md", link)[0] for link in pages.links("README.md")}
    assert set(pages.PAGES) - linked == {"README.md"}


@pytest.mark.parametrize("name", ["scripts/make_operators.py", "scripts/make_tables.py"])
def test_a_generated_page_is_current(name, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "scripts")  # as when the script is run
    script = runpy.run_path(str(CHECKOUT / name))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), f"run {name}"


def test_the_published_report_has_the_figures_of_the_result_files():
    """By the numbers of its table of every cell, which neither wording nor matplotlib's releases touch."""
    script = runpy.run_path(str(CHECKOUT / "scripts/make_report.py"))
    rows = every_cell(Comparison(script["reported"]())).rows
    current = [[f"{field.value:.6g}" for field in row if field.value is not None] for row in rows]
    table = script["PAGE"].read_text(encoding="utf-8").partition('<section id="cells"')[2]
    published = [
        re.findall(r'data-v="([^"]+)"', row) for row in table.partition("<tbody>")[2].split("<tr")[1:]
    ]
    assert sorted(published) == sorted(current), "run scripts/make_report.py"


def test_every_published_result_file_is_described():
    described = {name for name in pages.inline_code("results/README.md") if name.endswith(".jsonl")}
    assert described == {path.name for path in CHECKOUT.glob("results/*.jsonl")}
