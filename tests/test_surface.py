"""What users may depend on, against tests/surface.txt and the manual. docs/python.md states the promise.

A line of that listing may gain an option, but nothing in it is ever removed or changed.
To print the current one: python -m tests.test_surface
"""

import contextlib
import dataclasses
import inspect
import io
import re
from pathlib import Path

import pytest
import typer

import netlap
import netlap_engine
from netlap.cli import benchdarknet, devices
from netlap.cli.console import EXIT_FAILED, friendly_errors
from netlap.cli.main import app
from netlap.measure.planning.sweep import Sweep
from netlap.profiling import export
from netlap_engine.backends.vulkan.gpu import Limits

CHECKOUT = Path(__file__).resolve().parents[1]
RESULTS = CHECKOUT / "tests/bench/data/schema1.jsonl"

# Members that netlap itself uses, and that the manual does not promise.
INTERNAL = {
    "Engine": {
        *("accelerators", "after_first_run", "arranged", "describe", "detects", "int8_formats", "judge"),
        *("judge_name", "profiles", "reads", "rehearse", "safer_options", "steps", "takes_converted", "tune"),
        *("confirmed", "uses_vulkan"),
    },
    "Gpu": {"limits", "timestamp_period_ns"},
    "Graph": {
        "bytes_moved",
        "flops",
        "input_tensors",
        "metadata",
        "nodes",
        "readers",
        "tensors",
        "with_nodes",
    },
    "Network": {"graph_in"},
    "Step": {"of"},
    "Workload": {
        *("constants", "data_files", "declared", "digest", "files", "format", "given", "input_types"),
        *("only_int8", "outputs", "quantized"),
    },
}
MADE_BY_USERS = {"BoxFinder", "Settings", "Step", "Timing"}  # the other classes' constructors are internal


def parameters(function):
    """Without annotations, which Python's versions print differently."""
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in listed]))


def members(kind):
    names = {*vars(kind), *inspect.get_annotations(kind)}
    if not dataclasses.is_dataclass(kind) and "__init__" in names:
        names.update(re.findall(r"self\.(\w+)(?::[^=]+)? = ", inspect.getsource(kind.__init__)))
    hidden = INTERNAL.get(kind.__name__, set())
    assert hidden <= names
    return sorted(name for name in names - hidden if not name.startswith("_"))


def python_names():
    """Each line of the listing, with the words that the manual must have."""
    for package in (netlap_engine, netlap):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.isfunction(value) or name in MADE_BY_USERS:
                yield path + parameters(value), [name, *inspect.signature(value).parameters]
            elif issubclass(value, Exception):
                yield f"{path} < {value.__base__.__name__}", [name]
            else:
                yield path, [name]
            for member in members(value) if inspect.isclass(value) else ():
                if inspect.isroutine(method := getattr(value, member, None)):
                    arguments = set(inspect.signature(method).parameters) - {"self"}
                    yield f"{path}.{member}{parameters(method)}", [member, *arguments]
                else:
                    yield f"{path}.{member}", [member]


def command_lines():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        title = f"netlap {name}".strip()
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        yield " ".join([title, *arguments]), [title]
        options = [each for each in command.params if each.param_type_name == "option"]
        for option in sorted(options, key=lambda each: each.opts):
            marks = [
                "" if option.is_flag else " VALUE",
                " (repeatable)" * option.multiple,
                " (required)" * option.required,
                f" (default {option.default})" if option.default and not option.required else "",
            ]
            yield f"{title} {' '.join(option.opts)}{''.join(marks)}", option.opts
    yield benchdarknet.USAGE.splitlines()[0].removeprefix("usage: "), ["benchdarknet"]
    for key in sorted(Sweep.model_fields):
        yield f"sweep file: {key}", [key if key in ("model", "models") else "--" + key.replace("_", "-")]


def exit_statuses():
    """As a caller meets them."""

    def ending(error):
        with pytest.raises(SystemExit) as exit, contextlib.redirect_stderr(io.StringIO()), friendly_errors():
            raise error
        return exit.value.code

    statuses = {
        "a cell failed or a gate tripped": EXIT_FAILED,
        "bad usage": ending(netlap_engine.UsageError()),
        "a bad model": ending(netlap_engine.ModelError()),
        "out of memory": ending(MemoryError()),
        "interrupted": ending(KeyboardInterrupt()),
    }
    for cause, status in statuses.items():
        yield f"exit status {status}: {cause}", []


def device_keys():
    gpu = netlap_engine.Gpu(0, "", "other", "", "", "", None, 0, (), False, False, 1.0, Limits())
    found = devices.for_scripts(netlap_engine.GpuSurvey((gpu,), ()))
    cpu, (gpu,) = found["cpu"], found["gpus"]
    for path, keys in {"": found, "cpu.": cpu, "cpu.clusters[].": cpu["clusters"][0], "gpus[].": gpu}.items():
        for key in keys:
            yield f"devices key: {path}{key}", [key]


def variables_and_columns():
    sources = (path for top in ("engine", "bench") for path in (CHECKOUT / top).rglob("*.py"))
    found = {name for path in sources for name in re.findall(r"NETLAP_[A-Z_]+", path.read_text("utf-8"))}
    for name in sorted(found):
        if not name.startswith("NETLAP_FLEET_"):  # netlap sets these for its own processes
            yield f"environment: {name}", [name]
    for read in (netlap.read_results, netlap.read_layers):
        for column, dtype in read(RESULTS).dtypes.items():
            yield f"{read.__name__} column: {column} ({dtype})", [column]
    for column in export.COLUMNS:  # those of `netlap report --out x.csv` are read_results's
        yield f"netlap profile column: {column}", [column]


def current_surface():
    return dict(
        [*python_names(), *command_lines(), *exit_statuses(), *device_keys(), *variables_and_columns()]
    )


@pytest.fixture(scope="module")
def surface():
    return current_surface()


def test_the_surface_is_the_listed_one(surface):
    assert list(surface) == (CHECKOUT / "tests/surface.txt").read_text().splitlines()


def test_the_manual_names_all_of_it(surface):
    def code_in(*pages):
        texts = (page.read_text("utf-8") for page in pages)
        return "\n".join(span for text in texts for span in re.findall(r"(?s)```.*?```|`[^`]+`", text))

    python, anywhere = code_in(CHECKOUT / "docs/python.md"), code_in(*CHECKOUT.glob("docs/*.md"))
    missing = [
        (line, word)
        for line, words in surface.items()
        for word in words
        if not re.search(rf"(?<![\w-]){word}(?![\w-])", python if re.match(r"\w+\.", line) else anywhere)
    ]
    assert missing == []


if __name__ == "__main__":
    print(*current_surface(), sep="\n")
