"""Tiny files in place of those that the manual's examples name."""

import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import netlap_engine
from tests.bench.harness import CHECKOUT, TINY, cell, save, sweep_records
from tests.tflite_files import models as tflite
from tests.tflite_files.cases import conv

DARKNET_DETECTOR = """\
[net]
width=16
height=16
channels=3
[convolutional]
filters=7
size=1
stride=8
activation=linear
[yolo]
classes=2
anchors=4,4
"""
NCNN_DETECTOR = """\
7767517
3 3
Input in0 0 1 in0 0=16 1=16 2=3
Convolution head 1 1 in0 head 0=7 1=1 3=16 5=1 6=21
Yolov3DetectionOutput boxes 1 1 head boxes 0=2 1=1 2=0.3 3=0.45 -23304=2,4.0,4.0 -23305=1,0.0 -23306=1,16.0
"""
ONNX_CLASSIFIER = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (float[1,3,16,16] images) => (float[1,2] scores) <float[2,3,1,1] w = {0.1, -0.2, 0.3, 0.2, 0.1, -0.4}> {
    features = Conv(images, w)
    pooled = GlobalAveragePool(features)
    scores = Flatten(pooled)
}"""
OWN_INPUTS = {
    "encoder.onnx": """(int64[n,t] input_ids) => (float[n,t,2] y)
        <float[2,2] table = {0.1, -0.2, 0.3, 0.4}, float[2,2] w = {0.5, -0.7, 0.2, 0.9}>
        { x = Gather(table, input_ids) y = MatMul(x, w) }""",
    "vad.onnx": "(float[t] speech, int64 sr) => (float[t] y) { x = Cast<to=1>(sr) y = Div(speech, x) }",
}
DETECTOR_WEIGHTS = np.linspace(-0.5, 0.5, 7 + 7 * 3, dtype="<f4").tobytes()
LOG = "loop_count = 4\nnum_threads = 2\n        cifar  min =    8.10  max =    9.30  avg =    8.50\n"


def provide(name):
    """Make the file or folder, if its name says what it is and it is not there yet."""
    path = Path(name)
    if path.exists():
        return
    if name.startswith("results/"):
        path.parent.mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / name, path)
    elif name.endswith("/"):
        path.mkdir()
        provide(f"{name}one.jpg")
    elif path.suffix == ".cfg":
        path.write_text(DARKNET_DETECTOR if "yolo" in name else TINY)
    elif path.suffix == ".weights":
        path.write_bytes(struct.pack("<iiiq", 0, 2, 0, 0) + DETECTOR_WEIGHTS)
    elif path.suffix == ".param":
        path.write_text(NCNN_DETECTOR)
    elif path.suffix == ".bin":
        path.write_bytes(bytes(4) + DETECTOR_WEIGHTS)
    elif name in OWN_INPUTS:
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> tiny {OWN_INPUTS[name]}'), path
        )
    elif path.suffix == ".npz":
        np.savez(path, speech=np.linspace(0, 1, 8, dtype=np.float32))
    elif path.suffix == ".tflite":
        path.write_bytes(bytes(tflite.Model(conv(tflite.x(1, 8, 8, 3), tflite.w(4, 3, 3, 3)))))
    elif path.suffix == ".onnx":
        onnx.save(onnx.parser.parse_model(ONNX_CLASSIFIER), path)
    elif path.suffix == ".jpg":
        Image.fromarray(np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)).save(path)
    elif path.suffix in (".txt", ".names"):
        path.write_text("cat\ndog\n")
    elif path.suffix == ".log":
        path.write_text(LOG)
    elif path.suffix == ".jsonl":
        host = "pi5" if path.stem == "boards" else path.stem
        save(path, sweep_records({cell("resnet18"): [10.0, 10.1, 9.9]}, path.stem, host))


def detector():
    provide("yolo.cfg")
    return netlap_engine.load("yolo.cfg")
