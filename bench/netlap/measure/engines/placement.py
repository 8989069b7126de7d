"""The proof that a model ran on the accelerator that was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from netlap.measure.engines.base import Accelerator
from netlap.measure.engines.peer import Details
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import Request
from netlap.results import records
from netlap_engine import Settings

_MOST_NAMED = 50


@dataclass(frozen=True)
class Placement:
    """Counted in the engine's own nodes, after its rewrites."""

    placed: int
    left: int  # on the CPU
    names_left: Sequence[str] = ()  # if the engine tells them

    def settings(self, title: str, accelerator: Accelerator, request: Request, details: Details) -> Settings:
        nodes = self.placed + self.left
        if not self.placed:
            problem = (
                f"{title} placed none of the {nodes} nodes on {request.device}, so the CPU would run them"
            )
            raise RoundFailed(records.MISMATCH, problem)
        summary = f"{self.left} of {nodes} nodes run on the CPU"
        named = (f"{name} runs on the CPU" for name in self.names_left[:_MOST_NAMED])
        counts = {"placed": self.placed / nodes, "nodes": nodes, "nodes_on_cpu": self.left}
        return Settings(
            request.device,
            request.precision,
            f"{title} on {accelerator.description}",
            fallbacks=(summary, *named) if self.left else (),
            details={**details, **counts, "software": accelerator.software},
        )
