"""Gives every tensor of a graph its view.

Images lie pixel by pixel with their channels adjacent, so a 1x1 convolution is a matrix product as it stands
and a slice of channels is a view. A tensor that would only be copied, into a concatenation, a padded
tensor, another shape or the caller's array, is made there in the first place if its producer can write so.
"""

import itertools
import math
from collections import Counter
from collections.abc import Container, Mapping

from netlap_engine import ops
from netlap_engine.backends.cpu.elements import FLOAT32, Element
from netlap_engine.backends.cpu.kernels.stem import MOST_CHANNELS
from netlap_engine.backends.cpu.packing import as_stored
from netlap_engine.backends.cpu.views import External, View, channels_last
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.attention import Attention
from netlap_engine.passes.linear_attention import LinearAttention
from netlap_engine.passes.prologues import PreparedLinear


class Layout:
    def __init__(
        self, graph: Graph, left_operand: Element, grids: Mapping[str, ops.Grid], anywhere: Container[str]
    ) -> None:
        """Tensors with one of the `grids` are held as codes. If the arithmetic's `left_operand` is a float
        type, so are the tensors on the way to a product. All else is float32.
        The nodes named in `anywhere` can write with any strides.
        """
        self._graph = graph
        self._operand = left_operand
        self._grids = grids
        self._anywhere = anywhere
        self._nodes = {node.name: node for node in graph.nodes}
        self._uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads)])
        self._feeds_images = self._find_image_operands()
        self._only_multiplied = self._find_left_operands()
        self._orders: dict[str, tuple[int, ...]] = {}  # of the tensors that have a buffer of their own
        self._homes: dict[str, View] = {}
        self._moved_views: dict[str, View] = {}  # of which the operand has a home that makes them so
        self.views: dict[str, View] = {}
        self.computed: set[str] = set()  # the others are views of their operand, or constants
        self._assign()
        self._find_homes()
        self._assign()  # again, since a view of a tensor that has moved moves with it

    def _find_image_operands(self) -> set[str]:
        found: set[str] = set()
        for node in reversed(self._graph.nodes):
            if node.op.on_images or (node.op.keeps_axes and node.name in found):
                found.update(name for name in node.reads if len(self._graph.shape(name)) >= 3)
        return found

    def _find_left_operands(self) -> set[str]:
        """The tensors that only Linear nodes read, and only to multiply."""
        found: set[str] = set()
        uses: Counter[str] = Counter()
        for node in reversed(self._graph.nodes):
            can_be_narrow = node.op.is_elementwise or isinstance(
                node.op, ops.Linear | ops.LayerNorm | Attention | LinearAttention
            )
            if uses[node.name] == self._uses[node.name] and (can_be_narrow or node.op.is_view):
                found.add(node.name)
            normalises = isinstance(node.op, PreparedLinear) and node.op.norm
            if (isinstance(node.op, ops.Linear) and not normalises) or (
                node.op.is_view and node.name in found
            ):
                uses[node.inputs[0]] += 1
        return found

    def _assign(self) -> None:
        graph = self._graph
        self.computed.clear()
        for name in graph.inputs:
            self.views[name] = external(graph, name, is_output=False)
        for node in graph.nodes:
            view = (
                None
                if node.name in self._homes
                else self._moved_views.get(node.name) or self._without_copy(node)
            )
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
        if node.name in self._anywhere and node.name in graph.outputs and self._uses[node.name] == 1:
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
        is_operand = node.name in self._feeds_images or node.name in self._only_multiplied
        return self._operand if is_operand and not self._operand.is_integer else FLOAT32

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

    def _find_homes(self) -> None:
        """Latest first, so that a concatenation inside another has its own place by the time it is met."""
        graph = self._graph
        for name in graph.outputs:
            self._offer(name, external(graph, name, is_output=True))
        for node in reversed(graph.nodes):
            if isinstance(node.op, ops.Concat | ops.Pad):
                whole = self._homes.setdefault(node.name, self.views[node.name])
                for name, part in zip(node.inputs, _parts_of(graph, node, whole), strict=True):
                    self._offer(name, part)
            elif isinstance(node.op, ops.Reshape) and node.name in self.computed:
                self._offer(node.name, self.views[node.name])

    def _offer(self, name: str, home: View) -> None:
        """Move the tensor there, if that can be. Behind a chain of views, their first operand moves."""
        chain: dict[str, View] = {}
        while name not in self._homes and name not in self._moved_views and (node := self._nodes.get(name)):
            is_shared = self._uses[name] > 1 and (bool(chain) or isinstance(home.buffer, External))
            if is_shared or self.views[name].element != home.element:
                break
            if name in self._orders and not isinstance(node.op, ops.Reshape):
                if self._can_write(node, home):
                    self._homes[name] = home
                    self._moved_views.update(chain)
                break
            if not (before := self._undone(node, home)):
                break
            chain[name], name, home = home, node.inputs[0], before

    def _undone(self, node: Node, view: View) -> View | None:
        """Where a node's operand would lie, for the node to be this view of it."""
        match node.op:
            case ops.Identity() | ops.Reshape():
                return view.reshaped(self._graph.shape(node.inputs[0]))
            case ops.Transpose(order):
                return view.transposed([order.index(axis) for axis in range(len(order))])
        return None

    def _can_write(self, node: Node, home: View) -> bool:
        """Most producers expect their own order of axes, and one pitch from each line to the next."""
        ordered = home.transposed(self._orders[node.name])
        length, step = (ordered.shape or (1,))[-1], (ordered.strides or (1,))[-1]
        takes_any_pitches = isinstance(node.op, ops.MatMul | Attention | LinearAttention)
        is_even = takes_any_pitches or ordered.reshaped((home.size // length, length)) is not None
        return is_even and (step == 1 or length == 1)


def _parts_of(graph: Graph, node: Node, whole: View) -> list[View]:
    """Where the operands of a Concat or a Pad lie in its result."""
    if isinstance(node.op, ops.Pad):
        sizes = zip(node.op.pads, whole.shape, strict=True)
        return [whole.sliced([range(before, size - after) for (before, after), size in sizes])]
    assert isinstance(node.op, ops.Concat)
    starts = itertools.accumulate((graph.shape(name)[node.op.axis] for name in node.inputs), initial=0)
    return [whole.part(node.op.axis, range(*ends)) for ends in itertools.pairwise(starts)]


def external(graph: Graph, name: str, is_output: bool) -> View:
    shape, element = graph.shape(name), Element(graph.dtype(name))
    return View.contiguous(External(element.words(math.prod(shape)), name, is_output), shape, element)
