"""What the real Darknet computed for the public models, and how to compare with it."""

import importlib.util
import json
import warnings

import numpy as np

import netlap_engine

TOLERANCE = {"fp32": 1e-4, "fp16": 3e-2}

QUICK = (
    "cifar",
    "darknet",
    "resnet18",
    "resnext50",
    "yolov2-tiny",
    "yolov3-tiny",
    "yolov4-tiny",
    "enet-coco",
)
SLOW = (
    *("alexnet", "darknet19", "darknet53", "densenet201", "extraction", "resnet34", "resnet50", "resnet101"),
    *("resnet152", "resnext101-32x4d", "resnext152-32x4d", "vgg-16", "yolov1-tiny", "yolov2", "yolov3"),
    *("yolov3-spp", "yolov4", "yolov7-tiny"),
)


def public_network(shared, name, folder):
    """The network with the weights Darknet was given, its input, and the expected values."""
    spec = importlib.util.spec_from_file_location("synth", shared / "models/synth.py")
    synth = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(synth)
    expected = dict(np.load(shared / f"models/expected/{name}.npz"))
    cfg, weights = shared / f"models/darknet/{name}.cfg", folder / f"{name}.weights"
    assert synth.write_weights(cfg, weights) == str(expected["weights_sha256"])
    net = netlap_engine.load(cfg, weights)
    weights.unlink()  # it stays mapped, and leaves the disk with the network
    return net, synth.make_input(*expected["input_shape"]), expected


def layer_names(expected):
    return [f"layer_{i}" for i in range(len(expected["absmax"]))]


def assert_layers_match(outputs, expected, tolerance=1e-4):
    assert outputs
    for name, got in outputs.items():
        i = int(name.removeprefix("layer_"))
        assert got.shape == tuple(expected["shape"][i]), name
        samples = [(expected["index"][i], expected["value"][i])]
        if f"head{i}_index" in expected:
            samples.append((expected[f"head{i}_index"], expected[f"head{i}_value"]))
        errors = [np.abs(got.ravel()[index] - value).max() for index, value in samples]
        errors.append(abs(np.abs(got).max() - expected["absmax"][i]))
        errors.append(abs(got.mean(dtype=np.float64) - expected["mean"][i]))
        is_softmax = got.min() >= 0 and abs(got.sum() - 1) < 1e-3  # which magnifies its input's error
        magnified = max(1, 2 * expected["absmax"][i - 1]) if is_softmax else 1
        assert np.max(errors) <= tolerance * magnified * expected["absmax"][i], (
            f"{name}: {errors / expected['absmax'][i]}"
        )


def micro_cases(shared, folder):
    """(name, network, input, expected output) for each case under each fork that has an answer."""
    for name, case in json.loads((shared / "models/expected/micro.json").read_text()).items():
        cfg, weights = folder / f"{name}.cfg", folder / f"{name}.weights"
        cfg.write_text(case["cfg"])
        weights.write_bytes(bytes.fromhex(case["weights_hex"]))
        x = np.array(case["input"], np.float32).reshape(case["input_shape"])
        for key, output in case["outputs"].items():
            for fork in ("pjreddie", "AlexeyAB") if key == "both" else (key,):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", netlap_engine.NetlapWarning)
                    net = netlap_engine.load(cfg, weights, fork=fork)
                yield f"{name} ({fork})", net, x, np.array(output["values"]).reshape(output["shape"])
