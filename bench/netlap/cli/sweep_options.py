"""The options that `run` and `ab` share."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from netlap.cli.options import (
    DEVICE_NAMES,
    MASK_FORMS,
    PRECISION_HELP,
    EngineOptionOption,
    ForkOption,
    InputOption,
    ShapeOption,
    TuneOption,
    WeightsOption,
)

Texts = list[str] | None
Text = str | None


def value(metavar: str, help: str) -> Any:
    """Taken as text, so that options, sweep files and Python calls pass through the same checks."""
    return typer.Option(metavar=metavar, help=help, show_default=False)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help, show_default=False)


@dataclass(frozen=True)
class SweepOptions:
    device: Annotated[Texts, value("cpu,vulkan", f"{DEVICE_NAMES}; or ENGINE:ACCELERATOR.")] = None
    cpus: Annotated[Texts, value("MASK", f"{MASK_FORMS}. Repeatable.")] = None
    precision: Annotated[Texts, value("fp32,fp16", PRECISION_HELP)] = None
    engine: Annotated[Texts, value("NAME,NAME", "Default: netlap.")] = None
    size: Annotated[Texts, value("416,640x480", "Input sizes. Default: the model's own.")] = None
    shape: ShapeOption = None
    input: InputOption = None
    batch: Annotated[Texts, value("1,4", "Batch sizes. Default: the model's own.")] = None
    engine_option: EngineOptionOption = None
    pace: Annotated[Texts, value("FPS,FPS", "Start runs at this rate; 0 is back to back.")] = None
    weights: WeightsOption = None
    fork: ForkOption = None
    seed: Annotated[Text, value("N", "For synthetic weights and the input. Default: 0.")] = None
    loops: Annotated[Text, value("N", "Timed runs in each round.")] = None
    until: Annotated[Text, value("X%", "Time until the median is known within this.")] = None
    soak: Annotated[Text, value("S", "Run for this long, and show burst against sustained speed.")] = None
    warmup: Annotated[Text, value("N", "Untimed runs after the first. Default: until they settle.")] = None
    cool: Annotated[Text, value("S", "Pause before each round's warm-up; with --cool-to, at most.")] = None
    cool_to: Annotated[Text, value("CELSIUS", "Pause until the device is this cool.")] = None
    cold: Annotated[bool, flag("--cold", "Load without the page cache and the code cache.")] = False
    tune: TuneOption = False
    layers: Annotated[bool, flag("--layers", "Also record each step's time, in a separate pass.")] = False
    tolerance: Annotated[Text, value("X", "The largest relative error. Default: by precision.")] = None
    timeout: Annotated[Text, value("S", "For any one step, such as a load or a run. Default: 600.")] = None
    host: Annotated[Text, value("NAME", "This machine's name in the results.")] = None

    def given(self, **others: object) -> dict[str, object]:
        options = dataclasses.asdict(self) | others
        return {name: value for name, value in options.items() if value not in (None, False, [])}


@dataclass(frozen=True)
class HostOptions:
    on: Annotated[
        Texts, value("HOST,HOST", "Measure on these machines instead: over ssh, or adb:SERIAL.")
    ] = None
    inventory: Annotated[Text, value("FILE", "Or on the hosts of this Ansible inventory.")] = None
    standalone: Annotated[bool, flag("--standalone", "Compile here, and need no Python on the hosts.")] = (
        False
    )

    @property
    def named(self) -> bool:
        return bool(self.on) or self.inventory is not None

    def require_no_standalone(self) -> None:
        from netlap_engine import UsageError

        if self.standalone:
            raise UsageError(
                "--standalone goes with --on or --inventory; `netlap bundle` makes a runner to copy"
            )


BudgetOption = Annotated[
    Texts, value("METRIC=LIMIT", "For median, p95, p99, memory or load: p99=33ms, memory=200MB. Repeatable.")
]
DryRunOption = Annotated[bool, flag("--dry-run", "List the cells, and measure nothing.")]
