"""What a list of layers says of its blobs before any shape is worked out."""

from collections.abc import Iterator, Sequence

from netlap_engine.errors import ModelError
from netlap_engine.formats.ncnn.context import Parameters
from netlap_engine.formats.ncnn.param import SHAPE_HINTS, Entry
from netlap_engine.weights import Shape

KV_CACHE = 7  # the parameter by which attention's last two inputs are the keys and values so far
_MOVE_VALUES = (
    *("Split", "Noop", "DeepCopy", "Reshape", "Flatten", "Squeeze", "ExpandDims"),
    *("Slice", "Crop", "Concat", "Permute", "Tile", "Flip"),
)


def declared_shapes(entries: Sequence[Entry], file: str) -> dict[str, Shape]:
    """Each input's shape, from its layer's parameters or else its shape hint; () if it has neither whole."""
    shapes: dict[str, Shape] = {}
    for entry in entries:
        if entry.type == "Input":
            with entry.blamed():
                shapes.update(zip(entry.outputs, _shapes_of(Parameters(entry)), strict=True))
    if not shapes:
        raise ModelError(f"{file}: it has no Input layer")
    return shapes


def _shapes_of(layer: Parameters) -> Iterator[Shape]:
    stated, hints, count = layer.stated_shape(), layer.integers(SHAPE_HINTS), len(layer.entry.outputs)
    for index in range(count):
        length = len(hints) // count
        rank, *sizes = hints[index * length : (index + 1) * length] or [0]
        if len(sizes) == 4 and rank < 4:
            del sizes[2]  # the depth
        hinted = tuple(sizes[:rank][::-1]) if 0 < rank <= len(sizes) else ()
        yield next((shape for shape in (stated, hinted) if shape and min(shape) > 0), ())


def may_be_reversed(shapes: dict[str, Shape]) -> bool:
    """Early converters wrote an Input as c, h, w. ncnn never looks at it, so such files still work."""
    return all(len(shape) == 3 and shape[2] <= 4 < shape[0] for shape in shapes.values())


def unread(entries: Sequence[Entry]) -> list[str]:
    """The network's outputs."""
    read = {name for entry in entries for name in entry.inputs}
    return [name for entry in entries for name in entry.outputs if name not in read]


def token_ids(entries: Sequence[Entry]) -> set[str]:
    """Blobs have no type, but Embed takes its input's bits for int32. These blobs are on their way to one."""
    ids: set[str] = set()
    for entry in reversed(entries):
        if entry.type == "Embed" or (entry.type in _MOVE_VALUES and ids.intersection(entry.outputs)):
            ids.update(entry.inputs if entry.type == "Concat" else entry.inputs[:1])
    return ids


def caches(entries: Sequence[Entry]) -> set[str]:
    """The blobs that attention reads its earlier keys and values from. They may be empty."""
    attention = (entry for entry in entries if entry.type in ("SDPA", "MultiHeadAttention"))
    return {name for entry in attention if entry.values.get(KV_CACHE) for name in entry.inputs[-2:]}
