"""The pause between loading a network and warming it up."""

import time
from collections.abc import Callable

from netlap.measure.protocol.orders import Method
from netlap.results.records import Advice

DEFAULT_PATIENCE_S = 300.0
_STEP_S = 0.5


def cool_down(
    method: Method,
    temperature: Callable[[], float | None],
    sleep: Callable[[float], None],
    clock: Callable[[], float] = time.monotonic,
) -> tuple[float | None, Advice | None]:
    """Wait for `cool` seconds, or until `cool_to` is reached but no longer than that. Returns the wait."""
    limit = method.cool or (0.0 if method.cool_to is None else DEFAULT_PATIENCE_S)
    if not limit:
        return None, None
    start, celsius = clock(), None
    while (left := start + limit - clock()) > 0:
        if method.cool_to is not None:
            celsius = temperature()
            if celsius is not None and celsius <= method.cool_to:
                return clock() - start, None
        sleep(min(left, _STEP_S))
    if method.cool_to is None:
        return clock() - start, None
    state = "could not be read" if celsius is None else f"was still {celsius:.0f} C"
    problem = f"after {limit:g} s the temperature {state}; raise --cool-to, or wait longer with --cool"
    return clock() - start, Advice("not cooled", problem)
