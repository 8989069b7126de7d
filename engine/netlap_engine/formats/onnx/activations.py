"""The activations that ONNX's recurrent layers name."""

# Our kind, and the defaults of the alpha and beta that it takes.
RECURRENT_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "Relu": ("relu", ()),
    "Tanh": ("tanh", ()),
    "Sigmoid": ("sigmoid", ()),
    "Softplus": ("softplus", ()),
    "Affine": ("affine", (1.0, 0.0)),
    "LeakyRelu": ("leaky", (0.01,)),
    "HardSigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "Elu": ("elu", (1.0,)),
}
