#!/usr/bin/env python3
"""Time netlap's Vulkan back end against fused cuDNN under a CUDA graph, in fp16, and print Markdown.

It needs an NVIDIA GPU and PyTorch with CUDA. docs/performance.md describes the method.
"""

import argparse
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import netlap_engine
from netlap import models
from netlap.cli.console import friendly_errors
from netlap.measure.check.checking import check
from netlap.measure.check.expected import Expected
from netlap.measure.driver import reference
from netlap.measure.planning import subjects
from netlap.measure.protocol.orders import Method
from netlap.measure.worker.loop import Timer
from netlap.shapes import Array
from netlap_engine import Graph, NetlapError, UnsupportedError, ops
from netlap_engine.graph import Node
from netlap_engine.passes import optimise

Tensor = Any
Arrays = Mapping[str, Array]
Run = Callable[[Arrays], Arrays]

_RELU = ops.Activation("relu")
_METHOD = Method(loops=200, warmup=50)
_INPUT_CHANNELS = (3, 4, 8)  # zeros beyond the picture's own let cuDNN choose among more kernels


class Cudnn:
    """A ResNet, with each convolution, its bias, its residual and its ReLU as one call of cuDNN."""

    def __init__(self, graph: Graph, input_channels: int) -> None:
        self._graph = graph
        (self._input,), (self._output,) = graph.inputs, graph.outputs
        shape = graph.shape(self._input)
        self._host_input = torch.empty(shape).pin_memory()
        self._host_output = torch.empty(graph.shape(self._output)).pin_memory()
        self._arrays = self._host_input.numpy(), self._host_output.numpy()
        self._image = _on_gpu(np.zeros((1, input_channels, *shape[1:]), np.float32))
        self._weights = self._load_weights(input_channels - shape[0])

        self._stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            for _ in range(3):  # cuDNN times its algorithms now
                self._forward()
        torch.cuda.synchronize()
        self._recorded = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._recorded, stream=self._stream):
            self._forward()

    def run(self, inputs: Arrays) -> Arrays:
        source, result = self._arrays
        np.copyto(source, inputs[self._input])
        self._recorded.replay()
        torch.cuda.current_stream().synchronize()
        return {self._output: result.copy()}

    def _load_weights(self, zero_channels: int) -> dict[str, dict[str, Tensor]]:
        """A shortcut's convolution has no ReLU, so its bias would cost a kernel. Its reader adds it."""
        nodes, readers = {node.name: node for node in self._graph.nodes}, self._graph.readers()
        arrays = {name: {role: each.load() for role, each in nodes[name].weights.items()} for name in nodes}
        for name, node in nodes.items():
            if self._input in node.inputs:
                padding = ((0, 0), (0, zero_channels), (0, 0), (0, 0))
                arrays[name]["weight"] = np.pad(arrays[name]["weight"], padding)
            shortcut = nodes.get(node.epilogue.residual or "")
            if shortcut and _is_bare_convolution(shortcut) and len(readers[shortcut.name]) == 1:
                arrays[name]["bias"] = arrays[name]["bias"] + arrays[shortcut.name].pop("bias", 0)
        return {name: {role: _on_gpu(array) for role, array in arrays[name].items()} for name in nodes}

    def _forward(self) -> None:
        self._image[0, : len(self._host_input)].copy_(self._host_input.to("cuda", non_blocking=True))
        values = {self._input: self._image}
        for node in self._graph.nodes:
            values[node.name] = self._compute(node, values)
        self._host_output.copy_(values[self._output].float().reshape(self._host_output.shape), True)

    def _compute(self, node: Node, values: Mapping[str, Tensor]) -> Tensor:
        op, epilogue, source = node.op, node.epilogue, values[node.inputs[0]]
        weight, bias = (self._weights[node.name].get(role) for role in ("weight", "bias"))
        ending = epilogue.activation, epilogue.residual is not None, epilogue.final
        is_bare = ending == (None, False, None)
        match op:
            case ops.Conv(window=window) if window.pads[:2] == window.pads[2:]:
                geometry = window.stride, window.pads[:2], window.dilation, op.groups
                if is_bare:
                    return functional.conv2d(source, weight, bias, *geometry)
                if ending == (_RELU, False, None):
                    return torch.cudnn_convolution_relu(source, weight, bias, *geometry)
                if ending == (None, True, _RELU):
                    residual = values[epilogue.residual or ""]
                    return torch.cudnn_convolution_add_relu(source, weight, residual, 1.0, bias, *geometry)
            case ops.Pool(kind="max", window=window):
                overhangs = window.pads[2:] != window.pads[:2]
                return functional.max_pool2d(
                    source, window.kernel, window.stride, window.pads[:2], 1, overhangs
                )
            case ops.Pool(kind="mean") if self._graph.shape(node.name)[-2:] == (1, 1):
                return source.mean((2, 3))
            case ops.Dense() if is_bare:
                return functional.linear(source.flatten(1), weight, bias)
            case ops.Softmax():
                return torch.softmax(source.flatten(), 0)
        raise UnsupportedError(f"{node.name}: this comparison has no fused form of {op} with {epilogue}")


def _is_bare_convolution(node: Node) -> bool:
    epilogue = node.epilogue
    return isinstance(node.op, ops.Conv) and not (epilogue.activation or epilogue.residual or epilogue.final)


def _on_gpu(array: Array) -> Tensor:
    layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
    return torch.tensor(array).to("cuda", torch.float16).contiguous(memory_format=layout)


def checked_ms(name: str, run: Run, inputs: Arrays, expected: Expected) -> float:
    timer = Timer(run, inputs)
    timer.warm_up(_METHOD)
    samples = timer.measure(_METHOD).samples_ms
    if (verdict := check(timer.outputs, expected, "fp16")).verdict != "right":
        raise NetlapError(f"the output of {name} is wrong: {verdict.message}")
    return median(samples)


def compare(name: str, rounds: int) -> str:
    model = models.one(name, None)
    subject = subjects.for_our_engine(model)
    expected, network = (
        reference.whole_outputs(subject, "fp32"),
        netlap_engine.load(model.path, model.weights),
    )
    graph = optimise(network.graph())
    with (
        network.compile("vulkan", precision="fp16") as untuned,
        network.compile("vulkan", precision="fp16", tune=True) as tuned,
    ):
        inputs = untuned.synthetic_inputs()
        runs: dict[str, Run] = {"netlap": untuned.run, "netlap, tuned": tuned.run}
        runs |= {f"cuDNN on {count} channels": Cudnn(graph, count).run for count in _INPUT_CHANNELS}
        times = [[checked_ms(*each, inputs, expected) for each in runs.items()] for _ in range(rounds)]
    ours, ours_tuned, *cudnn = np.median(times, axis=0)
    figures = [f"{ms:.3f}" for ms in (min(cudnn), ours, ours_tuned)]
    figures += [f"{ms / min(cudnn):.2f}" for ms in (ours, ours_tuned)]
    return f"| {' | '.join([model.name, *figures])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=["ncnn-resnet18", "ncnn-resnet50"])
    parser.add_argument("--rounds", type=int, default=5, help="turns of 200 runs for each engine; default: 5")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    torch.backends.cudnn.benchmark = True
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    )
    print("\n| network | cuDNN ms | netlap ms | tuned ms | netlap / cuDNN | tuned / cuDNN |")
    print("|---|--:|--:|--:|--:|--:|")
    with friendly_errors():
        for name in arguments.models:
            print(compare(name, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
