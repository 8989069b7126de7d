"""Gives every tensor of a graph its view.

Images lie pixel by pixel with their channels adjacent, so a 1x1 convolution is a matrix product as it stands
and a slice of channels is a view. The operands of a concatenation are made inside its result, wherever
their producers can write there.
"""

import math
from collections.abc import Container, Mapping

from netlap_engine import ops
from netlap_engine.backends.cpu.elements import FLOAT32, Element
from netlap_engine.backends.cpu.kernels.stem import MOST_CHANNELS
from netlap_engine.backends.cpu.packing import as_stored
from netlap_engine.backends.cpu.views import External, View, channels_last
from netlap_engine.graph import Graph, Node


class Layout:
    def __init__(
        self, graph: Graph, left_operand: Element, grids: Mapping[str, ops.Grid], anywhere: Container[str]
    ) -> None:
        """Tensors with one of the `grids` are held as codes. If the arithmetic's `left_operand` is a float
        type, so are the images on the way to a convolution. All else is float32.
        The nodes named in `anywhere` can write with any strides.
        """
        self._graph = graph
        self._operand = left_operand
        self._grids = grids
        self._anywhere = anywhere
        self._read = set(graph.readers())
        self._feeds_images = self._find_image_operands()
        self._orders: dict[str, tuple[int, ...]] = {}  # of the tensors that have a buffer of their own
        self._homes: dict[str, View] = {}
        self.views: dict[str, View] = {}
        self.computed: set[str] = set()  # the others are views of their operand, or constants
        self._assign()
        self._place_in_concatenations()
        self._assign()  # again, since a view of a tensor that has moved moves with it

    def _find_image_operands(self) -> set[str]:
        found: set[str] = set()
        for node in reversed(self._graph.nodes):
            if node.op.on_images or (node.op.keeps_axes and node.name in found):
                found.update(name for name in node.reads if len(self._graph.shape(name)) >= 3)
        return found

    def _assign(self) -> None:
        graph = self._graph
        self.computed.clear()
        for name in graph.inputs:
            self.views[name] = external(graph, name, is_output=False)
        for node in graph.nodes:
            view = None if node.name in self._homes else self._without_copy(node)
            if view is None:
                self.computed.add(node.name)
                view = self._homes.get(node.name) or self._fresh(node)
            self.views[node.name] = view

    def _without_copy(self, node: Node) -> View | None:
        match node.op:
            case ops.Constant():
                return as_stored(node.weights["value"], node.op.shape, node.name in self._feeds_images)
            case ops.Identity():
                return self.views[node.inputs[0]]
            case ops.Slice():
                return self.views[node.inputs[0]].sliced(node.op.ranges)
            case ops.Transpose():
                return self.views[node.inputs[0]].transposed(node.op.order)
            case ops.Broadcast():
                return self.views[node.inputs[0]].broadcast(node.op.shape)
            case ops.Reshape():
                return self.views[node.inputs[0]].reshaped(node.op.shape)
        return None

    def _fresh(self, node: Node) -> View:
        graph, shape = self._graph, self._graph.shape(node.name)
        if node.name in self._anywhere and node.name in graph.outputs and node.name not in self._read:
            return external(graph, node.name, is_output=True)
        order = self._orders[node.name] = self._order(node)
        element = self._element(node)
        if isinstance(node.op, ops.Reshape):  # it is filled through its operand's shape
            view = View.fresh(shape, order, element=element)
            if view.reshaped(graph.shape(node.inputs[0])) is None:
                del self._orders[node.name]
                return View.fresh(shape, padded=False, element=element)
        return View.fresh(shape, order, element=element)

    def _element(self, node: Node) -> Element:
        if (dtype := self._graph.dtype(node.name)) != "float32":
            return Element(dtype)
        if node.name in self._grids:
            return Element("int8" if self._operand.name == "int8" else "uint8", self._grids[node.name])
        if isinstance(node.op, ops.Reshape):
            return self.views[node.inputs[0]].element
        return self._operand if node.name in self._feeds_images and not self._operand.is_integer else FLOAT32

    def _order(self, node: Node) -> tuple[int, ...]:
        rank = len(self._graph.shape(node.name))
        if node.op.on_rows:
            return tuple(range(rank))
        is_picture = rank >= 3 and self._graph.shape(node.name)[-3] <= MOST_CHANNELS
        if isinstance(node.op, ops.Quantize) and is_picture:  # the stem kernel takes it as it lies
            return self.views[node.inputs[0]].order
        if node.op.on_images or node.name in self._feeds_images:
            return channels_last(rank)
        alike = [self.views[name] for name in node.inputs if len(self.views[name].shape) == rank]
        if not alike or isinstance(node.op, ops.Reshape):
            return tuple(range(rank))
        return max(alike, key=lambda view: view.size).order

    def _place_in_concatenations(self) -> None:
        """Latest first, so that a concatenation inside another has its own place by the time it is met."""
        reshapes = {node.name for node in self._graph.nodes if isinstance(node.op, ops.Reshape)}
        for node in reversed(self._graph.nodes):
            if not isinstance(node.op, ops.Concat):
                continue
            whole = self._homes.setdefault(node.name, self.views[node.name])
            start = 0
            for name in node.inputs:
                kept = range(start, start + self._graph.shape(name)[node.op.axis])
                start = kept.stop
                movable = name in self._orders and name not in self._homes and name not in reshapes
                movable = movable and self.views[name].element == whole.element
                if movable and _fits_inside(self._orders[name], self._orders[node.name], whole, node.op.axis):
                    self._homes[name] = whole.part(node.op.axis, kept)


def _fits_inside(own_order: tuple[int, ...], order: tuple[int, ...], whole: View, axis: int) -> bool:
    """Whether a part along `axis` has what a producer expects: its axis order and evenly spaced pixels."""
    own, wanted = ([a for a in each[:-1] if whole.shape[a] > 1] + [each[-1]] for each in (own_order, order))
    return own == wanted and axis in (wanted[0], wanted[-1])


def external(graph: Graph, name: str, is_output: bool) -> View:
    shape, element = graph.shape(name), Element(graph.dtype(name))
    return View.contiguous(External(element.words(math.prod(shape)), name, is_output), shape, element)
