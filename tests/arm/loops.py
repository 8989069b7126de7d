"""The inner loops of AArch64 assembly."""

import re

from scripts.estimate_arm import MULTIPLY, innermost_loops


def multiplying_loops(assembly):
    return [loop for loop in innermost_loops(assembly) if MULTIPLY.search(loop)]


def loads_per_multiply(loop):
    """In registers, so that a load of a pair counts twice."""
    loads = re.findall(r"(?m)^\tld\w+\t([^\[]*)", loop)
    return sum(len(re.findall(r"\b[qdsv]\d+", each)) for each in loads) / len(MULTIPLY.findall(loop))
