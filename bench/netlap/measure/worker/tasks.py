"""What a worker does with each kind of order."""

from netlap.measure import engines
from netlap.measure.engines.own import NetlapEngine
from netlap.measure.protocol.channel import Channel
from netlap.measure.protocol.orders import (
    CompileOrder,
    ConvertOrder,
    DescribeOrder,
    Order,
    PeaksOrder,
    ReferenceOrder,
    RehearsalOrder,
    RoundOrder,
    SurveyOrder,
    VersionsOrder,
)
from netlap.measure.worker import judging, peaks, rehearsal, rounds


def carry_out(channel: Channel, order: Order) -> object:
    """The answer, if the order has one."""
    match order:
        case RoundOrder():
            rounds.measure(channel, order)
        case RehearsalOrder():
            return rehearsal.winograd_pays(order)
        case ReferenceOrder():
            return judging.judge(order)
        case DescribeOrder():
            return engines.find(order.engine)().describe(order.path)
        case SurveyOrder():
            return engines.find(order.engine)().accelerators()
        case VersionsOrder():
            return engines.versions(order.engines)
        case ConvertOrder():
            engines.find(order.engine)().convert(order.workload, order.precision, order.folder)
        case CompileOrder():
            engine = NetlapEngine()
            engine.load(order.workload, order.request, None)
            engine.compile(order.workload, order.request)
            engine.close()
        case PeaksOrder():
            return peaks.measure(channel, order.request)
    return None
