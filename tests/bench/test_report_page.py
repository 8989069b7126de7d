"""The page in headless Chromium."""

import base64
import re
import shutil
from xml.etree import ElementTree

import pytest

from netlap.report.comparison import Comparison
from netlap.report.files import write_report
from netlap.results.reader import read_records
from netlap.results.summary import summarise
from tests.bench.fleets import board, host
from tests.bench.harness import save
from tests.prerequisites import missing

HOSTILE = "_</script><img src=x onerror=a()>$\\b$"
OFFLINE = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        missing("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *OFFLINE.split()])


def page_of(folder, records):
    path = folder / "report.html"
    write_report(Comparison(summarise(read_records(save(folder / "in.jsonl", records)))), path)
    return path


@pytest.fixture(scope="module")
def detailed(tmp_path_factory):
    records = board(HOSTILE, [HOSTILE], layer_names=HOSTILE + "{}", sensor=HOSTILE)
    records += host("pc", {"net9": 100.0, "net10": 9.0, "big": "out of memory", "mid": 20.0})
    return page_of(tmp_path_factory.mktemp("page"), records)


@pytest.fixture
def visit(browser):
    """Opens a file, and afterwards requires that it asked for nothing else and logged nothing."""
    page, events = browser.new_page(), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or events.append(request.url[:99]))

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert events == []


def titles(page, table):
    return page.locator(f"#{table} tbody tr:visible td:first-child").all_inner_texts()


def test_a_table_sorts_by_number_with_failures_last_and_filters(visit, detailed):
    page = visit(detailed)
    heading = page.locator("#matrix th", has_text="pc cpu").locator("button")
    heading.click()
    assert titles(page, "matrix")[:3] == ["net10", "mid", "net9"]
    heading.click()
    assert titles(page, "matrix")[:3] == ["net9", "mid", "net10"]
    rows = page.locator("#matrix").get_by_label("Filter rows")
    rows.fill("NET, out memory")
    assert titles(page, "matrix") == ["net9", "net10", "big"]
    rows.fill("")
    assert len(titles(page, "matrix")) == 5
    page.get_by_label("Filter columns").fill("pc")
    assert [text.strip() for text in page.locator("#matrix th:visible").all_inner_texts()] == [
        "network",
        "pc cpu",
    ]


def test_it_opens_with_each_models_choice_and_bars_to_scale_on_a_phone_too(visit, detailed):
    page = visit(detailed)
    page.set_viewport_size({"width": 360, "height": 740})
    first = page.locator("main > section").first.locator("article").first
    assert first.locator("h3").inner_text() == HOSTILE
    assert first.locator("p").inner_text().startswith(f"The best choice is {HOSTILE} vulkan:0, driven from")
    times = [float(text.removesuffix(" ms")) for text in first.locator("b").all_inner_texts()]
    bars = [each.bounding_box() for each in first.locator(".length").all()]
    assert bars[1]["width"] / bars[0]["width"] == pytest.approx(times[1] / times[0], rel=0.02)
    for bar, interval in zip(bars, first.locator(".interval").all(), strict=True):
        box = interval.bounding_box()
        assert box["x"] < bar["x"] + bar["width"] < box["x"] + box["width"] < 360
    assert bars[0]["y"] < 740
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#tails img:visible").bounding_box()["width"] < 360


def test_every_kind_of_plot_shows_and_names_stay_text(visit, detailed):
    page = visit(detailed)
    assert HOSTILE in titles(page, "matrix")
    assert page.locator("script").count() == 1
    for key in ("latency", "memory", "tails", "scaling", "masks", "samples", "layers", "roofline", "costs"):
        assert page.locator(f"#{key} img:visible").evaluate("image => image.naturalWidth") > 400
    page.locator("#roofline select").select_option(index=1)
    assert "vulkan:0" in page.locator("#roofline img:visible").get_attribute("alt")
    assert page.locator("#roofline img:visible").evaluate("i => i.decode().then(() => i.naturalWidth)") > 500


def test_the_plots_say_what_they_must_in_the_devices_own_colour(detailed):
    html = detailed.read_text()
    plots = {}
    for title, data in re.findall(r'alt="([^:]+):[^"]*" src="data:image/svg\+xml;base64,([^"]+)"', html):
        plots.setdefault(title, base64.b64decode(data).decode())
    texts = {title: "\n".join(ElementTree.fromstring(svg).itertext()) for title, svg in plots.items()}
    expected = {
        "Latency": ["out of memory", "driven from CPUs 4-7"],
        "Latency against memory": ["peak memory, MB", "100.0 MB"],
        "Tails": ["p95 ", "of 60 runs", "10%"],
        "Thread scaling": ["ideal", "% slower", "little (0-3)"],
        "Threads and masks": ["big (4-7)"],
        "Samples over time": ["throttled", "temperature", "policy4"],
        "Layers": ["cpu, fp32", "vulkan:0, fp32", "copying in and out"],
        "Roofline": ["arithmetic: ", "memory: "],
        "Load, memory and energy": ["ready, ms", "peak memory, MB", "energy, mJ a run"],
    }
    colour = re.search(r"\.d0 \{ --colour: (#\w+)", html)[1].lower()
    for title, words in expected.items():
        assert [word for word in [HOSTILE[:15], *words] if word not in texts[title]] == [], title
        assert colour in plots[title] or title == "Threads and masks"


def test_with_a_hundred_devices_they_are_rows_and_a_long_table_is_searched_whole(visit, tmp_path):
    records = [each for n in range(100) for each in host(f"h{n}", {"a": 100.0 - n, "b": 1.0, "c": 2.0})]
    page = visit(page_of(tmp_path, records))
    assert page.locator(".headline").inner_text().startswith("h99 cpu is the fastest")
    assert (len(titles(page, "matrix")), len(titles(page, "cells"))) == (100, 200)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.locator("#cells").get_by_label("Filter rows").fill("h77")
    assert titles(page, "cells") == ["a", "b", "c"]
    page.locator("#cells").get_by_label("Filter rows").fill("")
    page.locator("#cells").get_by_text("Show all").click()
    assert len(titles(page, "cells")) == 300
