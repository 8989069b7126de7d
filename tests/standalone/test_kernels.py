"""Every kernel family, compiled for each target and run under qemu."""

import io
import random
import subprocess
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import netlap_engine
from netlap_engine import bundle, ops
from netlap_engine.backends.cpu.lowering import obstacle
from netlap_engine.formats import lowering
from netlap_engine.ops.activation import FUNCTIONS
from tests.arm.on_aarch64 import awkward_network
from tests.engine import fusions
from tests.engine.cpu import guarded, narrow_cases
from tests.engine.graphs import Sketch, assert_close, reference_outputs
from tests.standalone.cores import CORES
from tests.tflite_files.cases import EXACT
from tests.tflite_files.models import Model, op, x
from tests.tflite_files.test_custom import ssd

pytestmark = pytest.mark.arm


class Batch:
    """Graphs that share one executable, since linking takes longer than running."""

    def __init__(self, core, folder):
        self.core, self.folder, self.kernels, self.models = core, folder, {}, []

    def add(self, graph, precision="fp32"):
        path = self.folder / f"{len(self.models)}.netlap"
        compiled = bundle.write_model(graph, precision, self.core.target, path)
        self.kernels |= compiled.kernels
        self.models.append((path, graph, [step.kernel for step in compiled.steps[0]]))

    def link(self):
        bundle.Program(self.core.target, self.kernels, [Path(__file__).with_name("run_model.c")]).link(
            self.folder / "run"
        )

    def start(self, index, inputs, threads):
        path, graph, _ = self.models[index]
        data = b"".join(np.asarray(inputs[name], graph.dtype(name)).tobytes() for name in graph.inputs)
        command = [*self.core.command, self.folder / "run", path, str(threads)]
        return subprocess.run(command, input=data, capture_output=True, check=False)

    def run(self, index, inputs):
        """On one thread and on three, which must give the same bits."""
        (_, graph, kernels), (one, three) = self.models[index], (self.start(index, inputs, n) for n in (1, 3))
        assert (one.returncode, three.returncode) == (0, 0), (one.stderr, kernels)
        assert one.stdout == three.stdout, kernels
        stream, tensors = io.BytesIO(one.stdout), {name: graph.tensors[name] for name in graph.outputs}
        return {
            n: np.frombuffer(stream.read(t.nbytes), t.dtype).reshape(t.shape) for n, t in tensors.items()
        }, kernels


class Collected(Exception):
    pass


def check_all(checks, core, folder):
    """Each check runs one graph. It is called twice: to learn the graph, and to be given its outputs."""
    batch = Batch(core, folder)

    def collect(graph, inputs, isa=None, threads=1, precision="fp32"):
        batch.add(graph, precision)
        raise Collected

    def call(check, instead):
        with (
            mock.patch.object(guarded, "run_on_cpu", instead),
            mock.patch.object(narrow_cases, "run_on_cpu", instead),
        ):
            check()

    for check in checks:
        with pytest.raises(Collected):
            call(check, collect)
    batch.link()
    for index, check in enumerate(checks):
        call(check, lambda graph, inputs, *_, index=index, **__: batch.run(index, inputs))
    return " ".join(kernel for _, _, kernels in batch.models for kernel in kernels)


def every_function():
    graph = Sketch()
    x = graph.add(
        ops.Activation("affine", 0.15, 0.5), graph.add(ops.Activation("tanh"), graph.input("x", (3, 37)))
    )
    results = [graph.add(ops.Activation(kind, 0.3, 0.6), x) for kind in FUNCTIONS if kind != "acosh"]
    return graph.done(
        *results, graph.add(ops.Softmax(1), x), graph.add(ops.MatMul(), x, lowering.swap_last_two(graph, x))
    )


@pytest.mark.parametrize("name", CORES)
def test_every_float_family(name, tmp_path):
    first = 8 * list(CORES).index(name)  # each core sees other cases
    checks = [
        partial(narrow_cases.check_sixteen_bits, each, seed, "fp32")
        for seed, each in enumerate(narrow_cases.FAMILIES, first)
    ]
    checks += [
        partial(guarded.check_on_cpu, graph)
        for graph in (awkward_network(random.Random(first)), every_function(), *fusions.one_of_each())
    ]
    kernels = check_all(checks, CORES[name], tmp_path)
    assert all(kind in kernels for kind in ("gemm", "gather_gemm", "stem", "depthwise", "winograd", "pool"))
    assert all(kind in kernels for kind in ("rms_norm", "picked_layer_norm_gemm", "linear_attention"))


@pytest.mark.parametrize("name", CORES)
def test_every_int8_family(name, tmp_path):
    checks = [partial(narrow_cases.check_network, "int8")]
    for seed, family in enumerate(narrow_cases.FAMILIES, 8 * list(CORES).index(name)):
        checks += [
            partial(check, family, seed)
            for check in (narrow_cases.check_integer_sums, narrow_cases.check_requantisation)
        ]
        checks += [partial(narrow_cases.check_codes_through_operators, seed)] * (seed % 4 == 0)
    expected = {"cortex-a76": "sdot"}.get(name, "widening" if name.startswith("rv") else "smull")
    assert f"int8-{expected}" in check_all(checks, CORES[name], tmp_path)


@pytest.mark.parametrize("name", ["cortex-a9", "rvv-128", "rv64gc"])
def test_operators_on_integers_indices_and_sequences(name, tmp_path):
    """Each core takes a share of the TFLite reader's cases."""
    models = EXACT[["cortex-a9", "rvv-128", "rv64gc"].index(name) :: 5]
    check_models([each for each in models if has_kernels(graph_of(each))], CORES[name], tmp_path)


def graph_of(model):
    return netlap_engine.load(bytes(model)).graph_in("fp32", None)


def has_kernels(graph):
    return not any(obstacle(graph, node) for node in graph.nodes)


def check_models(models, core, folder):
    graphs, batch = [(graph_of(model), model.inputs) for model in models], Batch(core, folder)
    for graph, _ in graphs:
        batch.add(graph)
    batch.link()
    for index, (graph, inputs) in enumerate(graphs):
        outputs, kernels = batch.run(index, inputs)
        for output, expected in reference_outputs(graph, inputs).items():
            assert_close(outputs[output], expected, 1e-4, kernels)


@pytest.mark.parametrize("name", ["cortex-a9", "cortex-a53", "rv64gc"])
def test_a_tflite_detector_runs_whole_and_negative_values_are_ranked(name, tmp_path):
    models = [ssd(90, max_classes_per_detection=2), ssd(90, use_regular_nms=True, detections_per_class=2)]
    models.append(Model(op("TOPK_V2", x(20, within=(-2, -1)), 3, to=["float32", "int32"])))
    check_models(models, CORES[name], tmp_path)


def test_an_index_beyond_32_bits_is_still_out_of_range(tmp_path):
    graph, batch = Sketch(), Batch(CORES["cortex-a9"], tmp_path)
    batch.add(graph.done(graph.add(ops.Gather(), graph.input("x", (4,)), graph.input("at", (1,), "int64"))))
    batch.link()
    assert [*batch.run(0, {"x": [5, 6, 7, 8], "at": [-3]})[0].values()] == [6]
    assert b"outside its axis" in batch.start(0, {"x": [5, 6, 7, 8], "at": [2**32 + 1]}, 1).stderr
