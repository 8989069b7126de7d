"""Convolutional networks of the 2020s."""

from zoo.modern_transformers import add, layer_norm
from zoo.param import Blob, Param

# Of each block: the depthwise windows before and within the expansion, the expansion, and the stride.
_UNIVERSAL_BLOCKS = {
    96: ((5, 5, 3, 2), *[(0, 3, 2, 1)] * 4, (3, 0, 4, 1)),
    128: ((3, 3, 6, 2), (5, 5, 4, 1), (0, 5, 4, 1), (0, 5, 3, 1), *[(0, 3, 4, 1)] * 2),
}


def mobilenet_v4() -> Param:
    net = Param(224)
    x = net.conv(net.input, 32, 3, 2)
    for expanded, filters in ((32, 32), (96, 64)):
        x = net.conv(net.conv(x, expanded, 3, 2), filters, 1)
    for filters, blocks in _UNIVERSAL_BLOCKS.items():
        for before, within, expansion, stride in blocks:
            y = net.depthwise(x, before, then=None) if before else x
            y = net.conv(y, expansion * x.channels, 1)
            y = net.conv(net.depthwise(y, within, stride) if within else y, filters, 1, then=None)
            x = add(net, x, y) if stride == 1 else y
    return net.output("Softmax", net.dense(net.dense(net.mean(net.conv(x, 960, 1)), 1280, "ReLU"), 1000))


def convnext() -> Param:
    net = Param(224)

    def norm(x: Blob) -> Blob:
        """Across the channels of each pixel."""
        return net.layer("Permute", layer_norm(net, net.layer("Permute", x, values={0: 3})), values={0: 4})

    x = norm(net.conv(net.input, 96, 4, 4, then=None, pad=0))
    for stage, depth in enumerate((3, 3, 9, 3)):
        if stage:
            x = net.conv(norm(x), 2 * x.channels, 2, 2, then=None, pad=0)
        for _ in range(depth):
            y = net.conv(norm(net.depthwise(x, 7, then=None)), 4 * x.channels, 1, then="GELU")
            x = add(net, x, net.conv(y, x.channels, 1, then=None))
    return net.output("Softmax", net.dense(layer_norm(net, net.mean(x)), 1000))


class _Yolo(Param):
    def unit(self, x: Blob, filters: int, size: int = 1, stride: int = 1) -> Blob:
        return self.conv(x, filters, size, stride, "Swish")

    def bottleneck(self, x: Blob, hidden: int) -> Blob:
        return add(self, x, self.unit(self.unit(x, hidden, 3), x.channels, 3))

    def stage(self, x: Blob, filters: int, hidden: int, nested: bool = False) -> Blob:
        kept, y = self.halves(self.unit(x, 2 * hidden))
        if nested:
            inner = self.bottleneck(self.bottleneck(self.unit(y, hidden // 2), hidden // 2), hidden // 2)
            made = self.unit(self.concat(inner, self.unit(y, hidden // 2)), hidden)
        else:
            made = self.bottleneck(y, hidden // 2)
        return self.unit(self.concat(kept, y, made), filters)

    def pyramid(self, x: Blob) -> Blob:
        pooled = [self.unit(x, x.channels // 2)]
        for _ in range(3):
            pooled.append(self.maxpool(pooled[-1], 5, 1, 2))
        return self.unit(self.concat(*pooled), x.channels)

    def attending(self, x: Blob, side: int) -> Blob:
        kept, y = self.halves(self.unit(x, x.channels))
        width = y.channels
        tokens = self.layer("Permute", self.layer("Reshape", y, values={0: side**2, 1: width}), values={0: 1})
        mixed = self.layer("MultiHeadAttention", tokens, values={0: width, 1: 2, 2: width**2})
        mixed = self.layer(
            "Reshape", self.layer("Permute", mixed, values={0: 1}), values={0: side, 1: side, 2: width}
        )
        y = add(self, y, add(self, mixed, self.depthwise(y, 3, then=None)))
        y = add(self, y, self.conv(self.unit(y, 2 * width), width, 1, then=None))
        return self.unit(self.concat(kept, y), x.channels)

    def doubled(self, x: Blob) -> Blob:
        return self.layer("Interp", x, values={0: 1, 1: 2.0, 2: 2.0})

    def head(self, x: Blob) -> Blob:
        """A row for each cell: 16 bins for each side of its box, and 80 classes."""
        box, classes = self.conv(self.unit(self.unit(x, 64, 3), 64, 3), 64, 1, then=None), x
        for _ in range(2):
            classes = self.unit(self.depthwise(classes, 3, then="Swish"), 80)
        both = self.concat(box, self.conv(classes, 80, 1, then=None))
        return self.layer("Permute", self.layer("Reshape", both, values={0: -1, 1: 144}), values={0: 1})


def yolo11() -> Param:
    """The widths and blocks of YOLO11n, with a plain attention layer, and without the decoding of boxes."""
    net = _Yolo(640)
    x = net.stage(net.unit(net.unit(net.input, 16, 3, 2), 32, 3, 2), 64, 16)
    fine = net.stage(net.unit(x, 64, 3, 2), 128, 32)
    middle = net.stage(net.unit(fine, 128, 3, 2), 128, 64, nested=True)
    coarse = net.attending(net.pyramid(net.stage(net.unit(middle, 256, 3, 2), 256, 128, nested=True)), 20)
    middle = net.stage(net.concat(net.doubled(coarse), middle), 128, 64)
    fine = net.stage(net.concat(net.doubled(middle), fine), 64, 32)
    middle = net.stage(net.concat(net.unit(fine, 64, 3, 2), middle), 128, 64)
    coarse = net.stage(net.concat(net.unit(middle, 128, 3, 2), coarse), 256, 128, nested=True)
    return net.output("Concat", *map(net.head, (fine, middle, coarse)))
