"""A compiled network, and the checks between a caller's arrays and generated code."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netlap_engine import forking
from netlap_engine.backends.base import Buffers, Program, Settings, Step, Timing
from netlap_engine.errors import UsageError
from netlap_engine.graph import Graph, Tensor, converted, format_shape
from netlap_engine.synthetic import make_inputs
from netlap_engine.weights import Values

Inputs = ArrayLike | Mapping[str, ArrayLike]


class Runner:
    """Made by `Network.compile`. Calls on one runner take turns; separate runners are independent."""

    def __init__(self, graph: Graph, program: Program) -> None:
        self.input_shapes = {name: graph.shape(name) for name in graph.inputs}
        self.output_shapes = {name: graph.shape(name) for name in graph.outputs}
        self.input_types = {name: graph.dtype(name) for name in graph.inputs}
        self.output_types = {name: graph.dtype(name) for name in graph.outputs}
        self._inputs = graph.input_tensors
        self._exact = [(name, each.shape, np.dtype(each.dtype)) for name, each in self._inputs.items()]
        self._ends = self._inputs, {name: graph.tensors[name] for name in graph.outputs}
        self._buffers: Buffers | None = None
        self._are_mapped = False
        self._described = program.settings, program.steps  # for when it is closed
        self._program: Program | None = program
        self._lock = forking.new_lock()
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

    def run(self, inputs: Inputs) -> dict[str, Values]:
        """Run on an array, or on {input name: array}; returns {output name: new array} in model order."""
        arrays = self._checked(inputs)
        with self._lock:
            return self._open().run(arrays)

    def buffers(self) -> Buffers:
        """(inputs, outputs): the arrays that `run_in_place` reads and overwrites, by name.

        They may be a GPU's mapped memory, whose inputs are very slow to read. Other runs may overwrite them.
        """
        with self._lock:
            program = self._open()
            if self._buffers is None:
                own = program.buffers()
                self._buffers, self._are_mapped = own or Buffers(*map(_zeros, self._ends)), own is not None
            return Buffers(*map(dict, self._buffers))

    def run_in_place(self) -> None:
        with self._lock:
            inputs, outputs = self.buffers()
            if self._are_mapped:
                self._open().run_in_place()
                return
            results = self._open().run(inputs)
            for name, kept in outputs.items():
                if name not in results or results[name].shape != kept.shape:
                    raise UsageError(
                        f"this run did not fill the output {name!r}, whose size varies; use run()"
                    )
                kept[...] = results[name]

    def profile(self, inputs: Inputs) -> Timing:
        """Run once and time each of `steps`. This is a little slower than `run`."""
        arrays = self._checked(inputs)
        with self._lock:
            return self._open().profile(arrays)

    def synthetic_inputs(self, seed: int = 0) -> dict[str, Values]:
        return make_inputs(self._inputs, seed)

    def close(self) -> None:
        with self._lock:
            self._description()
            self._program = self._buffers = None
            self._release()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _checked(self, inputs: Inputs) -> dict[str, Values]:
        """Some networks take microseconds, so a dict of arrays that need nothing is passed quickly."""
        if type(inputs) is dict and len(inputs) == len(self._exact):
            arrays: dict[str, Any] = inputs.copy()
            for name, shape, dtype in self._exact:
                x = arrays.get(name)
                if not (type(x) is np.ndarray and x.shape == shape and x.dtype is dtype and x.flags.carray):
                    break
            else:
                return arrays
        return checked_inputs(inputs, self._inputs)

    def _description(self) -> tuple[Settings, tuple[Step, ...]]:
        if program := self._program:
            self._described = program.settings, program.steps
        return self._described

    def _open(self) -> Program:
        if self._program is None or not self._release.alive:
            raise UsageError("this runner is closed")
        return self._program


def checked_inputs(inputs: Inputs, tensors: Mapping[str, Tensor]) -> dict[str, Values]:
    if not isinstance(inputs, Mapping):
        if len(tensors) != 1:
            raise UsageError(f"this network needs a dict with the inputs {', '.join(tensors)}")
        inputs = dict.fromkeys(tensors, inputs)
    if inputs.keys() != tensors.keys():
        raise UsageError(f"the inputs are {', '.join(tensors)}, but got {', '.join(map(str, inputs))}")
    arrays = {}
    for name, tensor in tensors.items():
        arrays[name] = array = converted(inputs[name], tensor.dtype, f"input {name!r}")
        if array.shape != tensor.shape:
            wanted, given = format_shape(tensor.shape), format_shape(array.shape)
            raise UsageError(f"input {name!r} must have shape {wanted}, not {given}")
    return arrays


def _zeros(tensors: Mapping[str, Tensor]) -> dict[str, Values]:
    return {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


def _close(program: Program, lock: threading.RLock) -> None:
    with lock:
        program.close()
