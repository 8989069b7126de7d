"""Computing the outputs that every engine is held to."""

from netlap.measure.check.expected import Expected
from netlap.measure.engines.own import load_network
from netlap.measure.protocol.orders import Workload, make_inputs
from netlap_engine.internal import inspection


def run_reference(workload: Workload, precision: str = "fp32") -> Expected:
    network, shapes = load_network(workload), workload.input_shapes
    graph = network.graph(input_shapes=shapes, outputs=workload.outputs)
    wanted = [*graph.outputs, *inspection.softmax_inputs(graph).values()]
    with inspection.without_timing_warning():
        runner = network.compile("reference", precision=precision, input_shapes=shapes, outputs=wanted)
    with runner:
        return Expected.of(graph, runner.run(make_inputs(workload)))
