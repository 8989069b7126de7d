"""The records of a result file, which docs/results.md describes field by field.

Files outlive the program. A field may be added, with a default; one is never renamed, removed or given
another meaning, and no cell gains one, without a new SCHEMA.
Whatever may be unknown, as for an imported log, is None.
"""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from netlap.text import counted

SCHEMA = 2
# The version that brought each later field of a cell. A reader that skipped one would merge two cells.
CELL_FIELDS_SINCE = {"inputs": 2, "options": 2}

# A round's status. Readers must take any other text as a failure that names itself.
OK = "ok"
WRONG_OUTPUT = "wrong output"
OUT_OF_MEMORY = "out of memory"
TIMEOUT = "timeout"
CRASHED = "crashed"
UNAVAILABLE = "unavailable"
UNSUPPORTED = "unsupported"
MISMATCH = "mismatch"
ABANDONED = "abandoned"
ERROR = "error"
CHANGED = "model changed"
# These may be chance. They say nothing against a cell's other rounds, and a resume tries again.
MISHAPS = frozenset({OUT_OF_MEMORY, TIMEOUT, CRASHED, UNAVAILABLE, MISMATCH, ERROR, CHANGED})

Scalar = bool | int | float | str | None


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Session:
    """One invocation on one host. Attempts and rounds name their session."""

    id: str
    sweep: str  # shared by a sweep's first session and those that resume it
    host: str
    time: str | None = None
    origin: str = "measured"  # or "imported"
    source: str | None = None  # what an imported session was read from
    machine: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    method: dict[str, Scalar] = field(default_factory=dict)  # how each round is measured
    options: dict[str, Any] = field(default_factory=dict)  # the sweep as it was asked for


@dataclass(frozen=True)
class Cell:
    """What was asked for."""

    model: str
    input_shape: str | None = None
    engine: str | None = None
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    cpus: str | None = None
    pace: float | None = None  # runs a second; None is back to back
    inputs: str | None = None  # a hash of the inputs that were given; None if all are synthetic
    options: str | None = None  # for the engine: KEY=VALUE, sorted, with spaces between

    def describe(self) -> str:
        parts = [self.model, self.input_shape, self.engine, self.device, self.precision]
        if self.threads is not None:
            parts.append(counted(self.threads, "thread"))
        if self.cpus is not None:
            parts.append(f"on CPUs {self.cpus}")
        if self.pace is not None:
            parts.append(f"at {self.pace:g} fps")
        if self.inputs is not None:
            parts.append(f"on data {self.inputs}")
        if self.options is not None:
            parts.append(f"with {self.options}")
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class ModelFacts:
    hash: str | None = None  # SHA-256 over the model and its weights
    format: str | None = None
    weights: str | None = None  # "synthetic" or "file"
    seed: int | None = None
    fork: str | None = None
    in_zoo: bool | None = None
    parameters: int | None = None
    flops: int | None = None
    batch: int | None = None  # the items in one run, if --batch set that


@dataclass(frozen=True)
class Placement:
    """Why the cell has its CPUs."""

    masks: dict[str, str] = field(default_factory=dict)  # each mask that leads to it: as written -> its CPUs
    cores: str | None = None  # the kinds it runs on: "big", or "big+little" for a mixed mask


@dataclass(frozen=True)
class Effective:
    """What took effect, as the engine and the operating system tell it."""

    device: str | None = None
    precision: str | None = None
    description: str | None = None
    threads: int | None = None
    cpus: tuple[int, ...] | None = None  # the CPU of each of the engine's threads
    thread_masks: tuple[str, ...] = ()  # of every thread in the process, the main one first
    software: bool = False  # a GPU emulated on the CPU
    fallbacks: tuple[str, ...] = ()
    details: dict[str, Scalar] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    """The output against the reference. `error` and `cosine` are always those against fp32."""

    verdict: str = "unchecked"  # or "right" or "wrong"
    against: str | None = None  # what decided: "reference", "samples" of it, or "int8 reference"
    error: float | None = None
    tolerance: float | None = None
    cosine: float | None = None
    message: str | None = None
    int8_distance: float | None = None  # from the int8 reference, over the most that is allowed


@dataclass(frozen=True)
class Reading:
    """The sensors at one moment. One that could not be read is None."""

    time_s: float  # since the first timed run began
    celsius: dict[str, float | None] = field(default_factory=dict)
    mhz: dict[str, float | None] = field(default_factory=dict)
    watts: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Conditions:
    """The machine's state during warm-up and timing."""

    readings: tuple[Reading, ...] = ()
    celsius: float | None = None  # the highest reading of the device's own sensors
    mhz: float | None = None  # the median clock of the cores, or the GPU, in use
    governors: dict[str, str | None] = field(default_factory=dict)
    pi_throttled: int | None = None
    throttle_events: int | None = None
    quota_throttled_periods: int | None = None
    steal: float | None = None  # shares of the time of the cell's CPUs
    other_load: float | None = None
    busy_cpus_elsewhere: float | None = None
    joules: dict[str, float | None] = field(default_factory=dict)  # for one run, by meter
    energy_meter: str | None = None  # the one that best covers the device
    cooled_s: float | None = None
    throttling_hidden: bool = False  # on a Raspberry Pi whose firmware could not be asked
    battery_percent: float | None = None  # these three are Android's, at the end of the round
    charging: bool | None = None
    thermal_status: int | None = None  # 0 is none, and 6 a shutdown


@dataclass(frozen=True)
class StepTime:
    name: str
    type: str
    sources: tuple[str, ...]
    kernel: str | None = None
    shape: tuple[int, ...] | None = None
    flops: int | None = None
    bytes: int | None = None
    ms: float | None = None


@dataclass(frozen=True)
class Peaks:
    """The best rates of netlap's probes with a cell's setting, in the units that steps are counted in."""

    gflops: float
    gbytes_per_s: float | None = None


@dataclass(frozen=True)
class Profile:
    """Means over a profiled pass, so that the parts add up to `wall_ms`."""

    runs: int
    wall_ms: float
    steps: tuple[StepTime, ...]
    upload_ms: float | None = None
    download_ms: float | None = None
    unattributed_ms: float | None = None
    peaks: Peaks | None = None


@dataclass(frozen=True)
class Advice:
    """A warning: its kind is for programs, and its message says what to do."""

    kind: str
    message: str


@dataclass(frozen=True)
class Totals:
    """What a log gives in place of samples."""

    loops: int | None = None
    min_ms: float | None = None
    max_ms: float | None = None
    avg_ms: float | None = None
    median_ms: float | None = None
    p90_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None


@dataclass(frozen=True)
class Pairing:
    """A round's place in a comparison by `netlap ab`. Its session's method names its side."""

    pair: int
    turns: tuple[int, ...] = ()  # how many of its samples each turn took; none if it ran alone
    last: bool = False  # there was no time for another


@dataclass(frozen=True)
class Attempt:
    """Written before a round starts, so that one which takes the machine down leaves a trace."""

    session: str
    cell: Cell
    round: int
    interrupted: bool = False  # written again with this set when the user stops the round


@dataclass(frozen=True)
class Round:
    """One process's measurement of one cell."""

    session: str
    cell: Cell
    round: int
    status: str
    message: str | None = None
    time: str | None = None
    model: ModelFacts = field(default_factory=ModelFacts)
    placement: Placement = field(default_factory=Placement)
    effective: Effective = field(default_factory=Effective)
    check: Check = field(default_factory=Check)
    start_ms: float | None = None
    load_ms: float | None = None
    compile_ms: float | None = None
    first_ms: float | None = None
    warmup_ms: tuple[float, ...] = ()
    samples_ms: tuple[float, ...] = ()
    starts_s: tuple[float, ...] | None = None  # of each sample when paced; otherwise they are back to back
    totals: Totals | None = None
    peak_memory_bytes: int | None = None
    conditions: Conditions = field(default_factory=Conditions)
    warnings: tuple[Advice, ...] = ()
    profile: Profile | None = None
    pairing: Pairing | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Two records that share it are copies of one."""
        return self.session, self.cell, self.round, self.pairing and self.pairing.pair

    @property
    def ready_ms(self) -> float | None:
        """Loading, compiling and the first run: the time to the first result."""
        return sum(filter(None, (self.load_ms, self.compile_ms, self.first_ms))) or None


@dataclass(frozen=True)
class Fleet:
    """One invocation with --on or --inventory. It lets a sweep be resumed before any round is collected."""

    sweep: str  # shared with the invocations that resume it
    hosts: tuple[str, ...] = ()
    inventory: str | None = None
    time: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    standalone: bool = False


Record = Session | Attempt | Round | Fleet
RECORD_TYPES: dict[str, type[Record]] = {
    "session": Session,
    "attempt": Attempt,
    "round": Round,
    "fleet": Fleet,
}
