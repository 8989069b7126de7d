"""Which inputs are settings of a model rather than its data."""

from collections.abc import Collection, Mapping

from netlap.shapes import Array


def constants_among(given: Mapping[str, Array], inputs: Collection[str]) -> dict[str, Array]:
    """A scalar, or one integer in a vector. Never all the inputs, which would leave nothing to time."""
    found = {
        name: x for name, x in given.items() if x.shape == () or (x.shape == (1,) and x.dtype.kind in "iub")
    }
    return found if len(found) < len(inputs) else {}
