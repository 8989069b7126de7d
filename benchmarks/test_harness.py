"""What the harness itself costs."""

import pytest

from netlap.measure.protocol import messages, orders, process
from netlap.measure.protocol.orders import Method
from netlap.measure.worker.loop import Timer

SAMPLES = 100_000


@pytest.mark.benchmark(group="harness")
def test_100000_samples_of_nothing(benchmark):
    series = benchmark(lambda: Timer(id, None).measure(Method(loops=SAMPLES)))
    assert len(series.samples_ns) == SAMPLES


@pytest.mark.benchmark(group="harness")
def test_starting_a_worker(benchmark):
    """Until it has imported all that a round needs, and been ended."""

    def start():
        with process.Worker(orders.PeaksOrder(orders.Request()), timeout_s=60) as worker:
            return worker.receive(60).kind

    assert benchmark.pedantic(start, rounds=10) == messages.STARTED
