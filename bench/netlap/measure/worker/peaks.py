"""The ceilings of a roofline: the best rates that netlap's engine reaches on tiny networks made for it.

The probes go through the engine's public interface, so they serve every device, and they count work as a
model's steps do. They give what can be had, which is less than a data sheet's figure.
"""

import time
from dataclasses import replace

import numpy as np

import netlap_engine
from netlap.devices import is_gpu
from netlap.measure.protocol import messages
from netlap.measure.protocol.channel import Channel
from netlap.measure.protocol.orders import Request
from netlap.results.records import Peaks
from netlap_engine import Step, UnsupportedError
from netlap_engine.internal import available_memory

# Channels and side of a chain of convolutions: the first suits a CPU's caches, the last fills a large GPU.
_CHAINS = ((128, 24), (256, 48), (512, 96), (1024, 128))
_LONG_STEP_MS = 4.0  # a step this long has every core busy, so no larger chain is tried
_STREAM_BYTES = 96 << 20  # a tensor: beyond most caches, and within the 128 MiB that every GPU can bind
_STREAM_SIDE = 256
_FEWEST_RUNS = 4
_SECONDS = 0.25  # for each probe


def measure(channel: Channel | None, request: Request) -> Peaks:
    gflops = 0.0
    for channels, side in _CHAINS:
        timed = _best_times(channel, _convolutions(channels, side), request)
        gflops = max(gflops, *(step.flops / ms / 1e6 for step, ms in timed))
        if min(ms for _, ms in timed) > _LONG_STEP_MS:
            break
    if request.precision == "int8":  # only a network with products can be quantised
        request = replace(request, precision="fp32")
    streams = _streams(min(_STREAM_BYTES, available_memory() // 16), is_gpu(request.device))
    timed = _best_times(channel, streams, request)
    return Peaks(gflops, max(step.bytes / ms / 1e6 for step, ms in timed))


def _convolutions(channels: int, side: int) -> list[str]:
    """They are 1x1, since Winograd would do a larger kernel with less arithmetic than is counted."""
    options = f"0={channels} 1=1 6={channels * channels} 9=1"
    chain = [f"Convolution t{i + 1} 1 1 t{i} t{i + 1} {options}" for i in range(3)]
    return [f"Input t0 0 1 t0 0={side} 1={side} 2={channels}", *chain]


def _streams(tensor_bytes: int, on_gpu: bool) -> list[str]:
    """An addition, and a mean that only reads. Small inputs are blown up, so no copy in or out is timed."""
    channels = max(16, tensor_bytes // (4 * _STREAM_SIDE**2) // 16 * 16)
    method = 2 if on_gpu else 1  # bilinear, since a GPU would fold a nearest upsampling into the addition
    layers = []
    for name in "ab":
        layers.append(f"Input {name} 0 1 {name} 0={_STREAM_SIDE // 16} 1={_STREAM_SIDE // 16} 2={channels}")
        layers.append(f"Interp large_{name} 1 1 {name} large_{name} 0={method} 1=16.0 2=16.0")
    return [*layers, "BinaryOp sum 2 1 large_a large_b sum 0=0", "Pooling mean 1 1 sum mean 0=1 4=1"]


def _best_times(channel: Channel | None, layers: list[str], request: Request) -> list[tuple[Step, float]]:
    """Each step that does arithmetic, with its least time. `layers` are the lines of an ncnn model."""
    if channel is not None:
        channel.send(messages.PROGRESS)
    network = netlap_engine.load("\n".join(["7767517", f"{len(layers)} {len(layers)}", *layers]).encode())
    with network.compile(
        request.device, threads=request.threads, precision=request.precision, cpus=request.cpus
    ) as runner:
        if runner.settings.fallbacks:
            raise UnsupportedError(runner.settings.fallbacks[0])
        inputs = {name: np.ones(shape, np.float32) for name, shape in runner.input_shapes.items()}
        runs: list[tuple[float, ...]] = []
        deadline = time.monotonic() + _SECONDS
        while len(runs) < _FEWEST_RUNS or time.monotonic() < deadline:
            runs.append(runner.profile(inputs).steps_ms)
        timed = [
            (step, ms) for step, ms in zip(runner.steps, np.min(runs, axis=0), strict=True) if step.flops
        ]
    if not timed or not all(ms > 0 for _, ms in timed):
        raise UnsupportedError("this device does not time its steps")
    return [(step, float(ms)) for step, ms in timed]
