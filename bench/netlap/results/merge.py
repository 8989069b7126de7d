"""Adding another file's records to a result file, so that each is there once however often it is done."""

from collections import Counter
from collections.abc import Iterator

from netlap.results.reader import Records
from netlap.results.records import Record


def lacking(have: Records, offered: Records) -> Iterator[Record]:
    """The offered records that are new, in an order in which they can be appended."""
    yield from (fleet for fleet in offered.fleets if fleet not in have.fleets)
    yield from (session for identity, session in offered.sessions.items() if identity not in have.sessions)
    yield from (Counter(offered.attempts) - Counter(have.attempts)).elements()
    known = {each.identity for each in have.rounds}
    yield from (each for each in offered.rounds if each.identity not in known)
