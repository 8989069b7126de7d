"""Transformers. A blob has a row for each token, and its `channels` are their width."""

from zoo.param import Blob, Param


def layer_norm(net: Param, x: Blob) -> Blob:
    return net.layer("LayerNorm", x, values={0: x.channels, 1: 1e-5, 2: 1})


def add(net: Param, trunk: Blob, x: Blob) -> Blob:
    return net.layer("BinaryOp", trunk, x)


def _linear(net: Param, x: Blob, outputs: int) -> Blob:
    return net.layer("Gemm", x, values={3: 1, 5: 1, 6: 1, 8: outputs, 9: x.channels, 10: 4}, channels=outputs)


def _learnt(net: Param, rows: int, width: int) -> Blob:
    return net.layer("MemoryData", values={0: width, 1: rows}, channels=width)


def _attention(net: Param, x: Blob) -> Blob:
    """In heads of 64."""
    return net.layer("MultiHeadAttention", x, values={0: x.channels, 1: x.channels // 64, 2: x.channels**2})


def _feed_forward(net: Param, x: Blob) -> Blob:
    return _linear(net, net.layer("GELU", _linear(net, x, 4 * x.channels)), x.channels)


def _encoder(net: Param, x: Blob, tokens: int, depth: int) -> Blob:
    """With positions added, and a norm before each branch."""
    x = add(net, x, _learnt(net, tokens, x.channels))
    for branch in (_attention, _feed_forward) * depth:
        x = add(net, x, branch(net, layer_norm(net, x)))
    return x


def _first_token(net: Param, x: Blob) -> Blob:
    return net.layer("Flatten", net.layer("Crop", x, values={9: (0,), 10: (1,), 11: (0,)}))


def vit() -> Param:
    net = Param(224)
    patches = net.layer(
        "Reshape", net.conv(net.input, 192, 16, 16, then=None, pad=0), values={0: 196, 1: 192}
    )
    x = net.layer("Concat", _learnt(net, 1, 192), net.layer("Permute", patches, values={0: 1}))
    x = _first_token(net, layer_norm(net, _encoder(net, x, 197, 12)))
    return net.output("Softmax", net.dense(x, 1000))


def bert() -> Param:
    """On 128 tokens. It has a norm after each branch, and ends in its pooled vector."""
    net, width, words = Param(128, rows=0), 512, 30522
    x = net.layer("Embed", net.input, values={0: width, 1: words, 3: width * words}, channels=width)
    x = layer_norm(net, add(net, x, _learnt(net, 128, width)))
    for branch in (_attention, _feed_forward) * 4:
        x = layer_norm(net, add(net, x, branch(net, x)))
    return net.output("TanH", net.dense(_first_token(net, x), width))


def whisper_encoder() -> Param:
    """On 30 s of speech."""
    net = Param(3000, rows=80)
    x = net.input
    for stride in (1, 2):
        values = {0: 384, 1: 3, 3: stride, 4: 1, 5: 1, 6: 384 * x.channels * 3}
        x = net.layer("GELU", net.layer("Convolution1D", x, values=values, channels=384))
    x = _encoder(net, net.layer("Permute", x, values={0: 1}), 1500, 4)
    return net.output("LayerNorm", x, values={0: 384, 1: 1e-5, 2: 1})
