"""benchdarknet's and benchncnn's output, with whatever else was pasted around it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from netlap.results import records
from netlap.results.importing import names
from netlap.results.importing.runs import Run
from netlap.results.importing.shell import Headings, Shell
from netlap.results.records import Advice, Cell, Effective, ModelFacts, Placement, Round, Totals
from netlap_engine import UsageError

LONGEST_LINE = 1000  # no line of either program comes near it
_RESULT_START = re.compile(r"\smin\s*=")
_TIME = r"\s*=\s*(\d{1,11}(?:\.\d+)?)"
_TIMES = re.compile(rf"\smin{_TIME}\s+max{_TIME}\s+avg{_TIME}(?![\d.,])")
_OF_OTHERS = re.compile(
    r"\[I\] .*: min = |\(microseconds\): count="
)  # trtexec's and LiteRT's further figures
_OTHER_ENDING = re.compile(r"\s*([nuµμ]?s(ec\w*)?\b|(micro|nano)?seconds|\w+\s*=)")
_FAILURES = (  # those that netlap's own benchdarknet prints in place of times
    *(records.WRONG_OUTPUT, records.OUT_OF_MEMORY, records.TIMEOUT, records.CRASHED),
    *(records.UNAVAILABLE, records.UNSUPPORTED, records.MISMATCH, records.ERROR),
)
_FAILURE = re.compile(rf"\s*(\S+)\s+({'|'.join(_FAILURES)}): (.*)")
_HEADER = re.compile(r"\b(loop_count|num_threads|powersave|gpu_device|cooling_down)\s*=\s*(-?\d{1,9})\b")
_SURELY_OURS = re.compile(r"\bloop_count = \d|  min = +[\d.]+  max = +[\d.]+  avg = +[\d.]+\s*$")
_BANNER = re.compile(r"[\s>]*\[(\d{1,3}) (.+?)\]\s+(queueC|discrete|integrated|virtual|cpu|software|other)")
_SOFTWARE_GPUS = re.compile(r"llvmpipe|lavapipe|swiftshader|basic render", re.IGNORECASE)
_PROGRAMS = {"darknet": "benchdarknet", "ncnn": "benchncnn"}
_NAME_WIDTHS = {16: "darknet", 20: "ncnn"}
_CORES = {1: "little", 2: "big"}  # by powersave
_INT8_ON_GPU = Advice("fallback", "ncnn has long run int8 networks on the CPU even when asked for a GPU")


@dataclass(frozen=True)
class _Line:
    name: str
    name_end: int
    cpus: str | None
    threads: int | None
    status: str = records.OK
    message: str | None = None
    times: tuple[float, ...] = ()


@dataclass
class _Section:
    """What the log says of one run."""

    start: int
    host: str | None
    heading: str | None
    group: str | None
    input_shape: str | None
    gpus: dict[int, str]
    header: dict[str, int] = field(default_factory=dict)
    lines: dict[str, _Line] = field(default_factory=dict)


def looks_like_log(lines: Iterable[str], beside_others: bool) -> bool:
    """Other benchmarks have more lines with `min =` than those that are read, so there one must be exact."""
    if beside_others:
        return any(map(_SURELY_OURS.search, lines))
    return any(_RESULT_START.search(line) or _HEADER.search(line) for line in lines)


def read_log(path: Path, lines: Sequence[str], group: str | None) -> list[Run]:
    return [_run(path, section, group) for section in _sections(path, lines) if section.lines]


def _sections(path: Path, lines: Sequence[str]) -> list[_Section]:
    """A run ends at the next command, or where a header or a network comes a second time."""
    sections: list[_Section] = []
    current: _Section | None = None
    shell, headings = Shell(), Headings(path)
    gpus: dict[int, str] = {}

    def begin(number: int) -> _Section:
        sections.append(
            _Section(number, shell.host, headings.current, shell.group, shell.input_shape, dict(gpus))
        )
        return sections[-1]

    for number, raw in enumerate(lines, 1):
        line = raw[:LONGEST_LINE].replace("\\_", "_")
        if _OF_OTHERS.search(line):
            continue
        if _RESULT_START.search(line) or (current and _failure(line)):
            found = _result(line, shell, f"{path}:{number}")
            if current is None or found.name in current.lines:
                current = begin(number)
            current.lines[found.name] = found
        elif header := _HEADER.search(line):
            if current is None or current.lines or header[1] in current.header:
                if current is not None and current.lines:
                    shell.forget_run()
                current = begin(number)
            current.header[header[1]] = int(header[2])
        elif banner := _BANNER.match(line):
            gpus[int(banner[1])] = banner[2]
            if current is not None and not current.lines:
                current.gpus.update(gpus)
        elif shell.read(line):
            current, gpus = None, {}
        elif headings.read(line):
            current, gpus, shell = None, {}, Shell()
    return sections


def _failure(line: str) -> re.Match[str] | None:
    """benchdarknet puts two spaces after the name, which a shell's `Bus error: 10` lacks."""
    match = _FAILURE.match(line)
    return match if match and (match.start(2) - match.end(1) > 1 or names.groups_with(match[1])) else None


def _result(line: str, shell: Shell, where: str) -> _Line:
    if not _RESULT_START.search(line) and (failure := _failure(line)):
        return _Line(failure[1], failure.end(1), shell.cpus, shell.threads, failure[2], failure[3].strip())
    match = _TIMES.search(line)
    before = line[: match.start()].rstrip() if match else ""
    name = "".join(before.split()[-1:]).strip("`*>")
    if match is None or not name or _is_foreign(name, match):
        raise UsageError(
            f"{where}: expected 'NAME  min = 1.00  max = 1.20  avg = 1.10': {line.strip()[:80]!r}"
        )
    low, high, mean = times = tuple(map(float, match.groups()))
    if not low <= mean <= high:
        raise UsageError(
            f"{where}: avg is not between min and max; is the line cut short? {line.strip()[:80]!r}"
        )
    if low == 0:
        problem = "the log gives a time of zero, as for a network that did not load"
        return _Line(name, len(before), shell.cpus, shell.threads, records.ERROR, problem)
    return _Line(name, len(before), shell.cpus, shell.threads, times=times)


def _is_foreign(name: str, times: re.Match[str]) -> bool:
    """Other programs print the same three words, in other units. Ours always print decimals."""
    whole = "." not in times[0] and not names.groups_with(name)
    return whole or "=" in name or name.endswith(":") or bool(_OTHER_ENDING.match(times.string, times.end()))


def _group(path: Path, section: _Section, asked: str | None) -> str | None:
    """By the command, or else by --zoo, the networks' names, or the width that they are padded to."""
    widths = {line.name_end for line in section.lines.values()}
    by_width = _NAME_WIDTHS.get(widths.pop()) if len(widths) == 1 else None
    group = section.group or asked or names.telling_group(section.lines) or by_width
    open_names = [name for name in section.lines if len(names.groups_with(name)) > 1]
    if group is None and open_names:
        raise UsageError(
            f"{path}:{section.start}: benchdarknet's {open_names[0]} is not benchncnn's, and the log does "
            "not say which program wrote it; add --zoo darknet or --zoo ncnn"
        )
    return group


def _run(path: Path, section: _Section, asked: str | None) -> Run:
    group, header = _group(path, section, asked), section.header
    gpu = header.get("gpu_device", -1)  # the programs had no GPU before they had this line
    on_gpu = gpu >= 0
    device = f"vulkan:{gpu}" if on_gpu else "cpu" if header else None
    gpu_name = section.gpus.get(gpu)
    software = bool(_SOFTWARE_GPUS.search(gpu_name or ""))
    effective = Effective(description=gpu_name, software=software, details=dict(header))
    placement = Placement(cores=_CORES.get(header.get("powersave", 0)))
    engine = _PROGRAMS.get(group or "")
    host = section.heading or section.host or path.stem
    run = Run(host, f"{path.name}:{section.start}", device, section.heading)
    for line in section.lines.values():
        model, precision, in_zoo = names.look_up(line.name, group or names.group_of(line.name, None))
        threads = None if on_gpu else line.threads or header.get("num_threads")
        run.rounds.append(
            Round(
                session="",
                cell=Cell(model, section.input_shape, engine, device, precision, threads, line.cpus),
                round=0,
                status=line.status,
                message=line.message,
                model=ModelFacts(in_zoo=in_zoo),
                placement=placement,
                effective=effective,
                totals=Totals(header.get("loop_count"), *line.times) if line.times else None,
                warnings=(_INT8_ON_GPU,) * (on_gpu and precision == "int8"),
            )
        )
    return run
