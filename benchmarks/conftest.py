"""`pytest benchmarks` runs these; the default test run does not. Nothing is timed before it is checked."""

import pytest

from netlap.measure.check.checking import check
from netlap.measure.driver.preparation import Preparation
from netlap.measure.engines.own import load_network
from netlap.measure.planning import subjects
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.seats import seat_of
from netlap.measure.protocol import orders
from netlap_engine.internal import read_topology


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu, vulkan or vulkan:N")
    parser.addoption("--precision", default="fp32")
    parser.addoption("--threads", type=int, default=1)


@pytest.fixture
def time_model(benchmark, pytestconfig):
    device, precision, threads = map(pytestconfig.getoption, ("device", "precision", "threads"))

    def time_model(model):
        subject = subjects.for_our_engine(model)
        expected, inputs = (
            Preparation().expected(
                Planned(subject, "netlap", device, precision, seat_of(read_topology(), "all", threads))
            ),
            orders.make_inputs(subject.workload),
        )
        placing = (
            {"threads": threads, "cpus": read_topology().fastest_first()[:threads]} if device == "cpu" else {}
        )
        with load_network(subject.workload).compile(device, precision=precision, **placing) as runner:
            verdict = check(runner.run(inputs), expected, precision)
            assert verdict.verdict == "right", verdict.message
            benchmark.extra_info.update(
                flops=subject.facts.flops, kernels=sorted({s.kernel for s in runner.steps})
            )
            benchmark(runner.run, inputs)

    return time_model
