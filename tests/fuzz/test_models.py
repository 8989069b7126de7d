"""Random and damaged models: whatever a reader accepts must compile, and run as the reference does."""

import struct

import numpy as np

import netlap_engine
from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.cpu import compiler
from netlap_engine.backends.cpu.program import CpuProgram
from netlap_engine.formats.darknet.activations import POINTWISE
from netlap_engine.ops import HostOp
from netlap_engine.ops.detection import Detection
from netlap_engine.passes.boxes import decode_in_kernels
from netlap_engine.passes.suppression import keep_in_kernels
from tests.engine.cpu.guarded import GuardedMemory, check_on_cpu
from tests.engine.graphs import compile_graph, reference_outputs, signed_inputs
from tests.engine.ncnn_format.cases import CASES, param_text
from tests.engine.ncnn_format.test_int8 import CHAINS, chain, random_weights
from tests.fuzz.mutations import Outcomes, damaged_bytes, damaged_text, is_small, seeds
from tests.onnx_files.models import make_model
from tests.onnx_files.test_damaged_files import CONSTANTS, VARIED
from tests.onnx_files.test_qdq import PAIR, qdq
from tests.tflite_files.cases import EXACT, QUANTIZED

SMALL, BACK = [1, 1, 2, 2, 3, 4, 5], [-1, -1, -2, -3, 0]
ACTIVATIONS = ["linear", "normalize_channels_softmax", *(name for name in POINTWISE if name != "stair")]
SECTIONS = {
    "convolutional": {
        "filters": [1, 3, 6, 8, 17, 32],
        "size": SMALL,
        "stride": SMALL[:5],
        "pad": [1],
        "padding": [0, 1, 6],
        "groups": [1, 1, 2, 3],
        "dilation": [1, 1, 2],
        "batch_normalize": [1],
        "activation": ACTIVATIONS,
    },
    "connected": {"output": [1, 6, 19], "batch_normalize": [1], "activation": ACTIVATIONS},
    "maxpool": {"size": SMALL, "stride": SMALL, "padding": [0]},
    "local_avgpool": {"size": SMALL, "stride": SMALL},
    "route": {"layers": [-1, -2, "-1,-1", "-1,-2", "-2,-1,0"], "groups": [1, 1, 2]},
    "shortcut": {"from": BACK, "alpha": [1, 0.5], "beta": [1, 2], "activation": ACTIVATIONS},
    "scale_channels": {"from": BACK},
    "sam": {"from": BACK},
    "reorg": {"stride": [1, 2]},
    "reorg3d": {"stride": [1, 2, 3]},
    "upsample": {"stride": [1, 2, 3, -2], "scale": [1, 0.5]},
    "crop": {"crop_height": SMALL, "crop_width": SMALL},
    "softmax": {"groups": [1, 2], "temperature": [1, 3]},
    "normalization": {"size": SMALL, "alpha": [0.01]},
    "yolo": {"classes": [1, 3], "num": [1], "mask": [0], "scale_x_y": [1.1]},
    "region": {"classes": [1, 3], "softmax": [0, 1]},
    "detection": {"classes": [1], "side": [1], "coords": [4], "softmax": [0, 1]},
    **{name: {} for name in ("avgpool", "batchnorm", "dropout", "logistic")},
}


def random_cfg(path, chance):
    """Layer by layer, keeping those that the reader accepts."""
    sizes = chance.choice([1, 3, 4, 6, 16]), chance.choice([1, 4, 6, 13]), chance.choice([1, 4, 6, 18])
    text = "[net]\nchannels={}\nheight={}\nwidth={}\n[dropout]\n".format(*sizes)
    for kind in chance.choices([*SECTIONS, *["convolutional"] * 8, "route", "shortcut", "maxpool"], k=8):
        given = (f"{key}={chance.choice(values)}\n" for key, values in SECTIONS[kind].items())
        longer = f"{text}[{kind}]\n" + "".join(line for line in given if chance.random() < 0.75)
        path.write_text(longer)
        with Outcomes().of(longer):
            netlap_engine.load(path)
            text = longer
    return text


def run_between_guards(graph, precision="fp32"):
    """Odd attributes make values overflow or cancel, so this asks only for shapes and no stray access."""
    if not is_small(graph):
        return
    inputs = signed_inputs(graph)
    expected = reference_outputs(graph, inputs)
    spelt = keep_in_kernels(decode_in_kernels(graph), rows_may_vary=True)
    if any(isinstance(node.op, HostOp | Detection) for node in spelt.nodes):
        with compile_graph(graph, threads=1, precision=precision) as runner:
            assert runner.run(inputs).keys() == expected.keys()
        return
    memory = GuardedMemory()
    program = CpuProgram(spelt, BuildOptions(precision=precision, threads=1), memory)
    try:
        got = program.run({name: memory.holding(values) for name, values in inputs.items()})
    finally:
        program.close()
    memory.assert_intact()
    if spelt is not graph:  # a box that is close to a threshold may go either way
        assert got.keys() == expected.keys()
        return
    for name, values in expected.items():
        assert got[name].shape == values.shape
        assert not np.isnan(got[name]).any() or not np.all(np.abs(values) < 1e30), (
            "it read what nothing wrote"
        )


def test_random_cfgs_compute_what_the_reference_does(tmp_path):
    path, outcomes = tmp_path / "a.cfg", Outcomes()
    for chance in seeds(12):
        path.write_text(text := random_cfg(path, chance))
        with outcomes.of(text):
            graph = netlap_engine.load(path).graph()
            check_on_cpu(graph, threads=chance.choice([1, 3]), tolerance=1e-3)
    assert outcomes.finished and not outcomes.refused


def test_damaged_cfgs_and_weights(tmp_path):
    path, weights, outcomes = tmp_path / "a.cfg", tmp_path / "a.weights", Outcomes()
    for chance in seeds(10):
        sound = random_cfg(path, chance)
        for _ in range(8):
            path.write_text(text := damaged_text(sound, chance), encoding="utf-8")
            with outcomes.of(text):
                run_between_guards(netlap_engine.load(path).graph())
        path.write_text("[net]\ninputs=2\n[connected]\noutput=3\n")
        weights.unlink(missing_ok=True)
        weights.write_bytes(data := damaged_bytes(struct.pack("<iiiQ9f", 0, 2, 0, 0, *range(9)), chance))
        with outcomes.of(data):
            run_between_guards(netlap_engine.load(path, weights).graph())
    outcomes.assert_mixed()


def test_damaged_params():
    outcomes = Outcomes()
    for chance in seeds(300):
        text = damaged_text(param_text(*chance.choice(CASES)), chance)
        with outcomes.of(text):
            run_between_guards(netlap_engine.load(text.encode()).graph())
    outcomes.assert_mixed()


def test_damaged_onnx_models():
    sound, outcomes = make_model(VARIED, **CONSTANTS).SerializeToString(), Outcomes()
    for chance in seeds(100):
        data = damaged_bytes(sound, chance)
        with outcomes.of(data):
            run_between_guards(netlap_engine.load(data).graph())
    outcomes.assert_mixed()


def test_damaged_tflite_models():
    sound, outcomes = [*map(bytes, EXACT + QUANTIZED)], Outcomes()
    for chance in seeds(400):
        data = damaged_bytes(chance.choice(sound), chance)
        with outcomes.of(data):
            run_between_guards(netlap_engine.load(data).graph())
    outcomes.assert_mixed()


def test_damaged_int8_models():
    outcomes = Outcomes()
    onnx_model = qdq(PAIR + "k = DequantizeLinear<axis=0>(w, ws, wz)  y = Conv(d, k)").SerializeToString()
    for chance in seeds(8):
        text = chain(*chance.choice(list(CHAINS.values())))
        weights = random_weights(text, as_codes=chance.random() < 0.5)
        for files in (
            (damaged_text(text, chance).encode(), weights),
            (text.encode(), weights[:-16] + damaged_bytes(weights[-16:], chance)),  # the last scales
            (damaged_bytes(onnx_model, chance),),
        ):
            with outcomes.of(files):
                run_between_guards(netlap_engine.load(*files).graph(), "int8")
    outcomes.assert_mixed()


def test_no_name_from_a_model_reaches_the_generated_code(tmp_path, monkeypatch):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    modules, parse = [], compiler.llvm.parse_assembly
    monkeypatch.setattr(
        compiler.llvm, "parse_assembly", lambda *given: modules.append(given[0]) or parse(*given)
    )
    model = make_model(VARIED, **CONSTANTS)
    graph = model.graph
    for each in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        each.name = f"CANARY{each.name}"
    for names in (side for node in graph.node for side in (node.input, node.output)):
        names[:] = [name and f"CANARY{name}" for name in names]
    with netlap_engine.load(model.SerializeToString()).compile(threads=1) as runner:
        assert "CANARY" in runner.steps[0].name
    assert len(modules) > 10 and "CANARY" not in "".join(modules)
