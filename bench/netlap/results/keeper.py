"""A result file that stays whole although something else replaces, rewrites or deletes it meanwhile."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

from netlap.results.merge import lacking
from netlap.results.paths import default_path
from netlap.results.reader import Records, read_records
from netlap.results.records import Record
from netlap.results.writer import ResultWriter
from netlap_engine import NetlapWarning, UsageError


class Keeper:
    """Writes through `writer`, whose file already holds `earlier`. The records end up in `path`."""

    def __init__(self, writer: ResultWriter, earlier: Records) -> None:
        self._writer, self._records = writer, Records()
        for record in lacking(Records(), earlier):
            self._records.add(record)

    @property
    def path(self) -> Path:
        return self._writer.path

    def write(self, record: Record) -> None:
        self._mend()
        self._writer.write(record)
        self._records.add(record)
        self._mend()

    def __enter__(self) -> Keeper:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()

    def _mend(self) -> None:
        if self._writer.is_undisturbed():
            return
        path, exists = self.path, os.path.lexists(self.path)
        self._writer.close()
        try:
            found = read_records(path) if exists else Records()
            self._writer, outcome = (
                ResultWriter(path, append=exists),
                "its missing records were written again",
            )
        except UsageError:
            found, self._writer = Records(), ResultWriter(default_path(path.stem))
            outcome = f"the results go to {self.path} instead"
        missing = list(lacking(found, self._records))
        for record in missing:
            self._writer.write(record)
        if missing:
            fate = "changed" if exists else "removed"
            warnings.warn(f"something else {fate} {path}, so {outcome}", NetlapWarning, stacklevel=1)
