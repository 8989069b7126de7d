"""A sweep's models, each with its own sizes and inputs or with the common ones."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from netlap import models, zoo
from netlap.inputs.sizing import parse_size
from netlap.inputs.wishes import read_wishes
from netlap.measure.planning import subjects
from netlap.measure.planning.subjects import OpenModel, Subject
from netlap.measure.planning.sweep import ModelTable, Sweep


@dataclass(frozen=True)
class Entry:
    model: zoo.Model
    table: ModelTable | None = None


def entries_of(sweep: Sweep) -> list[Entry]:
    found = [Entry(model) for model in models.several(sweep.listed_models, sweep.weights)]
    for table in sweep.model:
        found += [Entry(model, table) for model in models.several([table.path], table.weights)]
    named = subjects.with_distinct_names([entry.model for entry in found])
    return [replace(entry, model=model) for entry, model in zip(found, named, strict=True)]


def subjects_of(sweep: Sweep, entries: list[Entry]) -> Iterator[Subject]:
    """Each once. A common --shape or --input goes to the models that have an input of its name."""
    common, names, seen = read_wishes(sweep.shape, sweep.input), [], set()
    for entry in entries:
        table = entry.table or ModelTable(path=entry.model.name)
        opened = OpenModel(entry.model, sweep.fork, sweep.seed)
        own, inputs = read_wishes(table.shape, table.input), [port.name for port in opened.info.inputs]
        own.require_known(inputs, f"{entry.model.name}: ")
        names += inputs
        sized_by_table = table.size or table.shape
        for size, batch in itertools.product(
            (table.size if sized_by_table else sweep.size) or [None], sweep.batch or [None]
        ):
            if size is not None:
                parse_size(size)
            subject = opened.subject(own.over(common), size, batch)
            if (key := (subject.name, subject.input_shape, subject.data_digest)) not in seen:
                seen.add(key)
                yield subject
    common.require_known(names)
