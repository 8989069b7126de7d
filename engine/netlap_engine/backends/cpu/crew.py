"""Threads for the parts of compiling that let go of Python's lock: LLVM's work, and NumPy's.

A ThreadPoolExecutor would refuse work from a thread that outlives the main one.
"""

import queue
import threading
from collections.abc import Callable

from netlap_engine import affinity, forking


class Crew:
    """The `with` block's end waits for every job, and raises what the first that failed did."""

    def __init__(self, most: int) -> None:
        self._most = min(most, len(affinity.current()))
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._errors: list[BaseException] = []

    def __enter__(self) -> "Crew":
        return self

    def add(self, job: Callable[[], None]) -> None:
        if self._most < 2:
            job()
            return
        self._jobs.put(job)
        if len(self._threads) < self._most:
            thread = threading.Thread(target=self._work, name="netlap compiler")
            thread.start()
            self._threads.append(thread)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._errors.append(error)
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()
        if self._errors and error is None:
            raise self._errors[0]

    @forking.postponed(helping=True)
    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                if not self._errors:
                    job()
            except Exception as error:
                self._errors.append(error)
