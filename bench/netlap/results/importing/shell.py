"""What the prompts and commands in a pasted log say: the host, the program, its input and its CPU mask."""

import re
from pathlib import Path

from netlap_engine.internal import cpulist, formats

_PROMPTS = (
    re.compile(r"[\s>]*(?:\([^)]*\) )?(?:\d+\|)?\[?[\w.-]+@([\w.-]+)[: ][^$#%]*[$#%]"),  # pi@host:~ $
    re.compile(r"[\s>]*(?:\d+\|)?([\w.-]+):[/~][^$#]*[$#]"),  # Android's and iOS's host:/data #
)
_COMMAND = re.compile(
    r"(?:^\s*|[$#%>/\\]\s*|\btaskset\s.*\s|\bsudo\s+)bench(darknet|ncnn)(?:\.exe)?"
    r"(?=\s+[-\d$&|>`]|\s+['\"]?(?:param|shape)=|\s*$)"
)
_MODEL = re.compile(r"\bparam=(\S+)")
_SHAPES = re.compile(r"\bshape=['\"]?((?:\[\d[\d, ]*\],? ?)+)")
_TASKSET = re.compile(r"\btaskset((?:\s+-[-\w]+)*)\s+([0-9a-fA-Fx,:-]+)\s+(\S+)")
_HEADING = re.compile(r"(#{1,6})\s+(\S.*)")
_JOB = re.compile(r"\s*\[\d+\] (\d+)\s*$")
_ANSWER = re.compile(r"pid (\d+)'s new affinity (list|mask): ([0-9a-fA-F,:-]+)")
_REFUSAL = re.compile(r"\btaskset: |failed to set pid")
_FOLLOWED = re.compile(r"affinity changed from \S+ to \S+: (\d{1,9}) threads? on CPUs (\S+)")


class Headings:
    """Follows a page's headings, which name the machines of the logs under them."""

    def __init__(self, path: Path) -> None:
        self.current: str | None = None
        self._least_level = 1 if path.suffix.lower() == ".md" else 2  # elsewhere, # may be a prompt
        self._fenced = False

    def read(self, line: str) -> bool:
        """Whether the line is one."""
        self._fenced ^= line.lstrip().startswith(("```", "~~~"))
        title = None if self._fenced else _HEADING.match(line)
        if title is None or len(title[1]) < self._least_level:
            return False
        self.current = title[2].strip()
        return True


class Shell:
    """Follows a transcript line by line."""

    def __init__(self) -> None:
        self.host: str | None = None
        self.group: str | None = None  # "darknet" or "ncnn", by the last command
        self.input_shape: str | None = None
        self.cpus: str | None = None
        self.threads: int | None = None  # if netlap's own benchdarknet says that the count has changed
        self._cpus_before: str | None = None
        self._pid: str | None = None

    def read(self, line: str) -> bool:
        """Whether the line starts one of the programs."""
        if prompt := next(filter(None, (pattern.match(line) for pattern in _PROMPTS)), None):
            self.host = prompt[1]
        taskset = _TASKSET.search(line)
        options = taskset[1].split() if taskset else []
        on_process = _has(options, "p", "--pid")
        command = None if on_process and "&" not in line else _COMMAND.search(line)
        if command:
            self.forget_run()
            self.group, self.input_shape = command[1], _input_shape(line)
        if taskset and (command or (on_process and self._may_be_ours(taskset[3]))):
            self._cpus_before = self.cpus
            self.cpus = _mask(taskset[2], is_list=_has(options, "c", "--cpu-list"))
        elif job := _JOB.match(line):
            self._pid = job[1]
        elif (answer := _ANSWER.search(line)) and self._may_be_ours(answer[1]):
            self.cpus = _mask(answer[3], is_list=answer[2] == "list")
        elif _REFUSAL.search(line):
            self.cpus = self._cpus_before
        elif followed := _FOLLOWED.search(line):
            self.threads, self.cpus = int(followed[1]), _mask(followed[2], is_list=True)
        return command is not None

    def forget_run(self) -> None:
        self.group = self.input_shape = self.cpus = self.threads = self._cpus_before = self._pid = None

    def _may_be_ours(self, pid: str) -> bool:
        return self._pid in (None, pid) or not pid.isdigit()


def _input_shape(command: str) -> str | None:
    """`shape=[w,h,c]` in the form that a measured cell has. It counts only beside `param=`."""
    model, shapes = _MODEL.search(command), _SHAPES.search(command.replace("\\", ""))
    if not (model and shapes):
        return None
    name = model[1].strip("'\"").lower()
    batch = ["1"] * any(each.has_batch and name.endswith(each.suffixes) for each in formats.FORMATS)
    sizes = (re.findall(r"\d+", shape) for shape in re.findall(r"\[.*?\]", shapes[1]))
    return "+".join("x".join([*batch, *reversed(each)]) for each in sizes)


def _has(options: list[str], letter: str, name: str) -> bool:
    return any(option == name or (option[1] != "-" and letter in option) for option in options)


def _mask(text: str, is_list: bool) -> str | None:
    """In the form that a measured cell has. To taskset, a mask without -c is hexadecimal."""
    try:
        return (
            cpulist.format_cpus(cpulist.parse_cpus(text if is_list else "0x" + text.removeprefix("0x")))
            or None
        )
    except ValueError:  # taskset refuses it too
        return None
