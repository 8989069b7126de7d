"""A sweep's progress on standard error: one live line at a terminal, and a line a round otherwise."""

import shutil
import sys
from statistics import median

from netlap.cli.console import plain, say
from netlap.cli.tables import milliseconds
from netlap.measure.driver.progress import Progress
from netlap.results.records import OK


class ProgressLine:
    """Drawn only when the sweep calls it: a thread that redraws would take time from the measurement."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._shown = ""
        self._tuning = False

    def __call__(self, progress: Progress) -> None:
        count = f"[{progress.done}/{progress.total}]"
        left = "" if progress.seconds_left is None else f"{_duration(progress.seconds_left)} left"
        if progress.tuned is not None:
            self.tuning(progress.tuned, f"{count} {progress.doing}")
            return
        self._tuning = False
        if self._live:
            self._draw("  ".join(filter(None, (count, left, plain(progress.doing)))))
        elif (record := progress.finished) is not None:
            outcome = (
                f"{milliseconds(median(record.samples_ms))} ms" if record.status == OK else record.status
            )
            say(f"{count} {progress.doing}: {outcome}" + f" ({left})" * (progress.done < progress.total))

    def tuning(self, share: float, subject: str) -> None:
        if self._live:
            self._draw(f"tuning {share:4.0%}  {plain(subject)}")
        elif not self._tuning:
            say(f"{subject}: tuning")
        self._tuning = True

    def clear(self) -> None:
        self._draw("")

    def _draw(self, text: str) -> None:
        from rich.cells import cell_len, set_cell_size

        text = set_cell_size(text, shutil.get_terminal_size().columns - 1).rstrip()
        if text != self._shown:
            sys.stderr.write(f"\r{' ' * cell_len(self._shown)}\r{text}")
            sys.stderr.flush()
            self._shown = text


def _duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
