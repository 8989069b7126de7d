"""The manual's links, and the pages that must follow the code or the files."""

import os
import runpy
from urllib.parse import unquote

import pytest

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


def test_the_list_of_operators_is_current():
    script = runpy.run_path(str(CHECKOUT / "scripts/make_operators.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/make_operators.py"


def test_every_published_result_file_is_described():
    described = {name for name in pages.inline_code("results/README.md") if name.endswith(".jsonl")}
    assert described == {path.name for path in CHECKOUT.glob("results/*.jsonl")}
