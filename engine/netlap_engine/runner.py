"""A compiled network, and the checks between a caller's arrays and generated code."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from netlap_engine.backends.base import Program, Settings, Step, Timing
from netlap_engine.errors import UsageError
from netlap_engine.graph import Graph, format_shape
from netlap_engine.synthetic import make_input
from netlap_engine.weights import Array, Shape

Inputs = ArrayLike | Mapping[str, ArrayLike]


class Runner:
    """Made by `Network.compile`. Calls on one runner take turns; separate runners are independent."""

    def __init__(self, graph: Graph, program: Program) -> None:
        self.input_shapes = {name: graph.shape(name) for name in graph.inputs}
        self.output_shapes = {name: graph.shape(name) for name in graph.outputs}
        self._described = program.settings, program.steps  # for when it is closed
        self._program: Program | None = program
        self._lock = threading.RLock()
        self._release = weakref.finalize(self, _close, program, self._lock)

    @property
    def settings(self) -> Settings:
        return self._description()[0]

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._description()[1]

    def wait(self) -> None:
        """After `compile(background=True)`, block until the GPU has taken over. Others can run meanwhile."""
        self._open().wait()
        with self._lock:
            self._open().refresh()

    def run(self, inputs: Inputs) -> dict[str, Array]:
        """Run on an array, or on {input name: array}; returns {output name: new array} in model order."""
        arrays = checked_inputs(inputs, self.input_shapes)
        with self._lock:
            return self._open().run(arrays)

    def profile(self, inputs: Inputs) -> Timing:
        """Run once and time each of `steps`. This is a little slower than `run`."""
        arrays = checked_inputs(inputs, self.input_shapes)
        with self._lock:
            return self._open().profile(arrays)

    def synthetic_inputs(self, seed: int = 0) -> dict[str, Array]:
        return {
            name: make_input(shape, seed + i) for i, (name, shape) in enumerate(self.input_shapes.items())
        }

    def close(self) -> None:
        with self._lock:
            self._description()
            self._program = None
            self._release()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _description(self) -> tuple[Settings, tuple[Step, ...]]:
        if program := self._program:
            self._described = program.settings, program.steps
        return self._described

    def _open(self) -> Program:
        if self._program is None or not self._release.alive:
            raise UsageError("this runner is closed")
        return self._program


def checked_inputs(inputs: Inputs, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        if len(shapes) != 1:
            raise UsageError(f"this network needs a dict with the inputs {', '.join(shapes)}")
        inputs = dict.fromkeys(shapes, inputs)
    if inputs.keys() != shapes.keys():
        raise UsageError(f"the inputs are {', '.join(shapes)}, but got {', '.join(map(str, inputs))}")
    arrays = {}
    for name, shape in shapes.items():
        array = np.asarray(inputs[name])
        if array.dtype.kind not in "fiub":
            raise UsageError(f"input {name!r} must hold real numbers, not {array.dtype}")
        if array.shape != shape:
            raise UsageError(
                f"input {name!r} must have shape {format_shape(shape)}, not {format_shape(array.shape)}"
            )
        flags = array.flags
        ready = array.dtype == np.float32 and flags.c_contiguous and flags.aligned
        arrays[name] = array if ready else np.array(array, np.float32, order="C")
    return arrays


def _close(program: Program, lock: threading.RLock) -> None:
    with lock:
        program.close()
