import codecs
import os

import pytest

import netlap
from tests.bench.harness import netlap as command

HEADER = "loop_count = 8\nnum_threads = 2\npowersave = 0\n"
COUNTS = {
    "benchdarknet-rk3399-2threads.log": (1, 19),
    "benchdarknet-rk3399-4threads.log": (1, 19),
    "benchncnn-rk3399.md": (5, 157),
    "benchncnn-iphone5s.md": (3, 66),
    "benchncnn-raspberrypi5-vulkan.md": (1, 35),
}


def line(name, avg=10.5, width=20):
    return f"{name:>{width}}  min = {avg - 0.5:7.2f}  max = {avg + 1:7.2f}  avg = {avg:7.2f}\n"


@pytest.fixture
def attempt(tmp_path, capsys):
    def run(contents, *options, name="pasted.log"):
        source, out = tmp_path / name, tmp_path / "out.jsonl"
        source.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        out.unlink(missing_ok=True)
        status, _, errors = command(capsys, "import", source, "--out", out, *options)
        assert out.exists() == (status == 0)
        return status, errors, out

    return run


@pytest.fixture
def imported(attempt):
    def run(*arguments, **options):
        status, errors, out = attempt(*arguments, **options)
        assert status == 0, errors
        return netlap.read_results(out)

    return run


def rows(table, *columns):
    chosen = table[list(columns)].astype(object)
    return [tuple(row) for row in chosen.where(chosen.notna(), None).itertuples(index=False)]


@pytest.mark.parametrize("name", COUNTS)
def test_the_public_logs_have_their_counts_however_they_are_saved(shared, imported, name):
    text = (shared / "logs" / name).read_text()
    table = imported(text, name=name)
    assert (table.sweep.nunique(), len(table)) == COUNTS[name]
    assert table.imported.all() and (table.status == "ok").all() and (table.check == "unchecked").all()
    assert table[["median_ms", "input_shape", "model_hash", "time"]].isna().all().all()
    windows = text.replace("\n", "\r\n")
    for saved in (windows.encode("utf-16"), codecs.BOM_UTF8 + windows.encode(), text.rstrip()):
        assert imported(saved, name=name).equals(table)


def test_the_public_logs_say_where_each_run_ran(shared, imported):
    def runs(name):
        table = imported((shared / "logs" / name).read_bytes(), name=name).drop_duplicates("sweep")
        return rows(table, "host", "device", "threads", "cpus", "cores", "device_name", "loops", "avg_ms")

    assert runs("benchdarknet-rk3399-2threads.log") == [("firefly", "cpu", 2, "4-5", None, None, 10, 85.81)]
    assert runs("benchdarknet-rk3399-4threads.log") == [("firefly", "cpu", 4, "0-3", None, None, 10, 100.6)]
    assert runs("benchncnn-iphone5s.md")[1:] == [
        ("iPhone 5S (Apple A7 1.3GHz x 2)", "cpu", 1, None, None, None, 4, 86.57),
        ("iPhone 5S (Apple A7 1.3GHz x 2)", "vulkan:0", None, None, None, "Apple A7 GPU", 4, 261.09),
    ]
    assert runs("benchncnn-raspberrypi5-vulkan.md")[0][5] == "V3D 7.1.7"
    assert [run[4] for run in runs("benchncnn-rk3399.md")] == ["big", "big", "little", "little", "big"]


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("$ ./benchncnn 8\n" + HEADER + line("resnet18", width=1), "ncnn-resnet18"),
        ("C:\\ncnn>benchncnn.exe 8\n" + line("alexnet", width=1), "ncnn-alexnet"),
        ("$ ./benchdarknet\n" + HEADER + line("resnet18"), "resnet18"),
        (line("resnet18", width=1) + line("darknet19", width=1), "resnet18"),
        (line("resnet18", width=1) + line("mobilenet-ssd", width=1), "ncnn-resnet18"),
        (line("resnet18", width=16), "resnet18"),
        (line("resnet18", width=20), "ncnn-resnet18"),
        ("$ ./benchncnn 8 param=a/resnet18.param\n" + line("a/own.param"), "own"),
    ],
)
def test_a_name_means_the_network_of_the_program_that_printed_it(imported, text, model):
    assert imported(text).model[0] == model


def test_an_open_name_needs_the_option(attempt, imported):
    text = line("resnet18_int8", width=1), line("resnet18", width=1)
    assert rows(imported(text[0]), "model", "precision") == [("ncnn-resnet18", "int8")]
    assert "pasted.log:1: benchdarknet's resnet18 is not benchncnn's" in attempt(text[1])[1]
    assert rows(imported(text[1], "--zoo", "darknet"), "model", "precision") == [("resnet18", None)]


@pytest.mark.parametrize(
    ("before", "after", "cpus"),
    [
        ("[root@rock5 ~]# taskset -c 4,5,7 ./benchncnn 8", "", "4-5,7"),
        ("rock5:/data/local/tmp $ taskset f0 ./benchncnn 8", "", "4-7"),
        ("me@rock5:~$ taskset 30 ./benchncnn", "", "4-5"),
        ("me@rock5:~$ ./benchncnn &\n[1] 77", "$ taskset -p 0x3 77\npid 77's new affinity mask: 3", "0-1"),
        ("me@rock5:~$ ./benchncnn &", "$ taskset -a -cp 0-6:2 $(pidof benchncnn)", "0,2,4,6"),
        ("me@rock5:~$ ./benchncnn &\n[1] 77", "$ taskset -pc 1 78\npid 78's new affinity list: 1", None),
        ("me@rock5:~$ ./benchncnn &", "$ taskset -pc 9 77\ntaskset: failed to set pid 77's affinity", None),
        ("\x1b[32mme@rock5\x1b[0m:~$ taskset -c 1 ls\n$ ./benchncnn", "", None),
    ],
)
def test_taskset_counts_only_where_it_pinned_the_program(imported, before, after, cpus):
    table = imported(f"{before}\n{HEADER}{after}\n{line('squeezenet')}{HEADER}{line('squeezenet', 20)}")
    assert rows(table, "host", "cpus", "threads") == [("rock5", cpus, 2), ("rock5", None, 2)]


def test_netlaps_own_benchdarknet_keeps_its_failures_and_mask_changes(imported):
    text = (
        f"{HEADER}{line('cifar', width=16)}affinity changed from 0-5 to 4: 1 thread on CPUs 4\n"
        f"          vgg-16  out of memory: too large\n{line('darknet', width=16)}"
    )
    assert rows(imported(text, "--host", "mine"), "host", "model", "status", "threads", "cpus") == [
        ("mine", "cifar", "ok", 2, None),
        ("mine", "vgg-16", "out of memory", 1, "4"),
        ("mine", "darknet", "ok", 1, "4"),
    ]


def test_a_software_gpu_and_a_time_of_zero_are_marked(imported):
    banner = "### Some box\n[0 V3D]  queueC=0[1]\n[1 llvmpipe (LLVM 15)]  queueC=0[1]\n"
    zero = "mobilenet  min = 0.00  max = 0.01  avg = 0.00"
    table = imported(f"{banner}{HEADER}gpu_device = 1\n{line('squeezenet')}{zero}")
    assert rows(table, "host", "software", "status") == [
        ("Some box", True, "ok"),
        ("Some box", True, "error"),
    ]


TABLE = [
    ("Pi 4", "darknet19", "ok", 1234.5),
    ("Pi 4", "vgg-16", "out of memory", None),
    ("PC", "vgg-16", "ok", 20.0),
]


@pytest.mark.parametrize(
    "text",
    [
        'Model,Pi 4,PC\ndarknet19,"1,234.5",-\nVGG-16,Out of memory,20\n',
        "Our boards;;\n;;\nModel;Pi 4 (ms);PC (s)\ndarknet19;1.234,5;\nvgg-16;OOM;0,02\nTotal;1;2\n",
        "\tPi 4\tPC\ndarknet19\t\x1b[1m\uff11.2345 s\x1b[0m\tN/A\nvgg16\tout of memory\t20ms",
        "# Times\n\n| Net | Pi 4 | **PC** |\n|:--|--:|--:|\n| `darknet19` | 1234.5 | |\n"
        "| vgg-16 | Out of memory | 20 |\n\nEnd",
        "Model,Pi 4\uff08s\uff09,PC \u3010ms\u3011\ndarknet19,1.2345,\nvgg-16,OOM,20\n",
        "Device,darknet19,vgg-16\nPi 4,1234.5,Out of memory\nPC,,20\n",
        "Model,Params (M),Pi 4,PC\ndarknet19,20.8,1234.5,\nvgg-16,138,Out of memory,20\n",
    ],
)
def test_a_wide_table_reads_the_same_in_every_form(imported, text):
    for saved in (text, text.replace("\n", "\r\n").encode("utf-16")):
        table = imported(saved, name="table.txt")
        assert sorted(rows(table, "host", "model", "status", "avg_ms")) == sorted(TABLE)
        assert table[["threads", "device", "min_ms", "median_ms"]].isna().all().all()


def test_a_table_may_state_sizes_one_host_or_statistics(imported):
    sized = imported("net,size,CPU,GPU\nyolov3,320,9,3\nyolov3,640x480,20,Hung\n", "--host", "pc")
    assert rows(sized, "host", "device", "input_shape", "status")[1::2] == [
        ("pc", "CPU", "3x480x640", "ok"),
        ("pc", "GPU", "3x480x640", "Hung"),
    ]
    one = imported("model,min,max,avg\ncifar,1,3,2\n", name="pi.csv")
    assert rows(one, "host", "min_ms", "max_ms", "avg_ms") == [("pi", 1, 3, 2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found neither"),
        ("<html>\n<p>hello, world</p>\n", "found neither"),
        (bytes(range(256)) * 4, "pasted.log"),
        ('{"schema":1,"type":"session"}', "a result file already"),
        (HEADER + "cifar  min = 1.00  max =", ":4: expected 'NAME  min"),
        (HEADER + "cifar  min = 240.80  max = 249.98  avg = 24", ":4: avg is not between"),
        ('model,pi\ncifar,"1,234"\n', ":2: 1,234 may mean 1234 or 1.234"),
        ("model,pi (FPS)\ncifar,30\n", ":2: frames a second"),
        ("model,pi,pc\ncifar,10-12,3\n", ":2: '10-12' is not a time"),
        ("model,pi,pc\ncifar,about 1.5,3\n", ":2: 'about 1.5' is not a time"),
        ("model,pi\ncifar,0\n", ":2: '0' cannot be a time"),
        ("model,pi\ncifar,1\ncifar,2\n", ":3: cifar on 'pi' is also in line 2"),
        ("model,pi\ncifar,1,2\n", ":2: '2' has no column name"),
        ("model,pi\nresnet50,1\n", "add --zoo darknet or --zoo ncnn"),
        ("host,model,status,avg_ms\npi,cifar,ok,1\n", "a row for each cell"),
    ],
)
def test_what_cannot_be_read_is_one_line_and_no_file(attempt, text, cause):
    status, errors, _ = attempt(text)
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors


def test_nothing_is_overwritten_and_a_log_imported_twice_counts_once(tmp_path, capsys):
    log, first, second = tmp_path / "a.log", tmp_path / "1.jsonl", tmp_path / "2.jsonl"
    log.write_text(HEADER + line("squeezenet"))
    status, _, errors = command(capsys, "import", log, "--out", log)
    assert (status, "exists" in errors, log.read_text()) == (2, True, HEADER + line("squeezenet"))
    assert [command(capsys, "import", log, "--out", out)[0] for out in (first, second)] == [0, 0]
    assert len(netlap.read_results([first, second])) == 1


def test_the_whole_file_is_synced_to_the_disk(attempt, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    _, _, out = attempt(HEADER + line("squeezenet"))
    assert synced[0] == out.stat().st_size


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ("4 2 0 -1 param=darknet19 shape=[64,48,3]", "3x48x64"),
        ("param=darknet19 'shape=[64,48,3],[10]'", "3x48x64+10"),
        ("4 shape=[64,48,3] param=my.onnx", "1x3x48x64"),
        ("4 param=darknet19", None),
    ],
)
def test_a_commands_shape_is_that_of_its_own_run(imported, arguments, shape):
    runs = "".join(HEADER + line("darknet19", ms, width=16) for ms in (10, 20))
    assert rows(imported(f"pi@rock:~$ benchdarknet {arguments}\n{runs}"), "input_shape") == [
        (shape,),
        (None,),
    ]


def test_a_shells_message_is_not_a_network(imported):
    text = f"{HEADER}{line('cifar', width=16)}Bus error: 10\nvgg-16 error: lost\n  mine  error: lost\n"
    assert imported(text).model.tolist() == ["cifar", "vgg-16", "mine"]


@pytest.mark.parametrize(
    ("text", "times", "words"),
    [
        ("model,min,max,avg,median,std\ncifar,10,14,12,11,0\n", (10, 14, 12), "avg: 'median', 'std'"),
        ("model,min,Median (ms)\ncifar,10,11\n", (10, None, 11), "'Median' is avg_ms"),
    ],
)
def test_a_tables_other_statistics_are_not_hosts(attempt, text, times, words):
    status, errors, out = attempt(text, name="pi.csv")
    assert (status, words in errors) == (0, True)
    assert rows(netlap.read_results(out), "host", "min_ms", "max_ms", "avg_ms") == [("pi", *times)]
