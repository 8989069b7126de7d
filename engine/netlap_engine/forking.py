"""A forked child has one thread, but every lock as the others held it: LLVM's, an import's, our own."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

_changed = threading.Condition()
_blocks: Counter[int] = Counter()  # how many `postponed` blocks each thread is in
_forks: list[int] = []  # the threads that wait to fork
_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()


@contextmanager
def postponed(helping: bool = False) -> Iterator[None]:
    """Another thread's fork waits for the end of this block. Any number of threads can be in one.

    A thread is `helping` if another waits for it in such a block. It must then never wait for a fork.
    """
    me = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: helping or _blocks[me] or me in _forks or not _forks)
        _blocks[me] += 1
    try:
        yield
    finally:
        with _changed:
            _blocks[me] -= 1
            _changed.notify_all()


def in_background(work: Callable[[], None], name: str) -> Future[None]:
    """In a new thread. A fork waits for the outcome, so that the child has it too."""
    outcome: Future[None] = Future()
    outcome.set_running_or_notify_cancel()
    begun = threading.Event()

    def live() -> None:
        with postponed():
            begun.set()
            try:
                work()
            except BaseException as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)

    threading.Thread(target=live, name=name).start()
    begun.wait()
    return outcome


def new_lock() -> threading.RLock:
    """One that a child finds free, for what stays usable when a thread vanishes in the middle of it."""
    _locks.add(lock := threading.RLock())
    return lock


def _before() -> None:
    me = threading.get_ident()
    _changed.acquire()
    _forks.append(me)
    _changed.wait_for(lambda: set(+_blocks) <= {me})


def _in_parent() -> None:
    _forks.remove(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _in_child() -> None:
    _forks[:] = [threading.get_ident()]
    _in_parent()
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]  # as `logging` does


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
