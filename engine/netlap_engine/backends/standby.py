"""Serves from one program while a better one is being built, and then switches."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from netlap_engine.backends.base import Program, Progress, Timing
from netlap_engine.errors import UsageError
from netlap_engine.weights import Values


class StandbyProgram(Program):
    """`build` runs on another thread, and is ended at its next report of progress if this is closed."""

    def __init__(self, interim: Program, build: Callable[[Progress], Program], reason: str) -> None:
        self._current = interim
        self._switched = self._closed = False
        self._built: Future[Program] = Future()
        self.settings = replace(interim.settings, fallbacks=(reason, *interim.settings.fallbacks))
        self.steps = interim.steps
        threading.Thread(target=self._build, args=(build,), name="netlap-standby").start()

    def run(self, inputs: Mapping[str, Values]) -> dict[str, Values]:
        return self._serving().run(inputs)

    def profile(self, inputs: Mapping[str, Values]) -> Timing:
        return self._serving().profile(inputs)

    def wait(self) -> None:
        self._built.exception()

    def refresh(self) -> None:
        """Switch, if the build has finished. If it has failed, this and every later call raise its error."""
        if not self._switched and self._built.done():
            interim, self._current = self._current, self._built.result()
            self._switched = True
            self.settings, self.steps = self._current.settings, self._current.steps
            interim.close()

    def close(self) -> None:
        """It does not wait: a driver may be busy with one shader for a long time."""
        self._closed = True
        self._current.close()
        if not self._switched:
            self._built.add_done_callback(_discard)

    def _serving(self) -> Program:
        self.refresh()
        return self._current

    def _build(self, build: Callable[[Progress], Program]) -> None:
        try:
            self._built.set_result(build(self._end_if_unwanted))
        except BaseException as error:
            self._built.set_exception(error)

    def _end_if_unwanted(self, done: int, total: int) -> None:
        if self._closed or not threading.main_thread().is_alive():
            raise UsageError(
                "compiling was given up, since the runner is closed or the main thread has ended"
            )


def _discard(built: Future[Program]) -> None:
    if built.exception() is None:
        built.result().close()
