"""Operators' attributes as the shaders' specialisation constants."""

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan.dispatch import Constants
from netlap_engine.graph import Op

# Each list is in the order of the shader's own numbering.
ACTIVATIONS = (
    *(None, "affine", "relu", "leaky", "clip", "ramp", "elu", "sigmoid", "loggy", "tanh", "swish"),
    *("softplus", "mish", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish", "lhtan", "plse", "stair"),
    *("abs", "erf", "exp", "log", "sqrt", "power"),
)
ARITHMETIC = (
    *("add", "sub", "mul", "div", "max", "min", "multiply_add", "where"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
)
LANE_OPERATIONS = ("softmax", "layer_norm", "sum", "mean", "max")


def of_activations(first: Op | None, final: Op | None) -> Constants:
    constants: dict[str, int | float] = {}
    for name, op in (("ACTIVATION", first), ("FINAL", final)):
        if op is not None:
            assert isinstance(op, ops.Activation)
            constants[name] = ACTIVATIONS.index(op.kind)
            constants[f"{name}_ALPHA"], constants[f"{name}_BETA"] = op.alpha, op.beta
    return constants


def of_window(window: ops.Window, height: int, width: int) -> Constants:
    return {
        "HEIGHT": height,
        "WIDTH": width,
        "RESULT_WIDTH": window.output_size(height, width)[1],
        "KERNEL_HEIGHT": window.kernel[0],
        "KERNEL_WIDTH": window.kernel[1],
        "STRIDE_Y": window.stride[0],
        "STRIDE_X": window.stride[1],
        "DILATION_Y": window.dilation[0],
        "DILATION_X": window.dilation[1],
        "PAD_TOP": window.pads[0],
        "PAD_LEFT": window.pads[1],
        "PADDED": any(window.pads),
    }
