"""The report as Markdown."""

import re
from collections.abc import Iterator, Sequence

from netlap.report import tables
from netlap.report.caveats import find_caveats
from netlap.report.comparison import Comparison
from netlap.report.tables import Field, Table
from netlap.report.words import printable

# An underscore within a word is no markup. The colon, dot and at sign would make links of addresses.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_BLOCK_START = re.compile(r"^( *(?:\d+(?=[.)] ))?)((?<=\d)[.)]|[-+#](?=[ #]))")  # a list or a heading


def render_markdown(comparison: Comparison) -> str:
    lines = ["# netlap report"]
    for table in (*tables.answers(comparison), tables.matrix(comparison)):
        lines += section(table)
    if caveats := find_caveats(comparison):
        lines += ["", "## Read with care", ""]
        lines += [f"- **{c.subject}.** {c.explanation} Concerns: {escaped(c.affected)}" for c in caveats]
    lines += section(tables.device_list(comparison))
    return "\n".join(lines) + "\n"


def section(table: Table) -> Iterator[str]:
    yield from ("", f"## {table.title}", "")
    if table.caption:
        yield from (as_paragraph(table.caption), "")
    yield _row(table.header)
    yield "|" + "".join("---:|" if index in table.numeric else "---|" for index in range(len(table.header)))
    yield from map(_row, table.rows)


def _row(fields: Sequence[Field]) -> str:
    texts = (f"**{escaped(str(f))}**" if f.style == "best" else escaped(str(f)) for f in fields)
    return f"| {' | '.join(texts)} |"


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def as_paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", escaped(text))
