"""What test_emulated.py runs inside the emulator: `CHECK PRECISION`. It prints what ran, as JSON."""

import json
import mmap
import random
import sys
import tempfile
from pathlib import Path
from unittest import mock

import netlap_engine
from netlap import zoo
from netlap_engine import ops, synthetic
from netlap_engine.backends.cpu import isa, program
from netlap_engine.topology import read_topology
from tests import boards
from tests.engine.cpu import narrow_cases
from tests.engine.cpu.guarded import check_on_cpu
from tests.engine.graphs import Sketch, assert_close


def awkward_network(draw):
    graph = Sketch()
    x = graph.input("x", (3, draw.randrange(21, 30), draw.randrange(21, 30)))
    x = graph.add(ops.Activation("leaky", 0.1), graph.conv(x, draw.choice([29, 35]), 3))
    y = graph.add(ops.Activation("mish"), graph.conv(x, graph.shape(x)[0], 3))
    x = graph.conv(
        graph.add(ops.Binary("add"), x, y), 14, window=ops.Window((2, 3), (2, 1), (1, 0, 0, 2), (1, 2))
    )
    x = graph.conv(graph.conv(x, 14, 3, groups=14), 14, 3, groups=7)
    x = graph.add(
        ops.Pool("max", ops.Window((3, 3), (2, 2), (1, 1, 1, 1))), graph.conv(x, draw.choice([9, 11]))
    )
    logits = graph.dense(x, 13)
    return graph.done(x, logits, graph.add(ops.Softmax(0), logits))


def on_little_cores():
    with tempfile.TemporaryDirectory() as folder:
        topology = read_topology(boards.build(Path(folder), boards.RK3588_UNEVEN), range(4))
    return mock.patch.object(program, "read_topology", lambda: topology)


def kernels(precision):
    """Every family with a big core's tiles and schedule, and a small network with a little one's."""
    if precision == "fp32":
        ran = check_on_cpu(awkward_network(random.Random(0)), threads=3)
    else:
        ran = narrow_cases.check_everything(precision, [0])
    with on_little_cores():
        return ran + narrow_cases.check_network(precision, threads=2)


def network(precision):
    """SqueezeNet's logits against the reference's."""
    squeezenet, shape = netlap_engine.load(zoo.path("ncnn-squeezenet")), (3, 51, 51)
    logits, x = squeezenet.graph().nodes[-1].inputs[0], synthetic.make_input(shape)
    options = {"outputs": [logits], "input_shapes": {squeezenet.inputs[0]: shape}}
    with squeezenet.compile("reference", **options) as reference:
        expected = reference.run(x)[logits]
    with squeezenet.compile(precision=precision, threads=2, **options) as runner:
        assert_close(runner.run(x)[logits], expected, {"fp32": 1e-4, "fp16": 3e-2}[precision])
        return [step.kernel for step in runner.steps]


if __name__ == "__main__":
    check, precision = sys.argv[1:]
    ran = {"kernels": kernels, "network": network}[check](precision)
    print(json.dumps({"isa": isa.choose(precision).name, "page": mmap.PAGESIZE, "kernels": ran}))
