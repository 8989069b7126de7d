#!/usr/bin/env python3
"""Sample the reference's outputs for the zoo, so that a board can check its own without running it.

Run this after any change to the zoo, the synthetic weights or the reference.
"""

import argparse

from netlap import zoo
from netlap.measure.driver import reference
from netlap.measure.planning import subjects
from netlap.measure.protocol.orders import ReferenceOrder
from netlap.measure.worker import judging


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="zoo names or groups; default: all")
    parser.add_argument("--stale", action="store_true", help="only those whose model or weights changed")
    arguments = parser.parse_args()
    for model in zoo.resolve(arguments.models or zoo.groups()):
        subject = subjects.for_our_engine(model)
        if arguments.stale and reference.shipped(subject) is not None:
            continue
        expected = judging.judge(ReferenceOrder(subject.workload)).sampled(subject.signature)
        path = reference.shipped_file(subject)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(expected.to_bytes())
        print(model.name, flush=True)


if __name__ == "__main__":
    main()
