"""A cfg and its weights file as a graph."""

from collections.abc import Callable, Mapping
from pathlib import Path

from netlap_engine import ops
from netlap_engine.errors import ModelError, UsageError, nearest
from netlap_engine.formats import custom
from netlap_engine.formats.darknet import cfg, forks
from netlap_engine.formats.darknet.context import INPUT, Context, layer_name
from netlap_engine.formats.darknet.custom import custom_layer
from netlap_engine.formats.darknet.layers import HEADS, LAYERS
from netlap_engine.formats.darknet.weights_file import Cursor, WeightsFile
from netlap_engine.graph import Graph, GraphBuilder, format_shape
from netlap_engine.weights import Shape, Weight


class DarknetSource:
    inputs = (INPUT,)

    def __init__(self, path: Path, weights: Path | None, fork: str | None) -> None:
        if fork is not None and fork not in forks.FORKS:
            raise UsageError(f"unknown fork {fork!r}{nearest(fork, forks.FORKS)}")
        self._path = path
        net, self._sections = cfg.parse(path)
        self._fork = fork or forks.detect([net, *self._sections])
        self._file = None if weights is None else WeightsFile(weights, self._fork)
        with net.blame("[net]"):
            net = forks.as_read_by(self._fork, net)
            self._shape = _input_shape(net)
            letterbox = self._fork == forks.PJREDDIE or bool(net.integer("letter_box", 0))
        self._net = net
        self.metadata = {
            "format": "darknet",
            "weights": "synthetic" if weights is None else "file",
            "fork": self._fork,
            "letterbox": letterbox,
        }
        self._as_written = self._build(self._shape)  # so that loading reports every fault

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        shape = input_shapes.get(INPUT, self._shape)
        if len(shape) != 3 or min(shape) < 1:
            raise UsageError(f"a Darknet input is channels x height x width, not {format_shape(shape)}")
        return self._as_written if shape == self._shape else self._build(shape)

    def _build(self, shape: Shape) -> Graph:
        graph, cursor = GraphBuilder(), Cursor(self._file)
        filters: dict[int, dict[str, Weight]] = {}
        with self._net.blame("[net]"):
            graph.input(INPUT, shape)
        for index, section in enumerate(self._sections):
            name = layer_name(index)
            with section.blame(f"{name} [{section.kind[:40]}]"):
                if custom.is_registered(section.kind):
                    translate: Callable[[Context], str] = custom_layer
                else:
                    section = forks.as_read_by(self._fork, section)
                    if section.kind not in LAYERS:
                        raise ModelError(f"unknown layer{nearest(section.kind, LAYERS)}")
                    translate = LAYERS[section.kind]
                graph.begin_layer(name, section.kind, [name])
                result = translate(Context(graph, cursor, self._fork, filters, index, section))
                section.warn_of_misspellings()
                if result.startswith(f"{name}#"):
                    graph.rename_last(name)
                else:
                    graph.add(ops.Identity(), result, name=name)
        cursor.check_size(self._path)
        kinds = [section.kind for section in self._sections]
        heads = [index for index, kind in enumerate(kinds) if kind in HEADS]
        last = max((index for index, kind in enumerate(kinds) if kind != "cost"), default=0)
        return graph.finish([layer_name(index) for index in heads or [last]], self.metadata)


def _input_shape(net: cfg.Section) -> Shape:
    keys = ("channels", "height", "width")
    if "inputs" in net and not any(key in net for key in keys):
        return (net.positive("inputs", 0), 1, 1)
    if missing := [key for key in keys if key not in net]:
        capitals = any(key.lower() in missing for key in net.options)
        raise ModelError(f"it needs {' and '.join(missing)}{'; keys are in lower case' * capitals}")
    return tuple(net.positive(key, 0) for key in keys)
