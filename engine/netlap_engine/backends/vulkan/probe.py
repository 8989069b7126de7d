"""The child process of `survey`. Its argument is "list", or the name of a device to try."""

import dataclasses
import json
import sys
from contextlib import closing

import numpy as np

from netlap_engine import ops, synthetic
from netlap_engine.backends import TOLERANCES, build_program
from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.vulkan.survey import ANSWER_MARK
from netlap_engine.errors import DeviceError, NetlapError
from netlap_engine.graph import Graph, GraphBuilder
from netlap_engine.weights import Array, Unset


def list_gpus() -> list[dict[str, object]]:
    from netlap_engine.backends.vulkan.instance import Instance

    instance = Instance()
    try:
        return [dataclasses.asdict(physical.gpu) for physical in instance.physical_devices()]
    finally:
        instance.close()


def try_device(device: str) -> None:
    graph = _small_network()
    expected = _result(graph, BuildOptions("reference"))
    for precision in ("fp32", "fp16"):
        error = (
            np.abs(_result(graph, BuildOptions(device, precision)) - expected).max() / np.abs(expected).max()
        )
        if not error <= TOLERANCES[precision]:
            raise DeviceError(
                f"a small computation in {precision} came out wrong (relative error {error:.2g}). "
                "Update the GPU's driver, and do not trust its results until then"
            )


def _small_network() -> Graph:
    builder = GraphBuilder()
    convolution = ops.Conv(24, ops.Window((3, 3), pads=(1, 1, 1, 1)))
    weights = {"weight": Unset((24, 8, 3, 3)), "bias": Unset((24,))}
    x = builder.add(convolution, builder.input("image", (8, 9, 9)), weights=weights)
    x = builder.add(ops.Pool("max", ops.Window((2, 2))), builder.add(ops.Activation("relu"), x))
    return synthetic.fill(builder.finish([x]))


def _result(graph: Graph, options: BuildOptions) -> Array:
    inputs = synthetic.make_inputs(graph.input_tensors)
    with closing(build_program(graph, options)) as program:
        return program.run(inputs)[graph.outputs[0]]


def main(question: str) -> None:
    reply: dict[str, object] = {}
    try:
        if question == "list":
            reply["answer"] = list_gpus()
        else:
            try_device(question)
    except NetlapError as error:
        reply["failure"] = str(error)
    print(ANSWER_MARK + json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
