"""Operators that only Python computes: those that users register, and the tails of some models."""

from netlap_engine.graph import Op


class HostOp(Op):
    """Runs through its `reference` on every device.

    If nothing reads its result, that may have fewer rows than `infer` gives, or none.
    """
