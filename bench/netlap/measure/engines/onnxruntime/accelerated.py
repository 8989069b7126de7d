"""A session on an accelerator, with the vendor's compiled context kept in netlap's cache."""

import dataclasses
import json
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from netlap.measure.engines.onnxruntime.providers import Provider
from netlap.measure.engines.peer import Details
from netlap.measure.engines.placement import Placement
from netlap.shapes import Shape
from netlap_engine import NetlapWarning, Step
from netlap_engine.internal import cache

_SECTION = "contexts"


def open_session(
    path: Path, shapes: Mapping[str, Shape], options: Any, provider: Provider, identity: str | None
) -> tuple[Any, Placement | None, Details]:
    """`identity` stands for the model and the settings. Without it, nothing is cached.

    The session's record of its placement is whole only for a provider that compiles. For the others it
    leaves out the nodes that were assigned before their layout was changed.
    """
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    if not provider.compiles or identity is None:
        session = _session(_with_fixed_shapes(path, shapes).SerializeToString(), options)
        return session, _placement(session, provider) if provider.compiles else None, {}

    key = repr((identity, _versions()))
    if (stored := cache.read(_SECTION, key)) is not None:
        note, _, context = stored.partition(b"\n")
        placement, compile_ms = json.loads(note)
        details: Details = {"code_cache": "warm", "accelerator_compile_ms": compile_ms}
        return _session(context, options), Placement(*placement), details
    with tempfile.TemporaryDirectory(prefix="netlap-") as folder:
        saved = Path(folder) / "context.onnx"
        model, began = _with_fixed_shapes(path, shapes), time.perf_counter()
        if any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute):
            message = (
                "ONNX Runtime cannot save the context of a model with subgraphs, so each round compiles it"
            )
            warnings.warn(message, NetlapWarning, stacklevel=1)
        else:
            for name, value in {"enable": "1", "embed_mode": "1", "file_path": str(saved)}.items():
                options.add_session_config_entry(f"ep.context_{name}", value)
        session = _session(model.SerializeToString(), options)
        compile_ms, placement = round(1e3 * (time.perf_counter() - began), 1), _placement(session, provider)
        if saved.exists():
            note = json.dumps([dataclasses.astuple(placement), compile_ms]).encode()
            cache.write(_SECTION, key, note + b"\n" + saved.read_bytes())
    return session, placement, {"code_cache": "cold", "accelerator_compile_ms": compile_ms}


def _session(model: bytes, options: Any) -> Any:
    """Its binding would otherwise answer a provider's failure with a session on the CPU."""
    return onnxruntime.InferenceSession(model, options, enable_fallback=0)


def _with_fixed_shapes(path: Path, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    """An NPU takes no node whose shape is open."""
    model = onnx.load(path, load_external_data=False)
    for port in model.graph.input:
        for axis, length in zip(port.type.tensor_type.shape.dim, shapes.get(port.name, ()), strict=False):
            axis.dim_value = length
    return model


def _placement(session: Any, provider: Provider) -> Placement:
    parts = session.get_provider_graph_assignment_info()
    placed = sum(len(part.get_nodes()) for part in parts if part.ep_name == provider.name)
    left = [node for part in parts if part.ep_name != provider.name for node in part.get_nodes()]
    return Placement(placed, len(left), [f"{node.name} ({node.op_type})" for node in left])


def placement_of(steps: Sequence[Step], provider: Provider) -> Placement:
    """By the nodes of a profiled run, less its copies to and from the device."""
    nodes = [step for step in steps if not step.type.startswith("Memcpy")]
    left = [f"{step.name} ({step.type})" for step in nodes if step.kernel != provider.name]
    return Placement(len(nodes) - len(left), len(left), left)


def _versions() -> list[str]:
    ours = (each for each in metadata.distributions() if (each.name or "").startswith("onnxruntime"))
    return sorted(f"{each.name} {each.version}" for each in ours)
