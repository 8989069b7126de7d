"""A model's constant tensors as arrays: views of the file, or of a file beside it, wherever possible."""

import math
import mmap
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats.constants import MAX_RANK, Known
from netlap_engine.formats.files import map_file
from netlap_engine.graph import MAX_TENSOR_ELEMENTS, format_shape

_Type = onnx.TensorProto
FLOAT_TYPES = (_Type.FLOAT, _Type.FLOAT16, _Type.DOUBLE)
INTEGER_TYPES = (
    *(_Type.BOOL, _Type.INT8, _Type.INT16, _Type.INT32, _Type.INT64),
    *(_Type.UINT8, _Type.UINT16, _Type.UINT32, _Type.UINT64),
)


def type_name(data_type: int) -> str:
    known = data_type in _Type.DataType.values()
    return str(_Type.DataType.Name(data_type)).lower() if known else f"number {data_type}"


def numpy_type(data_type: int) -> np.dtype[Any]:
    if data_type not in (*FLOAT_TYPES, *INTEGER_TYPES):
        raise UnsupportedError(f"the data type {type_name(data_type)} is not supported")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(data_type))


def held_as(dtype: np.dtype[Any]) -> str:
    """The type of a graph's tensor. `precision` says how floats of every width are held."""
    return "float32" if dtype.kind == "f" else dtype.name


def widened(values: Known) -> Known:
    """For computing with: float16 values may stand for float32 ones, since that Cast makes no copy."""
    return values.astype(np.float32) if values.dtype == np.float16 else values


class TensorReader:
    """`folder` is the model's, or None if it came from memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._files: dict[str, tuple[mmap.mmap, Hashable]] = {}

    @property
    def file_keys(self) -> tuple[Hashable, ...]:
        return tuple(key for _, key in self._files.values())

    def read(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Known:
        shape, dtype = tuple(tensor.dims), numpy_type(tensor.data_type)
        too_large = len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MAX_TENSOR_ELEMENTS
        if too_large or min(shape, default=0) < 0:
            raise ModelError(f"its shape {format_shape(shape[:MAX_RANK])} is negative or too large")
        needed = math.prod(shape) * dtype.itemsize
        if tensor.data_location == _Type.EXTERNAL:
            raw = self.external(tensor, needed)
        elif raw is None and tensor.HasField("raw_data"):
            raw = memoryview(tensor.raw_data)
        if raw is None:
            try:
                return np.asarray(onnx.numpy_helper.to_array(tensor))
            except (ValueError, TypeError):
                raise ModelError(f"its values do not fill its shape {format_shape(shape)}") from None
        if len(raw) != needed:
            raise ModelError(f"it has {len(raw):,} bytes, but {format_shape(shape)} needs {needed:,}")
        return np.frombuffer(raw, dtype.newbyteorder("<")).reshape(shape)

    def external(self, tensor: onnx.TensorProto, needed: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
        except ValueError:
            raise ModelError("the offset or length of its external data is not a number") from None
        if location not in self._files:
            self._files[location] = map_file(self._inside_folder(location))
        data = self._files[location][0]
        if min(offset, length) < 0 or offset + length > len(data):
            raise ModelError(
                f"{location} has {len(data):,} bytes, but should hold {length:,} from byte {offset:,}; "
                "it is cut short or belongs to another model"
            )
        return memoryview(data)[offset : offset + length]

    def _inside_folder(self, location: str | bytes) -> Path:
        if self._folder is None:
            raise ModelError("its values are in a file beside the model; load the model by its path")
        if not isinstance(location, str) or not location or "\0" in location:
            raise ModelError("its external data has no valid file name")
        folder = Path(os.path.realpath(self._folder))
        path = Path(os.path.realpath(folder / location))
        if not path.is_relative_to(folder):
            raise ModelError(
                f"its external data {location!r} is, or links to, a file outside the model's folder"
            )
        return path
