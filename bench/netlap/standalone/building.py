"""From a planned cell to the files that netlap-run needs, and netlap-run itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from netlap.measure.check.expected import Expected
from netlap.measure.driver.rig import PARTIAL
from netlap.measure.engines.own import load_network
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.seats import Seat
from netlap.measure.protocol.messages import Facts
from netlap.measure.protocol.orders import make_inputs
from netlap.results.records import Effective, Placement
from netlap.standalone.check_file import write_check
from netlap.system import fingerprint, mirror
from netlap_engine import Graph
from netlap_engine.internal import bundle, inspection

RUNNER = "netlap-run"
ANYWHERE = Seat(None, None, None, Placement(), 1)
_SOURCES = Path(__file__).parent / "c"


def without_detection(planned: Planned) -> Planned:
    """A bundle's outputs have fixed sizes, and the rows of ncnn's detection layers vary."""
    workload = replace(planned.subject.workload, outputs=planned.subject.before_detection)
    return replace(planned, subject=replace(planned.subject, workload=workload))


@dataclass(frozen=True)
class Built:
    planned: Planned
    path: Path
    graph: Graph
    compiled: bundle.Compiled

    @property
    def is_for_timing(self) -> bool:
        """Whether its int8 was calibrated on the synthetic input."""
        subject = self.planned.subject
        return self.planned.precision == "int8" and (
            not subject.workload.quantized or subject.facts.weights == "synthetic"
        )

    def write_check(self, expected: Expected | str) -> None:
        subject = self.planned.subject
        warnings = (PARTIAL,) * (subject.workload.outputs is not None)
        versions = fingerprint.versions(["llvmlite"])
        facts = Facts(self.planned.cell, subject.facts, versions, warnings, self.is_for_timing)
        write_check(self.path, self.graph, make_inputs(subject.workload), expected, facts)


def as_built(effective: Effective, is_for_timing: bool) -> Effective:
    """With what the runner does not say of itself."""
    calibration = {"calibration": "synthetic"} if is_for_timing else {}
    return replace(effective, details={**effective.details, "runner": RUNNER, **calibration})


def build_model(planned: Planned, target: bundle.Target, path: Path) -> Built:
    workload = planned.subject.workload
    with inspection.without_timing_warning():
        graph = load_network(workload).graph_in(
            planned.precision,
            workload.outputs,
            input_shapes=workload.input_shapes,
            constants=workload.constants,
        )
    return Built(planned, path, graph, bundle.write_model(graph, planned.precision, target, path))


def runner(target: bundle.Target, kernels: Mapping[str, bytes], models: Iterable[str] = ()) -> bundle.Program:
    lists = {"bundled_models": models, "fixed_files": mirror.FIXED, "changing_files": mirror.CHANGING}
    source = "".join(
        f"const char *const {name}[] = {{{', '.join([*map(bundle.c_text, texts), '0'])}}};\n"
        for name, texts in lists.items()
    )
    return bundle.Program(target, kernels, sorted(_SOURCES.glob("*.c")), {"lists.c": source})
