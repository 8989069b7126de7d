"""Operators' attributes as the shaders' specialisation constants."""

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan.dispatch import Constants
from netlap_engine.backends.vulkan.plan.layout import Storage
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
LANE_OPERATIONS = ("softmax", "layer_norm", "sum", "mean", "max", "rms_norm")


def of_activations(first: Op | None, final: Op | None) -> Constants:
    constants: dict[str, int | float] = {}
    for name, op in (("ACTIVATION", first), ("FINAL", final)):
        if isinstance(op, ops.Quantize):
            constants |= _of_grid("ADDEND", op.grid)
        elif op is not None:
            assert isinstance(op, ops.Activation)
            constants[name] = ACTIVATIONS.index(op.kind)
            constants[f"{name}_ALPHA"], constants[f"{name}_BETA"] = op.alpha, op.beta
    return constants


def of_source(storage: Storage) -> Constants:
    return {"ZERO": storage.grid.zero, "UNIT": 1 / storage.grid.scale} if storage.grid else {}


def of_residual(storage: Storage) -> Constants:
    return {
        "RESIDUAL_BITS": storage.bits,
        **{f"RESIDUAL_{name}": x for name, x in of_source(storage).items()},
    }


def of_result(storage: Storage) -> Constants:
    grid = storage.grid
    return {
        "RESULT_BITS": storage.bits,
        **({"RESULT_ZERO": grid.zero, **_of_grid("RESULT", grid)} if grid else {}),
    }


def _of_grid(name: str, grid: ops.Grid) -> Constants:
    ends = {f"{name}_LOW": grid.low - grid.zero, f"{name}_HIGH": grid.high - grid.zero}
    return {f"{name}_SCALE": grid.scale, **ends, f"{name}_HALVES_AWAY": grid.halves_away}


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
