"""The manual's shell commands: all are parsed, and those that one ordinary machine can run are run."""

import re
import shutil
from pathlib import Path

import pytest
import typer

from netlap import zoo
from netlap.cli import benchdarknet
from netlap.cli.main import app
from netlap.measure.planning.sweep import Sweep, make_sweep
from netlap.measure.planning.sweep_file import read_sweep_file
from tests.bench.harness import CHECKOUT, netlap
from tests.manual import pages, stand_ins

COMMANDS = typer.main.get_command(app).commands
# Other machines, other kinds of core, minutes of time, or a trained model of a certain kind.
CANNOT_RUN_HERE = re.compile(
    r"^taskset|--on |--inventory|--cpus (little|\d)|--soak|--decoder|--other-weights|--target|--python"
)
QUICK_PAGES = ("README.md", "docs/convert.md", "docs/pictures.md", "docs/precisions.md")


WRITTEN = ("--out", "--json", "--junit", "--markdown")


def ours(words):
    """From `netlap` or `benchdarknet` on, whether or not `taskset` wraps it; otherwise nothing."""
    names = [Path(word).name for word in words]
    start = next((at for at, name in enumerate(names) if name in ("netlap", "benchdarknet")), None)
    is_ours = start == 0 or (start and names[0] == "taskset")
    return [names[start], *words[start + 1 :]] if is_ours else []


def parse(program, *arguments):
    if program == "benchdarknet":
        benchdarknet.parse(arguments)
        return
    given = COMMANDS[arguments[0]].make_context(arguments[0], list(arguments[1:])).params
    if arguments[0] == "run":
        make_sweep({name: given[name] for name in Sweep.model_fields if given.get(name)})


def options_of(command):
    return {"--help", *(option for parameter in COMMANDS[command].params for option in parameter.opts)}


def flags(words):
    return {word for word in words if re.fullmatch(r"--[a-z][a-z-]*", word)}


@pytest.mark.parametrize("page", pages.PAGES)
def test_every_command_parses(page):
    for words in pages.shell_commands(page):
        if ours(words):
            parse(*ours(words))
        for path in (word for word in words if re.match(r"(scripts|benchmarks|tests|results|\.ci)/", word)):
            assert (CHECKOUT / path).exists()
            if re.fullmatch(r"scripts/\w+\.py", path):
                source = (CHECKOUT / path).read_text()
                assert [flag for flag in flags(words) if f'"{flag}"' not in source] == []


@pytest.mark.parametrize("page", pages.PAGES)
def test_the_commands_and_scripts_within_sentences_exist(page):
    for words in map(str.split, pages.inline_code(page)):
        if words[0] == "netlap" and len(words) > 1 and not words[1].startswith("-"):
            assert flags(words) <= options_of(words[1])
        if re.match(r"(scripts|benchmarks|tests)/", words[0]):
            assert (CHECKOUT / words[0]).exists()


def test_the_sweep_file_is_accepted(tmp_path):
    (text,) = pages.blocks("docs/commands.md", "toml")
    (tmp_path / "sweep.toml").write_text(text)
    assert make_sweep(read_sweep_file(tmp_path / "sweep.toml")).rounds == 10


def made_small(words, gpu):
    """The same command on tiny models, with few runs, and with the files that it reads in place."""
    program, *arguments = ours(words)
    if program == "benchdarknet":
        model = next((word[6:] for word in arguments if word.startswith("param=")), None)
        stand_ins.provide(model or "tiny.cfg")
        return [program, *arguments, *([] if model else ["param=tiny.cfg"])]
    command, *arguments = arguments
    in_zoo = {name for group, names in zoo.groups().items() for name in (group, *names)}
    swaps = {"*.jsonl": "pi5.jsonl", **{name: f"{name}.cfg" for name in in_zoo}}
    arguments = [
        word if before.startswith("--") and word in in_zoo else swaps.get(word, word)
        for before, word in zip(["", *arguments], arguments, strict=False)
    ]
    arguments = [re.sub(r"\bvulkan$", gpu, word) for word in arguments]
    if command == "run" and "--resume" not in arguments:
        arguments += ["tiny.cfg"] * (not arguments)
        arguments += ["--rounds", "3" if "--rounds" in arguments else "1", "--warmup", "0"]
        arguments += ["--loops", "2"] * ("--seconds" not in arguments and "--budget" not in arguments)
    if command == "ab":
        arguments += ["--dry-run"]
    if command == "profile":
        arguments += ["--loops", "2"]
    if command == "compare":
        stand_ins.provide(arguments[1])
        shutil.copy(arguments[1], arguments[0])
    for at, word in enumerate(arguments):
        is_written = arguments[at - 1] in WRITTEN or (command in ("convert", "quantize") and at == 1)
        if not is_written:
            stand_ins.provide(word)
    return [program, command, *arguments]


def runnable(page):
    lines = [words for words in pages.shell_commands(page) if ours(words)]
    lines = [words for words in lines if not CANNOT_RUN_HERE.search(" ".join(words))]
    begun = {words[-1] for words in lines if "--resume" not in words}
    return [words for words in lines if "--resume" not in words or words[-1] in begun]


@pytest.mark.parametrize(
    ("page", "sweeps"),
    [
        *((page, "planned") for page in QUICK_PAGES),
        *(pytest.param(page, "measured", marks=pytest.mark.slow) for page in pages.PAGES if runnable(page)),
    ],
)
def test_the_commands_run_in_their_order(page, sweeps, tmp_path, monkeypatch, capfd, gpu):
    monkeypatch.chdir(tmp_path)
    for words in runnable(page):
        program, *arguments = made_small(words, gpu)
        if program == "benchdarknet":
            benchdarknet.main(arguments)
            assert "avg =" in capfd.readouterr().err
            continue
        if arguments[0] == "run" and sweeps == "planned":
            arguments.append("--dry-run")
        status, text, errors = netlap(capfd, *arguments)
        assert status == 0, f"{' '.join(words)}\n{text}{errors}"
