"""Darknet's detection heads: the tensor each gives, and what a decoder must know to find boxes in it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netlap_engine.graph import Op
from netlap_engine.ops.activation import Activation
from netlap_engine.ops.checks import image, require
from netlap_engine.ops.movement import Identity
from netlap_engine.ops.reduction import Softmax
from netlap_engine.weights import Array, Shape, Weight


@dataclass(frozen=True)
class YoloHead(Op):
    """[yolo] and [region]. Channels go anchor by anchor: x, y, width, height, objectness, classes."""

    classes: int
    anchors: tuple[tuple[float, float], ...]  # width and height, already masked
    anchors_in_cells: bool = False  # [region]; otherwise in input pixels
    class_softmax: bool = False
    scale_xy: float = 1.0
    new_coords: bool = False  # the input is already squashed, and a size is 4 t^2 anchors
    distance_power: float | None = None  # suppression subtracts this power of the centres' distance
    gaussian: bool = False  # each of the box's four numbers is followed by its uncertainty
    parents: tuple[int, ...] = ()  # of a tree of classes, whose inputs are already shares of their parents
    undecodable: str | None = None  # why no boxes can be found in it

    @property
    def fields(self) -> int:
        return self.classes + (9 if self.gaussian else 5)

    def parts(self) -> list[tuple[range, list[Activation | Softmax]]]:
        """Runs of one anchor's fields, and what is applied to each as an (anchor, field, H, W) tensor."""
        squash: list[Activation | Softmax] = [] if self.new_coords else [Activation("sigmoid")]
        stretch = [Activation("affine", self.scale_xy, (1 - self.scale_xy) / 2)] if self.scale_xy != 1 else []
        if self.gaussian:
            steps = [[*squash, *stretch], squash] * 2 + [[], squash, []]
            return [
                *((range(i, i + 1), each) for i, each in enumerate(steps)),
                (range(7, self.fields), squash),
            ]
        box = [(range(2), [*squash, *stretch]), (range(2, 4), [])]
        if self.parents:
            return [*box, (range(4, 5), squash), (range(5, self.fields), [])]
        if self.class_softmax:
            return [*box, (range(4, 5), squash), (range(5, self.fields), [Softmax(1)])]
        return [*box, (range(4, self.fields), squash)]

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        channels = image(inputs[0])[0]
        require(self.classes >= 1, f"classes is {self.classes}; it must be 1 or more")
        require(
            channels == len(self.anchors) * self.fields,
            f"{len(self.anchors)} anchors of {self.classes} classes need "
            f"{len(self.anchors) * self.fields} channels, but the layer before gives {channels}",
        )
        return inputs[0]

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        result = inputs[0].reshape(len(self.anchors), self.fields, *inputs[0].shape[-2:]).copy()
        for fields, functions in self.parts():
            part = result[:, fields.start : fields.stop]
            for function in functions:
                part[...] = function.reference([part], {})
        return result.reshape(inputs[0].shape)


@dataclass(frozen=True)
class YoloV1Head(Identity):
    """[detection]: side^2 * classes class values, side^2 * boxes confidences, then the boxes."""

    classes: int
    side: int
    boxes: int
    squared_sizes: bool

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(min(self.classes, self.side, self.boxes) >= 1, "classes, side and num must be 1 or more")
        wanted = self.side**2 * (self.classes + 5 * self.boxes)
        given = math.prod(inputs[0])
        require(given == wanted, f"it needs {wanted} values, but the layer before gives {given}")
        return inputs[0]
