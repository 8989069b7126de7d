"""The softmax tree of YOLO9000: each class has a parent, and siblings share a softmax."""

import itertools
from pathlib import Path

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError
from netlap_engine.formats import lowering
from netlap_engine.formats.darknet.cfg import OptionError, Section
from netlap_engine.formats.files import read_lines
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops.reduction import LOWEST


def file_of(section: Section) -> Path | None:
    """Darknet looks in its working folder, which is the one above cfg/."""
    if (written := section.text("tree", "0")) == "0":
        return None
    folder = section.path.absolute().parent
    places = [folder / written, folder.parent / written, folder / Path(written).name]
    if found := next((path for path in places if "\0" not in written and path.is_file()), None):
        return found
    raise OptionError("tree", f"there is no tree file {written[:200]} beside the cfg, or in the folder above")


def read_parents(section: Section, classes: int) -> tuple[int, ...]:
    """A line for each class: its name, and its parent's line from 0, or -1. None without a tree."""
    if (path := file_of(section)) is None:
        return ()
    parents: list[int] = []
    for number, line in enumerate(read_lines(path), 1):
        if words := line.partition("#")[0].split():
            if (
                len(words) != 2
                or not words[1].removeprefix("-").isdecimal()
                or not -1 <= float(words[1]) < len(parents)
            ):
                raise ModelError(
                    f"{path}:{number}: expected a name, and -1 or the number of an earlier class"
                )
            parents.append(int(words[1]))
    if len(parents) != classes:
        raise OptionError("tree", f"{path} has {len(parents):,} classes, but the layer {classes:,}")
    return tuple(parents)


def softmax_among_siblings(graph: GraphBuilder, x: str, parents: tuple[int, ...]) -> str:
    """Along the first axis of a matrix."""
    sizes = [len(list(run)) for _, run in itertools.groupby(parents)]
    groups = lowering.constant(graph, np.arange(len(sizes)).repeat(sizes)[:, None], "int32")

    def in_each_group(reduction: str, start: float, values: str) -> str:
        totals = lowering.broadcast(
            graph, lowering.constant(graph, [[start]]), (len(sizes), graph.shape(x)[1])
        )
        return graph.add(
            ops.GatherND(), graph.add(ops.ScatterND(reduction=reduction), totals, groups, values), groups
        )

    powers = graph.add(
        ops.Activation("exp"), lowering.combine(graph, "sub", x, in_each_group("max", LOWEST, x))
    )
    return lowering.combine(graph, "div", powers, in_each_group("add", 0, powers))
