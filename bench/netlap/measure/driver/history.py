"""What a result file already holds of a sweep, so that resuming does only the rest."""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from netlap.measure.planning.planned import Planned
from netlap.measure.protocol.orders import Method
from netlap.results.keeper import Keeper
from netlap.results.paired import side_of
from netlap.results.paths import size_of
from netlap.results.reader import FilePath, Records, read_records
from netlap.results.records import CHANGED, MISHAPS, OK, Cell, Round, Session
from netlap.results.writer import ResultWriter
from netlap_engine import UsageError

MOST_DEATHS = 2  # one may be chance, such as a power cut or a kill
_HARDWARE = ("board", "cpu", "architecture")


class Earlier:
    """The `records` that `out` already holds if it is being resumed, and otherwise none."""

    def __init__(self, out: FilePath | None, resume: bool, any_options: bool) -> None:
        if resume and out is None:
            raise UsageError("--resume needs --out, the file to continue")
        self.records = Records()
        self._size: int | None = None
        if resume and out is not None and os.path.lexists(out):
            self._size = size_of(out)
            self.records = read_records(out)
        elif resume and not any_options:
            raise UsageError(f"cannot resume {out}: there is no such file")

    def open(self, path: Path) -> Keeper:
        """To go on where the records end, or else to begin a new file."""
        writer = ResultWriter(path, append=self._size is not None, size_read=self._size or 0)
        return Keeper(writer, self.records)


def require_unchanged(name: str, before: object, now: object) -> None:
    if before != now:
        raise UsageError(f"cannot resume: {name} was {before}, and is now {now}; use a new file")


def require_no_comparison(records: Records, path: FilePath | None) -> None:
    if any(map(side_of, records.sessions.values())):
        raise UsageError(f"cannot resume {path}: `netlap ab` wrote it, and a comparison is made in one go")


def latest_session(records: Records, host: str | None, this_host: str) -> Session | None:
    """The session to continue: the last that ran under this name, or under the label of a one-host file."""
    measured = [session for session in records.sessions.values() if session.origin == "measured"]
    own = [session for session in measured if session.host == (host or this_host)]
    if own or host is not None or not measured:
        return own[-1] if own else None
    if len({session.host for session in measured}) == 1 and "host" in measured[-1].options:
        return measured[-1]
    raise UsageError(
        f"cannot resume: the file was measured on {measured[-1].host!r}, and this is {this_host!r}; "
        "if they are one machine, give the first name to --host"
    )


class History:
    def __init__(self, records: Records, previous: Session | None) -> None:
        self._previous = previous
        own = records.of_sweep(previous.sweep, previous.host) if previous else Records()
        self._rounds: defaultdict[Cell, list[Round]] = defaultdict(list)
        self._deaths: Counter[tuple[Cell, int]] = Counter()
        for attempt in own.attempts:
            self._deaths[attempt.cell, attempt.round] += -1 if attempt.interrupted else 1
        self._mishaps = [each for each in own.rounds if each.status in MISHAPS]
        for record in own.rounds:
            if record.status not in MISHAPS:
                self.add(record)
        for record in self._mishaps:  # netlap lived to record it
            self._deaths[record.cell, record.round] -= 1

    def add(self, record: Round) -> None:
        self._rounds[record.cell].append(record)

    def wants(self, cell: Cell, index: int) -> bool:
        """A cell that has failed gets no further round, but a resume forgives the earlier mishaps."""
        return all(each.status == OK and each.round != index for each in self._rounds[cell])

    def begun(self) -> list[Cell]:
        return [cell for cell, rounds in self._rounds.items() if rounds] + [
            each.cell for each in self._mishaps
        ]

    def is_lethal(self, cell: Cell, index: int) -> bool:
        return self._deaths[cell, index] >= MOST_DEATHS

    def has_profile(self, cell: Cell) -> bool:
        return any(each.profile for each in self._rounds[cell])

    def require_same(self, session: Session, cells: Sequence[Planned]) -> None:
        """Rounds share a row, so they must share the machine, the method and the model."""
        if self._previous is None:
            return
        old, new = self._previous, session
        for name in _HARDWARE:
            require_unchanged(name, old.machine.get(name), new.machine.get(name))
        if old.machine.get("id") and new.machine.get("id"):
            require_unchanged("the machine's id", old.machine["id"], new.machine["id"])
        for option in dataclasses.fields(Method):
            before = old.method.get(option.name, option.default)
            require_unchanged(option.name, before, new.method[option.name])
        self._require_same_data(session, cells)
        for planned in cells:
            failed = (each for each in self._mishaps if each.status == CHANGED and each.cell == planned.cell)
            models = {(each.model.hash, each.model.seed) for each in (*self._rounds[planned.cell], *failed)}
            if models - {(planned.subject.facts.hash, planned.subject.facts.seed)}:
                problem = f"the model {planned.subject.name!r}, its weights or its seed changed"
                raise UsageError(f"cannot resume: {problem}; use a new file")

    def _require_same_data(self, session: Session, cells: Sequence[Planned]) -> None:
        """Other data makes another cell, which is a surprise unless other files were named."""
        assert self._previous
        if any(self._previous.options.get(name) != session.options.get(name) for name in ("input", "model")):
            return
        data = {(planned.cell.model, planned.cell.inputs) for planned in cells}
        same_options = all(
            self._previous.options.get(n) == session.options.get(n) for n in ("size", "shape", "batch")
        )
        fed = {(cell.model, cell.inputs) for cell in self.begun() if cell.inputs}
        for model in {model for model, _ in fed} & {model for model, _ in data} if same_options else ():
            if not any(each[0] == model for each in fed & data):
                raise UsageError(f"cannot resume: the data for {model!r} changed; use a new file")
