"""Run every ONNX file of a folder in netlap and in ONNX Runtime, and compare the outputs.

    python scripts/check_onnx_exports.py FOLDER_OR_FILE... [--device cpu]

export_onnx_models.py makes such a folder. The exit status is 1 if any model fails.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import netlap_engine

TOLERANCE = 1e-4  # the largest error, over the largest expected value
LEAST_SCALE = 0.01  # ONNX Runtime's sigmoid is off by 1e-7 even where all its values are tiny
OPEN_SIZE = (1, 3, 288, 416)  # for a dimension that the file leaves open


def largest_error(ours: dict[str, Any], model: onnx.ModelProto, inputs: dict[str, Any]) -> float:
    """Against ONNX Runtime, over the tensors that `ours` names."""
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ours)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    errors = [
        np.abs(a - b).max() / max(np.abs(b).max(), LEAST_SCALE) if a.shape == b.shape else np.inf
        for a, b in zip(ours.values(), session.run(None, inputs), strict=True)
    ]
    return float(np.max(errors))


def check(path: Path, device: str) -> tuple[bool, str]:
    """The outputs as a user gets them; then every layer, since a late bias can hide an early fault."""
    model = onnx.load(path)
    shapes = {
        each.name: [
            dim.dim_value or OPEN_SIZE[axis] for axis, dim in enumerate(each.type.tensor_type.shape.dim)
        ]
        for each in model.graph.input
    }
    errors = []
    try:
        network = netlap_engine.load(path)
        graph = network.graph(input_shapes=shapes)
        every_layer = [name for layer in graph.layers for name in layer.outputs if name in graph.tensors]
        for where, outputs in ((device, None), ("reference", every_layer)):
            with network.compile(where, input_shapes=shapes, outputs=outputs) as runner:
                inputs = runner.synthetic_inputs()
                errors.append(largest_error(runner.run(inputs), model, inputs))
    except netlap_engine.NetlapError as error:
        return False, str(error)
    note = f"outputs on {device} {errors[0]:.1e}, {len(every_layer)} layers on the reference {errors[1]:.1e}"
    return all(error <= TOLERANCE for error in errors), note


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", metavar="path")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    files = [file for path in arguments.paths for file in (sorted(path.glob("*.onnx")) or [path])]
    if absent := [file for file in files if not file.is_file()]:
        parser.error(f"no ONNX file at {absent[0]}")
    passed = 0
    for file in files:
        right, note = check(file, arguments.device)
        passed += right
        print(f"{'ok' if right else 'FAILED':<7}{file.stem:<34}{note}", flush=True)
    print(f"{passed} of {len(files)} agree with ONNX Runtime")
    sys.exit(passed < len(files))


if __name__ == "__main__":
    main()
