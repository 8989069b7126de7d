"""What every command shares at the terminal: one-line errors and warnings, exit statuses and tables."""

import contextlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

EXIT_FAILED = 1  # a cell failed or a gate tripped
EXIT_USAGE = 2  # wrong usage or bad input
EXIT_UNSURE = 3  # `ab` ran out of time
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def plain(text: object) -> str:
    """The text on one line, without the control characters by which a name could steer a terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in str(text))


def say(text: str) -> None:
    """A line of progress or advice, on standard error."""
    print(plain(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[str] = ()) -> None:
    """Aligned columns on standard output, never wrapped or cut. `right` names the columns of numbers."""
    from rich.cells import cell_len

    lines = [list(header), *([plain(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numbers = set(right)
    for line in lines:
        padded = []
        for name, text, width in zip(header, line, widths, strict=True):
            gap = " " * (width - cell_len(text))
            padded.append(gap + text if name in numbers else text + gap)
        print("  ".join(padded).rstrip())


@contextlib.contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """Let SIGTERM do what Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def friendly_errors() -> Iterator[None]:
    """Turn netlap's own errors and warnings into single lines. Anything else is a bug, and shows as one."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal's encoding lacks
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(
            message: Warning | str,
            category: type[Warning],
            filename: str,
            lineno: int,
            file: TextIO | None = None,
            line: str | None = None,
        ) -> None:
            from netlap_engine import NetlapWarning

            if issubclass(category, NetlapWarning):
                warn(str(message))
            else:
                show_others(message, category, filename, lineno, file, line)

        warnings.showwarning = show
        try:
            try:
                yield
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            sys.exit(_EXIT_INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
            sys.exit(_EXIT_BROKEN_PIPE)
        except MemoryError as error:
            say(f"error: out of memory: {error}".removesuffix(": "))
            sys.exit(EXIT_USAGE)
        except Exception as error:
            from netlap_engine import NetlapError  # not at the top: it brings NumPy, too slow for --help

            if not isinstance(error, NetlapError):
                raise
            say(f"error: {error}")
            sys.exit(EXIT_USAGE)
