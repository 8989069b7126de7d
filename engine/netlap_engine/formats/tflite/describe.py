"""What any valid TFLite file declares, whether or not we can run it."""

from pathlib import Path

from netlap_engine.formats.files import map_file
from netlap_engine.formats.info import ModelInfo, Port
from netlap_engine.formats.source import blame
from netlap_engine.formats.tflite.model import Tensor, parse

_RANDOM = {"RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL", "STABLEHLO_RNG_BIT_GENERATOR"}
_NOT_NUMBERS = ("string", "resource", "variant")


def describe(path: Path) -> ModelInfo:
    data = memoryview(map_file(path)[0])
    with blame(str(path)):
        subgraphs = parse(data)
    types = {operation.type for each in subgraphs for operation in each.operations}
    return ModelInfo(
        tuple(map(_port, dict.fromkeys(subgraphs[0].inputs))),
        tuple(map(_port, dict.fromkeys(subgraphs[0].outputs))),
        quantized=any(tensor.is_quantized for each in subgraphs for tensor in each.tensors),
        random=any(kind in _RANDOM or "Random" in kind for kind in types),
    )


def _port(tensor: Tensor) -> Port:
    dtype = "object" if tensor.type in _NOT_NUMBERS else tensor.type
    return Port(tensor.name, dtype, tuple(None if size < 0 else size for size in tensor.signature))
