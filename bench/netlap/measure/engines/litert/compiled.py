"""A model behind LiteRT's C interface. It lasts as long as its process."""

import ctypes
import os
import time
from collections.abc import Iterator, Mapping
from ctypes import byref, c_char_p, c_int, c_size_t
from pathlib import Path
from typing import Any

import numpy as np

from netlap.measure.engines.events import Run
from netlap.measure.engines.litert import library
from netlap.measure.engines.litert.library import Event, Folder, Hardware, Layout, TensorType, call, get
from netlap.measure.engines.placement import Placement
from netlap.measure.protocol.orders import Workload
from netlap.shapes import Array
from netlap_engine import Step

_FIRST = c_size_t(0)  # of the model's signatures
_OPERATOR, _WITHIN_A_DELEGATE, _INSTEAD_OF_A_DELEGATE = 2, 4, 8  # types of event
_KEEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda payload: None)  # Python owns the options' text


class CompiledModel:
    def __init__(
        self,
        workload: Workload,
        hardware: Hardware,
        folders: Mapping[Folder, Path],
        tables: Mapping[str, Mapping[str, object]],
    ) -> None:
        """`tables` are its options, which it takes as TOML."""
        self._hardware, self._workload = hardware, workload
        settings = [(int(tag), (library.TEXT, os.fsencode(path))) for tag, path in folders.items()]
        quiet = library.EnvironmentOption(library.LEAST_SEVERITY, (library.INTEGER, library.ERRORS))
        listed = [quiet, *(library.EnvironmentOption(*each) for each in settings)]
        self._settings = (library.EnvironmentOption * len(listed))(*listed)
        self._environment = get("CreateEnvironment", len(listed), self._settings)
        model = get("CreateModelFromFile", self._environment, os.fsencode(workload.path))
        options = get("CreateOptions")
        call("SetOptionsHardwareAccelerators", options, int(hardware | Hardware.CPU))
        self._texts = {
            name.encode(): "".join(f"{key} = {value}\n" for key, value in table.items()).encode()
            for name, table in tables.items()
        }
        for name, text in self._texts.items():
            call("AddOpaqueOptions", options, get("CreateOpaqueOptions", name, text, _KEEP))
        self._handle = get("CreateCompiledModel", self._environment, model, options)
        self._signature = get("GetModelSignature", model, _FIRST)
        self._inputs, self._outputs = dict(self._input_buffers()), dict(self._output_buffers())
        buffers = [*self._inputs.values()], [buffer for buffer, _ in self._outputs.values()]
        self._buffers = [
            x for each in buffers for x in (c_size_t(len(each)), (ctypes.c_void_p * len(each))(*each))
        ]

    def placement(self) -> Placement:
        metrics, placed = get("CompiledModelGetDelegationMetrics", self._handle), 0
        for index in range(get("GetNumDelegationMetricsAccelerators", metrics, kind=c_size_t).value):
            entry = get("GetDelegationMetricsAccelerator", metrics, c_size_t(index))
            if get("GetAcceleratorDelegationMetricsHardwareType", entry, kind=c_int).value & self._hardware:
                placed += get("GetAcceleratorDelegationMetricsDelegatedNodeCount", entry, kind=c_int).value
        return Placement(
            placed, get("GetDelegationMetricsTotalNodeCount", metrics, kind=c_int).value - placed
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        for name, buffer in self._inputs.items():
            ctypes.memmove(_lock(buffer, library.WRITE), inputs[name].ctypes.data, inputs[name].nbytes)
            call("UnlockTensorBuffer", buffer)
        call("RunCompiledModel", self._handle, _FIRST, *self._buffers)
        outputs = {}
        for port in self._workload.declared.outputs:
            buffer, shape = self._outputs[port.name]
            outputs[port.name] = array = np.empty(shape, port.dtype)
            ctypes.memmove(array.ctypes.data, _lock(buffer, library.READ), array.nbytes)
            call("UnlockTensorBuffer", buffer)
        return outputs

    def profile(self, inputs: Mapping[str, Array]) -> Run:
        profiler = get("CompiledModelGetProfiler", self._handle)
        call("ResetProfiler", profiler)
        call("StartProfiler", profiler)
        began = time.perf_counter()
        self.run(inputs)
        wall_ms = 1e3 * (time.perf_counter() - began)
        events = (Event * get("GetNumProfilerEvents", profiler, kind=c_int).value)()
        call("GetProfilerEvents", profiler, len(events), events)
        return wall_ms, list(_steps(list(events)))

    def _input_buffers(self) -> Iterator[tuple[str, Any]]:
        for index, name, kind in self._tensors("Input"):
            if (shape := self._workload.input_shapes[name]) != _shape(kind.layout):
                axes = (c_int * len(shape))(*shape), c_size_t(len(shape))
                call("CompiledModelResizeInputTensorNonStrict", self._handle, _FIRST, index, *axes)
                call("GetCompiledModelInputTensorLayout", self._handle, _FIRST, index, byref(kind.layout))
            yield name, self._buffer("Input", index, kind)

    def _output_buffers(self) -> Iterator[tuple[str, tuple[Any, tuple[int, ...]]]]:
        tensors = list(self._tensors("Output"))
        layouts = (Layout * len(tensors))()
        call(
            "GetCompiledModelOutputTensorLayouts", self._handle, _FIRST, c_size_t(len(tensors)), layouts, True
        )
        for (index, name, kind), layout in zip(tensors, layouts, strict=True):
            kind.layout = layout
            yield name, (self._buffer("Output", index, kind), _shape(layout))

    def _tensors(self, side: str) -> Iterator[tuple[c_size_t, str, Any]]:
        for index in map(
            c_size_t, range(get(f"GetNumSignature{side}s", self._signature, kind=c_size_t).value)
        ):
            tensor = get(f"GetSignature{side}TensorByIndex", self._signature, index)
            name = get("GetTensorName", tensor, kind=c_char_p).value.decode()
            yield index, name, get("GetRankedTensorType", tensor, kind=TensorType)

    def _buffer(self, side: str, index: c_size_t, kind: Any) -> Any:
        needs = get(f"GetCompiledModel{side}BufferRequirements", self._handle, _FIRST, index)
        return get("CreateManagedTensorBufferFromRequirements", self._environment, byref(kind), needs)


def _shape(layout: Any) -> tuple[int, ...]:
    return tuple(layout.axes[: layout.rank])


def _lock(buffer: Any, mode: int) -> ctypes.c_void_p:
    address = ctypes.c_void_p()
    call("LockTensorBuffer", buffer, byref(address), mode)
    return address


def _steps(events: list[Any]) -> Iterator[tuple[Step, float]]:
    """A delegate is one operator of the model. It may report its own operators after that one, or instead."""
    events = [
        each for each in events if each.type & (_OPERATOR | _WITHIN_A_DELEGATE | _INSTEAD_OF_A_DELEGATE)
    ]
    for index, event in enumerate(events):
        following = events[index + 1 : index + 2]
        if event.type & _OPERATOR and following and following[0].type & _WITHIN_A_DELEGATE:
            continue
        kernel = event.tag.decode()
        kind = kernel.partition(" (")[0]
        name = f"{index} {kind}"
        yield Step(name, kind, (name,), kernel, (), 0, 0), event.elapsed_us / 1e3
