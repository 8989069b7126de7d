import csv
import io
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image

import netlap
from netlap.measure.protocol.orders import Request
from netlap.measure.worker import peaks
from netlap.report import scaling
from netlap.report.caveats import find_caveats
from netlap.report.comparison import Comparison
from netlap.report.layers import match_layers
from netlap.report.plots import roofline, threads
from netlap.results import records as r
from netlap.results.reader import Records, read_records
from netlap.results.summary import summarise
from tests.bench.fleets import board, host, profile, timed
from tests.bench.harness import flags, save
from tests.bench.harness import netlap as command

HOSTILE = "=1+1 <b>|*x*_y_ [a](http://b) $\\frac$ &amp; `c`"
TWO = [
    *host("pi", {"a": 40.0, "b": 90.0, "c": "out of memory", "d": 5.0}),
    *host("pc", {"a": 10.0, "b": 10.0, "c": 7.0, "d": "wrong output"}),
]


def compared(records, baseline=None):
    sessions = {each.id: each for each in records if isinstance(each, r.Session)}
    rounds = [each for each in records if isinstance(each, r.Round)]
    return Comparison(summarise(Records(sessions, [], rounds)), baseline)


def speeds(comparison):
    return [{d.label: round(each.speed(d), 6) for d in each.mean_ms} for each in comparison.rankings]


def subjects(comparison):
    return [caveat.subject for caveat in find_caveats(comparison)]


@pytest.fixture
def report(tmp_path, capsys):
    def run(records, *options, out=None):
        target = ["--out", tmp_path / out] if out else []
        status, text, errors = command(
            capsys, "report", save(tmp_path / "in.jsonl", records), *options, *target
        )
        assert status == 0, errors
        return (
            (tmp_path / out).read_bytes() if out else [" ".join(line.split()) for line in text.splitlines()]
        )

    return run


def test_the_table_has_the_best_setting_and_failures_in_place(report):
    more = [
        timed("pi", "a", 30.0, cell={"threads": 2}),
        timed("pi", "a", status="wrong output", cell={"threads": 4}),
    ]
    lines = report(TWO + more)
    start = lines.index("network pc cpu pi cpu")
    assert lines[start + 1 : start + 5] == [
        "a 10.0 30.0 (wrong output in 1 setting)",
        "b 10.0 90.0",
        "c 7.00 out of memory",
        "d wrong output 5.00",
    ]
    assert "d pi cpu 1 thread 5.00 - -" in lines


def test_the_caption_explains_errors_only_where_one_is_shown(report):
    def explains(*more):
        return "largest difference from fp32" in " ".join(report([*host("pi", {"net": 9.0}), *more]))

    assert explains(timed("pi", cell={"precision": "fp16"}, check=r.Check("right", error=1e-3)))
    assert not explains(timed("pi", status="error", cell={"threads": 2}))


def test_speed_is_the_geometric_mean_over_the_common_networks(report):
    assert speeds(compared(TWO)) == [{"pc cpu": 6.0, "pi cpu": 1.0}]
    assert speeds(compared(TWO, "pc")) == [{"pc cpu": 1.0, "pi cpu": round(1 / 6, 6)}]
    assert "b 10.0 (9.00x) 90.0" in report(TWO, "--baseline", "pi")


def test_without_a_common_network_devices_are_ranked_in_groups():
    others = [
        *host("x", {"e": 1.0}),
        *host("y", {"e": 2.0}),
        *host("z", {"e": 4.0}),
        *host("lone", {"f": 1.0}),
    ]
    groups = [{"x cpu": 4.0, "y cpu": 2.0, "z cpu": 1.0}, {"pc cpu": 6.0, "pi cpu": 1.0}]
    assert speeds(compared(TWO + others)) == groups
    assert speeds(compared(TWO + others, "pi")) == groups[::-1]


@pytest.mark.parametrize(
    ("change", "subject", "labels"),
    [
        ({"cell": {"input_shape": "3x4x4"}}, "Input size", ["net 3x4x4", "net 3x8x8"]),
        ({"cell": {"precision": "fp16"}}, "Precision", ["net", "net fp16"]),
        ({"cell": {"pace": 30.0}}, "Pace", ["net", "net at 30 fps"]),
        ({"hash": "b" * 64}, "Model hash", ["net #aaaaaa", "net #bbbbbb"]),
    ],
)
def test_other_work_gets_its_own_row_and_a_reason(change, subject, labels):
    comparison = compared([*host("pi", {"net": 9.0}), *host("pc", {}), timed("pc", ms=1.0, **change)])
    assert [network.label for network in comparison.networks] == labels
    assert (subjects(comparison), comparison.rankings) == ([subject], [])


@pytest.mark.parametrize(
    ("session", "change", "subject", "shown"),
    [
        ({}, {"effective": r.Effective(software=True)}, "Software GPU", "network odd cpu (software) pi cpu"),
        ({"machine": {"emulated": True}}, {}, "Emulated CPU", "network odd cpu (emulated) pi cpu"),
        ({}, {"warnings": (r.Advice("throttled", ""),)}, "Throttled", "net 1.00 (throttled) 9.00"),
    ],
)
def test_a_doubtful_time_is_shown_but_never_wins(report, session, change, subject, shown):
    records = [*host("pi", {"net": 9.0}), *host("odd", {}, **session), timed("odd", ms=1.0, **change)]
    lines = report(records)
    assert shown in lines
    assert "net pi cpu 1 thread 9.00" in lines
    assert (subjects(compared(records)), compared(records).rankings) == ([subject], [])


def test_machines_and_versions_that_share_a_host_name_stay_apart():
    comparison = compared(
        [
            *host("pi", {"net": 9.0}, id="1", machine={"board": "Pi 4"}),
            *host("pi", {"net": 3.0}, id="2", machine={"board": "Pi 5"}, versions={"netlap": "1"}),
            *host("pi", {"net": 1.0}, id="3", machine={"board": "Pi 5"}, versions={"netlap": "2"}),
        ]
    )
    assert speeds(comparison) == [{"pi cpu Pi 5 #2": 9.0, "pi cpu Pi 5 #1": 3.0, "pi cpu Pi 4": 1.0}]
    assert subjects(comparison) == ["Same host name"]
    again = compared([*host("pi", {"net": 9.0}), *host("pi", {"net": 8.0}, id="2", method={"loops": 1})])
    assert subjects(again) == ["Measured twice"]


def test_negative_scaling_needs_the_same_mask_or_more_of_the_same_cpus():
    (slot,) = [s for s in compared(board("b", ["net"], seed=2)).all_slots() if s.best.device.kind == "cpu"]
    found = {
        (each.fewer.result.cell.threads, each.more.result.cell.threads) for each in scaling.slowdowns(slot)
    }
    assert found == {(4, 6), (4, 8)}  # and not four little cores against two big ones


@pytest.mark.parametrize(("drawings", "shown"), [(threads.lines, 8), (threads.maps, 16)])
def test_a_plot_says_when_it_leaves_masks_out(drawings, shown):
    cells = [{"cpus": f"{cpu}-{cpu + 1}", "threads": count} for cpu in range(17) for count in (1, 2)]
    (drawing,) = drawings(compared(host("many", {}) + [timed("many", cell=cell) for cell in cells]))
    assert f"(the first {shown} of 17 masks)" in drawing.draw().texts[0].get_text()


def test_layers_are_matched_across_different_fusions():
    def profile(*steps):
        return r.Profile(1, 0.0, tuple(r.StepTime(names, "Conv", tuple(names), ms=ms) for names, ms in steps))

    cpu, gpu = (
        profile(("ab", 1), ("c", 2), ("d", 4), ("e", 8)),
        profile(("a", 10), ("bc", 20), ("d", 30), ("d", 5)),
    )
    groups = [("".join(group.layers), group.ms) for group in match_layers([cpu, gpu])]
    assert groups == [("abc", [3, 30]), ("d", [4, 35]), ("e", [8, 0])]


def test_csv_has_the_columns_of_read_results_and_where_chooses_its_rows(report, tmp_path):
    def cells(*conditions):
        data = report(TWO, *(text for each in conditions for text in ("--where", each)), out="r.csv")
        reader = csv.DictReader(io.StringIO(data.decode()))
        assert reader.fieldnames == list(netlap.read_results(tmp_path / "in.jsonl").columns)
        return [row["host"] + row["model"] + row["median_ms"] for row in reader]

    assert len(cells()) == 8
    assert cells("model=a,B", "host!=pc") == ["pia40.0", "pib90.0"]
    assert cells("status=*o*t*", "threads=1", "imported=false") == ["pic", "pcd"]


def test_names_stay_text_in_every_form(report):
    records = [*host(HOSTILE + "\x1b[2J\n", {HOSTILE: 1.0}), *host("树莓派", {HOSTILE: "@cmd"})]
    assert not any("\x1b" in line for line in report(records))

    rows = list(csv.DictReader(io.StringIO(report(records, out="r.csv").decode("utf-8-sig"), newline="")))
    assert (rows[1]["host"], rows[1]["model"], rows[1]["status"]) == ("树莓派", f"'{HOSTILE}", "'@cmd")

    tokens = MarkdownIt().enable("table").parse(report(records, out="r.md").decode())
    children = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in children} == {"text"}
    assert HOSTILE in [child.content for child in children]

    assert HOSTILE in ElementTree.fromstring(report(records, out="r.svg")).itertext()


def test_a_picture_becomes_the_table_when_there_are_many_devices(report):
    assert Image.open(io.BytesIO(report(TWO, out="few.png"))).width >= 1000
    many = [each for n in range(51) for each in host(f"h{n}", {"a": n + 1.0, "b": "timeout"})]
    texts = list(ElementTree.fromstring(report(many, out="many.svg")).itertext())
    assert (texts.count("timeout"), texts.count("h50 cpu"), texts.count("51.0")) == (51, 1, 1)
    times = {"failing": "crashed", **{f"n{index}": 77.7 for index in range(50)}}
    most = [each for n in range(50) for each in host(f"h{n}", times)]
    texts = list(ElementTree.fromstring(report(most, out="most.svg")).itertext())
    assert (texts.count("x"), texts.count("n49"), texts.count("77.7")) == (50, 1, 0)


@pytest.mark.parametrize("out", ["r.html", "r.md", "r.svg"])
def test_a_file_of_nothing_but_failures_still_gives_a_report(report, out):
    assert b"crashed" in report(host("pi", {"a": "crashed"}), out=out)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "r.pdf"], "must end in one of .html"),
        (["--out", "absent/r.md"], "there is no folder absent"),
        (["--out", "in.csv"], "also a file to be read"),
        (["--where", "modle=a"], "did you mean 'model'?"),
        (["--where", "model"], "takes COLUMN=VALUE"),
        (["--where", "host=mac"], "the values of host are 'pi', 'pc'"),
        (["--baseline", "mac"], "none of these: 'pc cpu', 'pi cpu'"),
        (["--baseline", "cpu"], "may mean 'pc cpu', 'pi cpu'"),
    ],
)
def test_a_mistake_is_one_line_and_costs_nothing(desk, capsys, options, cause):
    before = save(desk.folder / "in.csv", TWO).read_bytes()
    status, text, errors = command(capsys, "report", "in.csv", *options)
    assert (status, text, errors.count("\n"), (desk.folder / "in.csv").read_bytes()) == (2, "", 1, before)
    assert cause in errors


@pytest.mark.slow(every_share=True)
def test_the_public_logs_stand_beside_a_real_sweep_whose_last_line_makes_the_page(shared, desk, capsys):
    options = flags(threads=1, rounds=1, loops=3, host="here", out="my run.jsonl")
    status, _, errors = command(capsys, "run", "ncnn-squeezenet", "--layers", *options)
    assert status == 0, errors
    hint = shlex.split(errors.splitlines()[-1].partition(": netlap ")[2])
    assert command(capsys, *hint)[0] == 0
    assert 'alt="Roofline: ncnn-squeezenet on here cpu' in (desk.folder / "my run.html").read_text()

    assert command(capsys, "import", *(shared / "logs").glob("bench*"), "--out", "logs.jsonl")[0] == 0
    comparison = Comparison(summarise(read_records(["my run.jsonl", "logs.jsonl"])))
    assert (len(comparison.entries), len(comparison.devices)) == (297, 7)
    rows = {network.label: {device.host for device in slots} for network, slots in comparison.slots.items()}
    assert {host.split()[0] for host in rows["ncnn-squeezenet"]} == {
        "here",
        "iPhone",
        "Rockchip",
        "Raspberry",
    }
    assert (rows["resnet18"], "firefly" in rows["ncnn-resnet18"]) == ({"firefly"}, False)
    (int8,) = [network for network in comparison.networks if network.label == "ncnn-vgg16 int8"]
    assert [entry.device.kind for entry in comparison.ranked(int8)] == ["cpu", "cpu"]
    found = comparison.entries[0].result.profile.peaks
    assert found.gflops > 0 and found.gbytes_per_s > 0


def test_an_imported_time_does_not_join_another_input_size():
    measured = timed("pc", "cifar", cell={"input_shape": "3x64x64"}, in_zoo=True)
    logged = replace(timed("pi", "cifar", cell={"input_shape": None}, in_zoo=True, hash=None), samples_ms=())
    comparison = compared([*host("pc", {}), measured, *host("pi", {}, origin="imported"), logged])
    assert [network.label for network in comparison.networks] == ["cifar 3x28x28", "cifar 3x64x64"]


def test_the_peaks_are_the_best_steps_and_none_of_them_is_winograd(monkeypatch):
    seen, best_times = [], peaks._best_times

    def at_one_millisecond_for_each_megabyte(*arguments):
        steps = [step for step, _ in best_times(*arguments)]
        seen.extend(steps)
        return [(step, step.bytes / 1e6) for step in steps]

    monkeypatch.setattr(peaks, "_best_times", at_one_millisecond_for_each_megabyte)
    monkeypatch.setattr(peaks, "_SECONDS", 0)
    found = peaks.measure(None, Request(threads=1))
    assert {"Conv", "Binary"} <= {step.type for step in seen}
    assert not any("winograd" in step.kernel for step in seen)
    assert found.gflops == pytest.approx(max(step.flops / step.bytes for step in seen))
    assert found.gbytes_per_s == pytest.approx(1.0)


@pytest.mark.parametrize(("rate", "label"), [(20.0, "memory: 20.0 GB/s"), (None, "memory: not recorded")])
def test_a_roof_has_a_slope_only_if_the_memorys_rate_is_known(tmp_path, rate, label):
    steps = replace(profile(1.0, 1), peaks=r.Peaks(200.0, rate))
    path = save(tmp_path / "in.jsonl", [*host("pc", {}), timed("pc", profile=steps)])
    (drawing,) = roofline.drawings(Comparison(summarise(read_records(path))))
    labels = drawing.draw().axes[0].get_legend_handles_labels()[1]
    assert labels[-2:] == ["arithmetic: 200.0 GFLOP/s", label]


def ran_on(sweep, description, ms, model="net", software=False):
    details = {"isa": description.split()[0]} if "kernels" in description else {}
    effective = r.Effective(description=description, software=software, details=details)
    return [r.Session(sweep, sweep, "pi"), timed(sweep, model, ms, effective=effective)]


def test_another_gpu_or_instruction_set_under_one_name_is_another_device():
    gpus = compared([*ran_on("1", "V3D", 10.0), *ran_on("2", "llvmpipe", 900.0, software=True)])
    assert [(e.device.label, e.ms, e.is_ranked) for e in gpus.entries] == [
        ("pi cpu", 10, True),
        ("pi cpu (software)", 900, False),
    ]
    assert subjects(gpus) == ["Software GPU", "Same device name"]
    kernels = compared([*ran_on("1", "avx2", 10.0), *ran_on("2", "sse", 30.0)])
    assert speeds(kernels) == [{"pi cpu avx2": 3.0, "pi cpu sse": 1.0}]
    assert subjects(kernels) == ["Same device name"]


def test_an_early_failure_a_precision_and_a_low_memory_plan_stay_with_their_device():
    large = ran_on("2", "sse int8 kernels, low-memory plan", 50.0, "large")
    more = [timed("2", "broken", status="timeout"), *large]
    comparison = compared([*ran_on("1", "avx2 kernels", 10.0), *ran_on("2", "sse kernels", 30.0), *more])
    assert [entry.device.description for entry in comparison.entries] == [
        "avx2 kernels",
        *["sse kernels"] * 3,
    ]
    assert len(comparison.devices) == 2


def test_rounds_of_two_builds_are_marked(report):
    def resumed(build):
        first = host("pi", {"net": 9.0}, versions={"netlap_build": "old"})
        later = r.Session("2", "pi", "pi", versions={"netlap_build": build})
        return [*first, later, timed("2", ms=9.0, index=1)]

    assert subjects(compared(resumed("old"))) == []
    assert subjects(compared(resumed("new"))) == ["Mixed versions"]
    assert "net 9.00 (mixed versions)" in report(resumed("new"))


def test_an_abandoned_cell_has_its_time_and_a_mark(report):
    records = [*ran_on("1", "NEON", 9.0), timed("1", index=1, status="abandoned")]
    assert "net 9.00 (abandoned)" in report(records)
    assert subjects(compared(records)) == ["Abandoned"]
