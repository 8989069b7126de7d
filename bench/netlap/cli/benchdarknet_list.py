"""benchdarknet's run down its list of networks, following this process's CPU mask as it goes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

import netlap_engine
from netlap import zoo
from netlap.cli.benchdarknet_arguments import Arguments
from netlap.cli.console import say, warn
from netlap.inputs.wishes import Wishes
from netlap.measure.driver.rig import Rig
from netlap.measure.planning import subjects
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.seats import Seat, seat_of
from netlap.measure.planning.subjects import Subject
from netlap.measure.protocol.orders import Method
from netlap.measure.protocol.process import DEFAULT_TIMEOUT_S
from netlap.results.records import OK, Round
from netlap.system import fingerprint
from netlap.text import counted
from netlap_engine import DeviceError, Gpu, UsageError
from netlap_engine.internal import Topology, affinity, cpulist, formats, read_topology

_WARMUP_RUNS = 3
_COOLING_SECONDS = 10.0
_MASKS = ("all", "little", "big")  # by POWERSAVE
_SHOWN_BY_MIN_AND_MAX = ("noise", "drift")


class _MaskChanged(Exception):
    pass


def choose_seat(topology: Topology, arguments: Arguments) -> tuple[Seat, int, str | None]:
    """The threads and their CPUs, the POWERSAVE that is in force, and a note if it does nothing."""
    powersave, note = arguments.powersave, None
    try:
        cpus = topology.mask(_MASKS[powersave])
    except UsageError as error:
        note = f"powersave {powersave} is not applied: {error}"
        powersave, cpus = 0, topology.allowed
    if powersave and all(cpu.tier != "little" for cpu in topology.cpus):
        note = f"powersave {powersave} changes nothing: this machine has no little cores"
    threads = arguments.threads or max(1, min(len(cpus), int(topology.quota or len(cpus))))
    return seat_of(topology, _MASKS[powersave], threads), powersave, note


class _Follower:
    """Holds the seat that this process's mask stands for."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._choose()

    def check(self) -> None:
        if affinity.current() != self._mask:
            raise _MaskChanged

    def follow(self) -> None:
        before = self._mask
        self._choose()
        threads = counted(self.seat.threads or 0, "thread")
        change = f"affinity changed from {cpulist.format_cpus(before)} to {cpulist.format_cpus(self._mask)}"
        say(f"{change}: {threads} on CPUs {cpulist.format_cpus(self.seat.cpus or self._mask)}")
        if self.note:
            say(f"note: {self.note}")

    def _choose(self) -> None:
        self._mask = affinity.current()
        self.seat, self.powersave, self.note = choose_seat(read_topology(allowed=self._mask), self._arguments)


def run_list(arguments: Arguments) -> bool:
    """Whether every network gave a time."""
    networks = _networks(arguments)
    gpu = None if arguments.gpu < 0 else _find_gpu(arguments.gpu)
    follower = _Follower(arguments)
    _print_header(arguments, follower, gpu)
    method = Method(
        loops=arguments.loops, warmup=_WARMUP_RUNS, cool=_COOLING_SECONDS * (arguments.cooling == 1)
    )
    names_by_warning = defaultdict(list)
    all_timed = True
    with Rig(method, DEFAULT_TIMEOUT_S, gpus=gpu is not None, tick=follower.check) as rig:
        for subject in networks:
            record = _measure(rig, follower, subject, gpu)
            say(_result_line(record))
            all_timed &= record.status == OK
            for advice in record.warnings:
                if advice.kind not in _SHOWN_BY_MIN_AND_MAX:
                    names_by_warning[advice.kind].append((subject.name, advice.message))
    for found in names_by_warning.values():
        name, message = found[0]
        warn(f"{name}{f' and {len(found) - 1} more' * (len(found) > 1)}: {message}")
    return all_timed


def _measure(rig: Rig, follower: _Follower, subject: Subject, gpu: Gpu | None) -> Round:
    """A change of mask starts the network again, so that no line mixes two sets of CPUs."""
    while True:
        try:
            follower.check()
            seat = follower.seat if gpu is None else replace(follower.seat, threads=None)
            device = gpu.device if gpu else "cpu"
            return rig.measure(Planned(subject, "netlap", device, subject.own_precision, seat, gpu=gpu))
        except _MaskChanged:
            follower.follow()


def _networks(arguments: Arguments) -> Iterable[Subject]:
    """The user's model is loaded now, to be refused before the header; the zoo's are loaded in turn."""
    if arguments.param is None:
        return (subjects.for_our_engine(model) for model in zoo.resolve(["darknet"]))
    found = []
    for model in zoo.resolve([arguments.param]):
        inputs = [port.name for port in subjects.describe(model.path).inputs]
        if arguments.shapes and len(arguments.shapes) != len(inputs):
            raise UsageError(
                f"shape= has {len(arguments.shapes)} shapes, but the inputs are: {', '.join(inputs)}"
            )
        kind = formats.format_of(model.path)
        shapes = ((*shape[1:], *shape[:1]) if kind.channels_last else shape for shape in arguments.shapes)
        wishes = Wishes(
            {name: (1,) * kind.has_batch + shape for name, shape in zip(inputs, shapes, strict=False)}
        )
        found.append(subjects.for_our_engine(model, wishes))
    return found


def _find_gpu(index: int) -> Gpu:
    survey = netlap_engine.find_gpus()
    if index < len(survey.gpus):
        return survey.gpus[index]
    listed = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in survey.gpus) or "no device"
    raise DeviceError("; ".join([f"there is no GPU {index}: Vulkan lists {listed}", *survey.problems[:1]]))


def _print_header(arguments: Arguments, follower: _Follower, gpu: Gpu | None) -> None:
    if gpu is not None:
        say(f"[{gpu.index} {gpu.name}]  {gpu.type}")
    say(f"loop_count = {arguments.loops}")
    say(f"num_threads = {follower.seat.threads}")
    say(f"powersave = {follower.powersave}")
    say(f"gpu_device = {arguments.gpu}")
    if arguments.cooling is not None:
        say(f"cooling_down = {arguments.cooling}")
    for note in filter(None, [follower.note, *fingerprint.caveats()]):
        say(f"note: {note}")


def _result_line(record: Round) -> str:
    name, times = f"{record.cell.model:>16}", record.samples_ms
    if record.status != OK:
        return f"{name}  {record.status}: {record.message}"
    return f"{name}  min = {min(times):7.2f}  max = {max(times):7.2f}  avg = {fmean(times):7.2f}"
