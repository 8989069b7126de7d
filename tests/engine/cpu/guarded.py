"""Runs CPU programs in memory that shows every stray access. It needs no pytest, so emulators can use it."""

import ctypes
import mmap
import os
from unittest import mock

import numpy as np

from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.cpu.memory import Memory
from netlap_engine.backends.cpu.program import CpuProgram
from netlap_engine.graph import Tensor
from tests.engine.graphs import assert_close, reference_outputs, signed_inputs

POISON = 0x7FC0DEAD  # a NaN
PROT_NONE = 0


class GuardedMemory(Memory):
    """Every buffer alone, full of NaN, after a page of guard words and right before a forbidden page.

    Reading what was never written gives NaN, writing before a buffer changes its guard, and reading or
    writing after it ends the process.
    """

    copies_up_to = 0

    def __init__(self):
        super().__init__()
        self._guards = []

    def block(self, elements):
        page = mmap.PAGESIZE
        usable = (4 * elements // page + 2) * page
        words = np.frombuffer(mmap.mmap(-1, usable + page), np.uint32)[: usable // 4]
        words[:] = POISON
        end = ctypes.c_void_p(words.ctypes.data + usable)
        assert ctypes.CDLL(None).mprotect(end, ctypes.c_size_t(page), PROT_NONE) == 0
        self._guards.append(words[: len(words) - elements])
        return words[len(words) - elements :].view(np.float32)

    def arena(self, lifetimes):
        return {buffer: self.block(buffer.size) for buffer in lifetimes}

    def constants(self, buffers, elements):
        arrays = {buffer: self.block(buffer.size) for buffer in buffers}
        for buffer, array in arrays.items():
            array[:] = 0
            buffer.fill(array)
        return arrays

    def output(self, tensor):
        return (
            self.block(-(-tensor.nbytes // 4))
            .view(np.uint8)[-tensor.nbytes :]
            .view(tensor.dtype)
            .reshape(tensor.shape)
        )

    def holding(self, values):
        array = self.output(Tensor(values.shape, values.dtype.name))
        array[...] = values
        return array

    def assert_intact(self):
        assert all((guard == POISON).all() for guard in self._guards), "a kernel wrote before its buffer"


def run_on_cpu(graph, inputs, isa=None, threads=1, precision="fp32"):
    """The outputs and the kernels. It runs twice, since a run must not depend on the last."""
    memory = GuardedMemory()
    with mock.patch.dict(os.environ, {"NETLAP_ISA": isa} if isa else {}):
        program = CpuProgram(graph, BuildOptions(precision=precision, threads=threads), memory)
    guarded = {name: memory.holding(values) for name, values in inputs.items()}
    try:
        first, second = program.run(guarded), program.run(guarded)
    finally:
        program.close()
    memory.assert_intact()
    assert all(np.array_equal(first[name], second[name], equal_nan=True) for name in first), "two runs differ"
    assert all(guarded[name].tobytes() == inputs[name].tobytes() for name in inputs), "an input was changed"
    return first, [step.kernel for step in program.steps]


def check_on_cpu(graph, isa=None, threads=1, inputs=None, tolerance=1e-4, precision="fp32"):
    """Compare with the reference. Returns the kernels."""
    inputs = signed_inputs(graph) if inputs is None else inputs
    outputs, kernels = run_on_cpu(graph, inputs, isa, threads, precision)
    for name, expected in reference_outputs(graph, inputs).items():
        assert_close(outputs[name], expected, tolerance, f"{name} after {kernels}")
    return kernels
