"""netlap's harness: measures networks, and reads and compares the results.

The names in `__all__` are its public interface, and no submodule is part of it. They are imported on first
use, since the command line and every worker process import this package too.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from netlap.measure.driver.session import run_sweep
    from netlap.measure.engines.base import Engine
    from netlap.measure.protocol.orders import Request, Workload
    from netlap.results.frames import read_layers, read_results

__all__ = ["Engine", "Request", "Workload", "read_layers", "read_results", "run_sweep"]

_HOMES = {
    "Engine": "netlap.measure.engines.base",
    "Request": "netlap.measure.protocol.orders",
    "Workload": "netlap.measure.protocol.orders",
    "read_layers": "netlap.results.frames",
    "read_results": "netlap.results.frames",
    "run_sweep": "netlap.measure.driver.session",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'netlap' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
