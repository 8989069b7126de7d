"""`netlap verify`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import EXIT_FAILED, plain, print_table, warn
from netlap.cli.options import DEVICE_NAMES, InputOptions, ModelArgument, PrecisionOption, ThreadsOption

if TYPE_CHECKING:
    from netlap_engine.internal import verify as layerwise


def verify(
    model: ModelArgument,
    other: Annotated[
        str | None,
        typer.Argument(
            metavar="[OTHER]", help="A second model, such as a converted one.", show_default=False
        ),
    ] = None,
    *,
    options: InputOptions,
    other_weights: Annotated[
        str | None, typer.Option("--other-weights", metavar="FILE", help="As --weights, for OTHER.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option("--device", metavar="NAME", help=f"{DEVICE_NAMES}. Default: cpu; for OTHER, reference."),
    ] = None,
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    tolerance: Annotated[
        float | None,
        typer.Option("--tolerance", metavar="X", help="The largest relative error. Default: by precision."),
    ] = None,
    layers: Annotated[bool, typer.Option("--layers", help="Print every layer's errors.")] = False,
) -> None:
    """Compare two models, or a device with the reference, layer by layer."""
    import netlap_engine
    from netlap import models
    from netlap_engine import UsageError
    from netlap_engine.internal import nearest
    from netlap_engine.internal import verify as layerwise

    if precision is not None and precision not in layerwise.TOLERANCES:
        raise UsageError(f"unknown precision {precision!r}{nearest(precision, layerwise.TOLERANCES)}")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UsageError(f"--tolerance must be a number from 0 up, not {tolerance}")
    if other is None and other_weights is not None:
        raise UsageError("--other-weights needs a second model; name MODEL again to compare weights files")
    opened = options.open(model)
    network = second = opened.network
    case = layerwise.Case(opened.workload.input_shapes, opened.workload.given, opened.workload.constants)
    if other is not None:
        found = models.one(other, other_weights)
        second = netlap_engine.load(found.path, found.weights, fork=options.fork)
    device = device or ("cpu" if other is None or precision not in (None, "fp32") else "reference")
    precision = precision or layerwise.own_precision(network, case, second)
    tolerance = layerwise.TOLERANCES[precision] if tolerance is None else tolerance
    if other is None and device == "reference":
        raise UsageError("the reference cannot check itself; name another device or a second model")

    report = layerwise.compare(
        network, case, layerwise.Candidate(second, device, precision, threads), tolerance
    )
    for fallback in report.settings.fallbacks:
        warn(fallback)
    if layers:
        _print_layers(report)
    title = f"{other or model} on {report.settings.device} in {precision}, against {model} on the reference"
    for line in (title, *_verdict(report)):
        print(plain(line))
    if not report.agree:
        for text, each in ((model, network), (other, second)):
            if other is not None and each.metadata["weights"] == "synthetic":
                warn(f"{text} has no weights file, so its weights are synthetic")
        raise typer.Exit(EXIT_FAILED)


def _print_layers(report: layerwise.Report) -> None:
    from netlap.text import error_figure

    header = ("layer", "type", "compared with", "weights", "output", "")
    rows = [
        (
            *(row.layer, row.type, row.counterpart, error_figure(row.weights), error_figure(row.output)),
            "differs" if row.worst > report.tolerance else "",
        )
        for row in report.rows
    ]
    print_table(header, rows, right=header[3:5])
    print()


def _verdict(report: layerwise.Report) -> Iterator[str]:
    weighted = sum(row.weights is not None for row in report.rows)
    also = f", and the weights of {weighted}" if weighted else ""
    yield f"compared {len(report.rows)} of {report.layer_count} layers{also}"
    limit = f"{report.tolerance:g}"
    if row := report.first_divergence:
        weights_differ = (row.weights or 0) > report.tolerance
        what, error = ("weights are", row.weights) if weights_differ else ("output is", row.output)
        when = "; only when layers are fused" if report.fused else ""
        yield f"first divergence: {row.layer} ({row.type}): its {what} off by {error:.2g}, over {limit}{when}"
    if report.unmatched_outputs:
        yield f"no counterpart for the outputs {', '.join(report.unmatched_outputs)}"
    if report.agree:
        worst = max(report.rows, key=lambda each: each.worst)
        yield f"they agree: the largest error is {worst.worst:.2g} at {worst.layer}, within {limit}"
