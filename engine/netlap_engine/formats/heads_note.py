"""What a converted Darknet detector keeps, as one line of JSON, so that its boxes can still be decoded."""

import dataclasses
import json
from typing import Any

from netlap_engine import ops
from netlap_engine.errors import ModelError
from netlap_engine.graph import Graph

KEY = "netlap_heads"  # in a graph's metadata, and in the files
Head = ops.YoloHead | ops.YoloV1Head
_KINDS = {kind.__name__: kind for kind in (ops.YoloHead, ops.YoloV1Head)}


def heads_of(graph: Graph) -> dict[str, Head]:
    """By output: a Darknet model's own, or those of the note."""
    own = {
        node.name: node.op for node in graph.nodes if node.name in graph.outputs and isinstance(node.op, Head)
    }
    if own or KEY not in graph.metadata:
        return own
    try:
        noted = json.loads(str(graph.metadata[KEY]))["heads"]
        heads = {name: _head(**noted[name]) for name in graph.outputs if name in noted}
        for name, head in heads.items():
            head.infer([graph.shape(name)], {})
    except (ValueError, TypeError, KeyError, RecursionError, ModelError):
        raise ModelError(f"the model's {KEY} note does not fit it; convert the Darknet model again") from None
    return heads


def note_of(graph: Graph) -> str | None:
    heads = {name: {"kind": head.type, **dataclasses.asdict(head)} for name, head in heads_of(graph).items()}
    return json.dumps({"letterbox": bool(graph.metadata.get("letterbox")), "heads": heads}) if heads else None


def metadata_of(note: str | None) -> dict[str, object]:
    """With how Darknet fits a picture to the model."""
    return {} if note is None else {KEY: note, "letterbox": '"letterbox": true' in note}


def _head(kind: str, **fields: Any) -> Head:
    if "anchors" in fields:
        fields["anchors"] = tuple((float(width), float(height)) for width, height in fields["anchors"])
        fields["parents"] = tuple(map(int, fields["parents"]))
    head: Head = _KINDS[kind](**fields)
    return head
