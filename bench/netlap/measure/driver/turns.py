"""One round of two cells whose live processes take turns, so that both meet the machine in one state."""

import contextlib
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import psutil

from netlap.measure.driver.follower import Findings, Follower
from netlap.measure.driver.rig import Rig
from netlap.measure.planning.planned import Planned
from netlap.measure.protocol import messages
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import MAX_LOOPS
from netlap.system.monitor import Monitor

TURN_S = 0.015
_FEWEST_TURNS = 4


@dataclass
class Lane:
    """One side of a round."""

    rig: Rig
    planned: Planned
    found: Findings = field(default_factory=Findings)
    turns: list[int] = field(default_factory=list)  # the timed runs in each


class _Player:
    """A worker that is stopped between its turns: an idle thread pool would spin."""

    def __init__(self, lane: Lane, follower: Follower) -> None:
        self.lane, self._follower = lane, follower
        self._cooled_s = lane.rig.cool(lane.planned, lane.found)
        follower.worker.tell(messages.GO)
        self._first_cpu_s = self._cpu_s = follower.until(messages.TURNED)["own_cpu_s"]
        self._family = follower.worker.family()
        self._signal("suspend")

    @property
    def cpu_s(self) -> float:
        return float(self._cpu_s - self._first_cpu_s)

    def take_turn(self, fewest: int, monitors: Sequence[Monitor]) -> None:
        self._follower.worker.tell(messages.TURN, seconds=TURN_S, fewest=fewest)
        self._signal("resume")
        turn = self._follower.until(messages.TURNED, monitors)
        self._signal("suspend")
        self._cpu_s = turn["own_cpu_s"]
        self.lane.turns.append(turn["runs"])

    def note_conditions(self, monitor: Monitor, cpu_of_both_s: float) -> None:
        """Without energy, since the meters cannot tell one side from the other."""
        conditions = monitor.finish(sum(self.lane.turns), cpu_of_both_s, 0.0)
        own = replace(conditions, cooled_s=self._cooled_s, joules={}, energy_meter=None)
        self.lane.found.fields["conditions"], self.lane.found.clocks_mhz = own, monitor.clock_series()

    def finish(self) -> None:
        self._follower.worker.tell(messages.GO)
        self._signal("resume")
        self._follower.until(messages.DONE)
        self._signal("suspend")

    def _signal(self, action: str) -> None:
        for process in self._family:
            with contextlib.suppress(psutil.Error):  # it has died, which the follower will tell
                getattr(process, action)()


def play(lanes: Sequence[Lane], seconds: float, fewest_runs: int, profile: bool) -> None:
    """Until each has had these seconds and runs. One's failure is in its findings, and ends the round."""
    with contextlib.suppress(RoundFailed), contextlib.ExitStack() as stack:
        players = [
            _Player(
                lane, stack.enter_context(lane.rig.ready(lane.planned, profile, lane.found, in_turns=True))
            )
            for lane in random.sample(lanes, len(lanes))
        ]
        monitors = [player.lane.rig.watch(player.lane.planned) for player in players]
        deadline = time.monotonic() + len(lanes) * seconds
        while not _have_enough(lanes, fewest_runs, deadline):
            fewest = random.randint(1, 2)  # or a fault in every nth run might always fall on an untimed one
            for player in random.sample(players, len(players)):
                player.take_turn(fewest, monitors)
        for player, monitor in zip(players, monitors, strict=True):
            player.note_conditions(monitor, sum(each.cpu_s for each in players))
        for player in players:
            player.finish()


def _have_enough(lanes: Sequence[Lane], fewest_runs: int, deadline: float) -> bool:
    runs = [sum(lane.turns) for lane in lanes]
    if len(lanes[0].turns) < _FEWEST_TURNS or min(runs) < fewest_runs:
        return False
    return time.monotonic() >= deadline or max(runs) >= MAX_LOOPS
