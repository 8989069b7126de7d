"""netlap-run on a device, as a worker of the round protocol."""

import shlex

from netlap.measure.protocol import messages, process
from netlap.measure.protocol.messages import Message, RoundFailed
from netlap.measure.protocol.orders import MAX_LOOPS, RoundOrder
from netlap.measure.worker import loop
from netlap.results import records
from netlap.results.records import Profile, StepTime
from netlap.standalone.building import Built, as_built
from netlap.standalone.connections import Connection
from netlap.standalone.device import Device

_KILLED = 128 + 9  # as a shell tells of it


class RemoteWorker(process.Worker):
    """`files` are the names there of the runner, the model and its check."""

    def __init__(
        self,
        order: RoundOrder,
        timeout_s: float,
        connection: Connection,
        device: Device,
        built: Built,
        files: list[str],
    ) -> None:
        super().__init__(order, timeout_s=timeout_s)
        self._connection, self._device, self._built = connection, device, built
        self._words = [f"./{files[0]}", "--round", *files[1:], *map(str, _arguments(order))]

    def receive(self, wait_s: float = 1.0) -> Message | None:
        """As a Python worker would have put it."""
        if (message := super().receive(wait_s)) is None:
            return None
        self._device.hear(message)
        kind, fields = message
        if kind == messages.STEPS:
            steps = zip(self._built.compiled.steps[fields["plan"]], fields["ms"], strict=True)
            timed = tuple(
                StepTime(s.name, s.type, s.sources, s.kernel, s.shape, s.flops, s.bytes, ms)
                for s, ms in steps
            )
            return Message(
                messages.PROGRESS, {"profile": Profile(fields["runs"], sum(fields["ms"]), timed, 0, 0, 0)}
            )
        if "effective" in fields:
            return Message(
                kind, {**fields, "effective": as_built(fields["effective"], self._built.is_for_timing)}
            )
        return Message(messages.PROGRESS, {}) if kind == messages.FILES else message

    def _launch(self) -> tuple[list[str], bytes]:
        # Not the script's last command, so that a shell is left to give the status of a signal.
        return self._connection.command(
            self._connection.in_folder(f"{shlex.join(self._words)}; exit $?")
        ), b""

    def _explain(self, code: int, lines: list[str]) -> RoundFailed:
        self._connection.require_reachable()
        if code == _KILLED:
            return RoundFailed(records.OUT_OF_MEMORY, "it was killed, as the kernel does for want of memory")
        return super()._explain(128 - code if 128 < code < 192 else code, lines)


def _arguments(order: RoundOrder) -> list[object]:
    """As c/main.c takes them."""
    method, request = order.method, order.request
    if method.loops is not None:
        fewest, most, seconds = method.loops, method.loops, 0.0
    elif limit := method.soak or method.seconds:
        fewest, most, seconds = order.fewest_loops, MAX_LOOPS, limit
    else:
        fewest, most, seconds = order.fewest_loops, loop.DEFAULT_MOST_LOOPS, loop.DEFAULT_SECONDS
    assert request.cpus and request.threads
    cpus = [request.cpus[index % len(request.cpus)] for index in range(request.threads)]
    warmup = -1 if method.warmup is None else method.warmup
    return [warmup, fewest, most, seconds, order.pace or 0, int(method.cold), int(order.profile), *cpus]
