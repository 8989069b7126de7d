#!/usr/bin/env python3
"""Writes docs/operators.md from the tables that the readers and back ends themselves go by."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from netlap_engine import ops
from netlap_engine.backends.cpu.emit import functions as cpu_functions
from netlap_engine.backends.cpu.lowering import registry
from netlap_engine.backends.vulkan.plan import constants as vulkan_constants
from netlap_engine.backends.vulkan.plan import planner
from netlap_engine.formats.darknet import activations, cfg, forks
from netlap_engine.formats.darknet import layers as darknet_layers
from netlap_engine.formats.ncnn import layers as ncnn_layers
from netlap_engine.formats.ncnn.param import IDS
from netlap_engine.formats.onnx.reading import operators  # noqa: F401 - fills the registry
from netlap_engine.formats.onnx.reading.registry import FOLDED, SIZED_BY_DATA, TRANSLATED, Operator
from netlap_engine.formats.tflite import operators as tflite_operators  # noqa: F401 - likewise
from netlap_engine.formats.tflite.registry import OPERATORS as TFLITE_OPERATORS
from netlap_engine.graph import Op
from netlap_engine.ops.activation import FUNCTIONS
from netlap_engine.ops.keep import Keep

PAGE = Path(__file__).resolve().parents[1] / "docs/operators.md"
# tests/onnx_files/test_node_cases.py holds this to the truth.
NODE_CASES = "1,706 of the 2,204 cases with tensor inputs in onnx 1.24"


def names(items: Iterable[str]) -> str:
    return ", ".join(f"`{item}`" for item in sorted(items, key=str.lower))


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False, break_long_words=False)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def alike_together(header: Sequence[str], facts: Mapping[str, tuple[str, ...]]) -> str:
    """A table with one row for all the names that have the same facts."""
    groups = defaultdict(list)
    for name in sorted(facts, key=str.lower):
        groups[facts[name]].append(name)
    return table(header, [(names(group), *shared) for shared, group in groups.items()])


def darknet() -> list[str]:
    layers, functions = darknet_layers.LAYERS.keys(), {"linear", *activations.POINTWISE}
    own = forks.OWN_OPTIONS
    columns = own[forks.PJREDDIE], own[forks.ALEXEYAB], forks.REFUSED_OPTIONS
    options = [
        (f"`{section}`", *(names(column.get(section, ())) for column in columns))
        for section in sorted({section for column in columns for section in column})
    ]
    return [
        "## Darknet",
        "[Darknet models](darknet.md) tells how the two forks differ, and which is followed.",
        table(
            ("", "both forks", "AlexeyAB's only"),
            [
                ("layers", names(layers - forks.ALEXEYAB_LAYERS), names(forks.ALEXEYAB_LAYERS)),
                (
                    "activations",
                    names(functions - forks.ALEXEYAB_ACTIVATIONS),
                    names(forks.ALEXEYAB_ACTIVATIONS),
                ),
            ],
        ),
        paragraph(f"Short names: {names(cfg.ALIASES)}. Refused layers: {names(forks.REFUSED_LAYERS)}."),
        table(("section", "pjreddie's own options", "AlexeyAB's own options", "refused unless 0"), options),
    ]


def ncnn() -> list[str]:
    def facts(layer: ncnn_layers.LayerType) -> tuple[str, ...]:
        ids = [number for number in IDS if number in layer.ids]
        quantised = layer.int8_id in ids
        return format_runs(ids), "yes" * quantised

    return [
        "## ncnn",
        "Any other parameter must be 0. [ncnn models](ncnn.md#layers) has the restrictions on their values.",
        alike_together(
            ("layers", "parameters read", "int8"),
            {name: facts(layer) for name, layer in ncnn_layers.LAYERS.items()},
        ),
    ]


def format_runs(numbers: Collection[int]) -> str:
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    return ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def onnx() -> list[str]:
    def attributes(operator: Operator) -> tuple[str, ...]:
        described = (
            f"`{name}`" if values is None else f"`{name}` ({', '.join(map(str, sorted(values)))})"
            for name, values in sorted(operator.attributes.items())
        )
        return (", ".join(described),)

    return [
        "## ONNX",
        paragraph(
            "Any other attribute must have its default. Where values are listed, others are refused. "
            "[ONNX models](onnx.md#operators) has the restrictions on inputs."
        ),
        alike_together(
            ("operators", "attributes"), {name: attributes(each) for name, each in TRANSLATED.items()}
        ),
        paragraph(
            f"In a model's tail: {names(SIZED_BY_DATA)}. On shapes and constants only: "
            f"{names(FOLDED.keys() - TRANSLATED.keys() - set(SIZED_BY_DATA))}. "
            "Other operators and attributes are read if the standard defines them in terms of these."
        ),
        f"Of ONNX's own node tests, {NODE_CASES} pass.\n"
        "The rest are refused. Inputs after the first are made constant where that is needed.",
    ]


def tflite() -> list[str]:
    return [
        "## TFLite",
        "[TFLite models](tflite.md) has the restrictions.",
        paragraph(names(TFLITE_OPERATORS)),
    ]


def back_ends() -> list[str]:
    def support(native: Iterable[bool]) -> tuple[str, ...]:
        return tuple("yes" if each else "no" for each in native)

    exported = [getattr(ops, name) for name in ops.__all__]
    left_out = ops.HostOp, ops.Activation, ops.IntegerProduct, ops.Ranking  # these only stand for others
    kinds = [kind for kind in exported if issubclass(kind, Op) and kind not in left_out]
    classes = {
        kind.__name__: support(
            [kind in registry.LOWERINGS, kind in planner.LOWERINGS or kind is ops.YoloHead]
        )
        for kind in kinds
    } | {"Detection": support([Keep in registry.LOWERINGS, Keep in planner.LOWERINGS])}
    functions = {
        kind: support([kind in cpu_functions.ACTIVATIONS, kind in vulkan_constants.ACTIVATIONS])
        for kind in FUNCTIONS
    }
    return [
        "## Back ends",
        paragraph(
            "Every layer above becomes one or more of these operators, which `netlap profile` shows as a "
            "step's type. The NumPy reference runs them all. Custom operators, the tails of "
            "ONNX models, TFLite's `NON_MAX_SUPPRESSION` and an ncnn detection layer that another layer "
            "reads run in Python on every device, and are listed as fallbacks. `Quantize` occurs only in "
            "int8. Vulkan has no arithmetic on integers."
        ),
        alike_together(("operators", "native on the CPU", "native on Vulkan"), classes),
        alike_together(("kinds of `Activation`", "native on the CPU", "native on Vulkan"), functions),
    ]


def page() -> str:
    introduction = paragraph(
        "`scripts/make_operators.py` writes this page from the code. `netlap info MODEL` tells whether a "
        "model can be read, and a [custom operator](custom-operators.md) can fill a gap."
    )
    parts = ["# Supported operators", introduction, *darknet(), *ncnn(), *onnx(), *tflite(), *back_ends()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
