#!/usr/bin/env python3
"""Time netlap's engine against its peers through the harness, and print the comparison as Markdown.

docs/peers.md describes the method.
"""

import argparse
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence

from peer_tables.contests import OURS, PEERS
from peer_tables.page import markdown

from netlap import models, zoo
from netlap.cli.console import EXIT_FAILED, friendly_errors, say
from netlap.cli.progress import ProgressLine
from netlap.measure import engines
from netlap.measure.driver.preparation import Preparation
from netlap.measure.driver.session import SweepRun
from netlap.measure.planning import subjects
from netlap.measure.planning.sweep import make_sweep
from netlap.results.reader import read_records
from netlap.results.records import OK, UNSUPPORTED
from netlap.results.summary import summarise
from netlap_engine import UsageError

_PASSED_ON = ("threads", "cpus", "device", "precision", "size", "rounds", "seconds", "layers", "host")


def measure(arguments: argparse.Namespace) -> None:
    """A network at a time, so that its engines run side by side and its converted files go when it ends.

    With --jobs, all networks are prepared first, and their files stay to the end.
    """
    found = models.several(arguments.models or [*zoo.groups()], None)
    if [model.name for model in subjects.with_distinct_names(found)] != [model.name for model in found]:
        raise UsageError("two of the models have the same name; rename one, or give it its own result file")
    options = {name: getattr(arguments, name) for name in _PASSED_ON}
    on_cpu = "cpu" in arguments.device.split(",")
    options["engine"] = arguments.engine or [OURS, *installed(PEERS if on_cpu else ["ncnn"])]
    named = [f"{model.path.parent.name}/{model.name}" if model.in_zoo else model.path for model in found]

    def sweep_of(some: Sequence[object], resume: bool) -> SweepRun:
        sweep = SweepRun({**options, "models": some}, arguments.out, resume)
        kept = peer_precisions or {each.precision for each in sweep.plan.cells}
        sweep.plan.cells[:] = [
            each for each in sweep.plan.cells if each.engine == OURS or each.precision in kept
        ]
        return sweep

    peer_precisions = make_sweep({"precision": arguments.peer_precision}).precision
    if not set(peer_precisions) <= set(make_sweep({"precision": arguments.precision}).precision):
        raise UsageError("--peer-precision must name some of those of --precision")
    line = ProgressLine()
    try:
        with Preparation() as preparation:
            if arguments.jobs:
                cells = {planned.cell: planned for planned, _ in sweep_of(named, arguments.resume).pending()}
                say(f"preparing {len(cells)} cells, {arguments.jobs} at a time")
                preparation.ahead([*cells.values()], arguments.jobs)
            for index, model in enumerate(found):
                sweep = sweep_of([named[index]], arguments.resume or index > 0)
                for note in sweep.plan.notes if index == 0 else ():
                    say(f"note: {note}")
                say(f"{model.name} ({index + 1} of {len(found)})")
                sweep.run(line, preparation)
                line.clear()
                if not arguments.jobs:
                    preparation.forget_models()
    except KeyboardInterrupt:
        line.clear()
        say(f"interrupted; to go on, add --resume. So far: --from {shlex.quote(arguments.out)}")
        raise


def installed(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        try:
            engines.find(name)
        except UsageError as error:
            say(f"note: left out, since {error}")
        else:
            yield name


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="zoo names, groups or files; default: the whole zoo")
    file = parser.add_mutually_exclusive_group(required=True)
    file.add_argument("--out", metavar="FILE.jsonl", help="measure, into this result file")
    file.add_argument("--from", dest="source", metavar="FILE.jsonl", help="only print this file's table")
    add("--engine", metavar="NAME,NAME", help="default: netlap, and each peer that is installed")
    add("--threads", default="1", metavar="1,2", help="default: 1")
    add("--cpus", action="append", metavar="MASK")
    add("--device", default="cpu", metavar="cpu,vulkan", help="default: cpu")
    add("--precision", metavar="fp32,int8", help="default: each model's own")
    add("--peer-precision", metavar="int8,bf16", help="those of them that the peers run in; default: all")
    add("--jobs", type=int, metavar="N", help="convert and compile for all networks first, in N processes")
    add("--size", metavar="416,640x480", help="default: the model's own")
    add("--rounds", default="1", metavar="N", help="fresh processes for each engine; default: 1")
    add("--seconds", default="0.5", metavar="S", help="timed in each round, at least 3 runs; default: 0.5")
    add("--layers", action="store_true", help="also record the time of each of netlap's steps")
    add("--host", metavar="NAME", help="this machine's name in the results")
    add("--resume", action="store_true", help="continue in --out; give the same options again")
    arguments = parser.parse_args()
    if arguments.jobs is not None and arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if arguments.source is not None and arguments.models:
        parser.error("--from prints the whole file; name no models")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with friendly_errors():
        if arguments.out is not None:
            measure(arguments)
        path = arguments.source if arguments.out is None else arguments.out
        if not (results := summarise(read_records(path))):
            raise UsageError(f"{path} holds no results")
        print("\n".join(markdown(results)))
    if arguments.out is not None and any(each.status not in (OK, UNSUPPORTED) for each in results):
        sys.exit(EXIT_FAILED)


if __name__ == "__main__":
    main()
