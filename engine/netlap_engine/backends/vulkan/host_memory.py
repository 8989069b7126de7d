"""The life of a runner's mapped inputs and outputs, whose arrays a caller may keep for longer."""

import os
import weakref
from contextlib import ExitStack

import numpy as np

from netlap_engine.backends.vulkan.device import Device, open_device
from netlap_engine.weights import Array


class HostMemory:
    def __init__(self, device: Device, closer: ExitStack) -> None:
        self._device = device
        self.closer = self._hold(closer)  # for the buffers; it is closed once nothing holds them

    def lent(self, array: Array) -> Array:
        """A view that holds the memory, as do all views of it."""
        view, loan = np.asarray(array.data), ExitStack()
        self._hold(loan)
        weakref.finalize(view, _end_loan, loan, os.getpid()).atexit = False
        return view

    def _hold(self, holder: ExitStack) -> ExitStack:
        def make(own: ExitStack) -> ExitStack:
            open_device(self._device.physical.gpu.index, own)
            return own.enter_context(ExitStack())

        return self._device.shared.use(self, make, holder)


def _end_loan(loan: ExitStack, process: int) -> None:
    if os.getpid() == process:
        loan.close()
