"""One record for each file format, with all that differs between them."""

import importlib.util
import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netlap_engine.errors import ModelError, UnsupportedError, UsageError, how_to_install
from netlap_engine.formats.info import ModelInfo
from netlap_engine.formats.source import Source
from netlap_engine.graph import Graph


@dataclass(frozen=True)
class Format:
    """Its functions are named, as module:name under formats/, and imported with their packages when used."""

    name: str  # as `Network.metadata` and result files have it
    title: str
    suffixes: tuple[str, ...]
    weights_suffix: str | None = None  # None: the model holds its weights, or names their files
    contents: bytes | None = None  # a pattern for its first bytes, if it can be read from memory
    has_batch: bool = True  # shapes begin with a batch axis
    channels_last: bool = False
    has_forks: bool = False
    extra: str | None = None  # of netlap, which installs the packages
    packages: tuple[str, ...] = ()
    describer: str | None = None  # (path) -> ModelInfo
    reader: str | None = None  # (model, and `weights` and `fork` if it has such) -> Source
    writer: str | None = None  # (graph, path, precision)
    engine: str | None = None  # the one that runs it, if we have no reader

    def stem(self, path: Path) -> str:
        suffix = next(each for each in self.suffixes if path.name.lower().endswith(each))
        return path.name[: -len(suffix)]

    def weights_beside(self, path: Path) -> Path | None:
        """Where a model's weights file is by custom, whether or not it exists."""
        return path.with_name(self.stem(path) + self.weights_suffix) if self.weights_suffix else None

    def files_written(self, path: Path) -> list[Path]:
        return list(filter(None, (path, self.weights_beside(path))))

    @property
    def picture_axes(self) -> str:
        return "N" * self.has_batch + ("HWC" if self.channels_last else "CHW")

    def describe(self, path: Path, fork: str | None = None) -> ModelInfo:
        info: ModelInfo = self._function(self.describer, path)(path)
        return info

    def read(self, model: Path | bytes, weights: Path | bytes | None, fork: str | None) -> Source:
        reader = self._function(self.reader, model)
        if weights is not None and not self.weights_suffix:
            raise UsageError(f"{self.title} models hold their weights, or name their file; give no weights")
        if isinstance(weights, bytes) and not self.contents:
            raise UsageError(f"{model!s}: {self.title} models cannot take their weights from memory")
        options: dict[str, object] = {"weights": weights} if self.weights_suffix else {}
        source: Source = reader(model, **options, **({"fork": fork} if self.has_forks else {}))
        return source

    def write(self, graph: Graph, path: Path, precision: str) -> None:
        self._function(self.writer, path)(graph, path, precision)

    def _function(self, name: str | None, model: Path | bytes) -> Any:
        if name is None:
            raise UnsupportedError(
                f"{model!s}: netlap's own engine does not read {self.title}'s files; "
                f"time it with `netlap run --engine {self.engine}`"
            )
        if self.extra and not all(map(importlib.util.find_spec, self.packages)):
            raise UnsupportedError(f"{self.title} files need {how_to_install(self.extra)}")
        return pkgutil.resolve_name(f"{__package__}.{name}")


FORMATS = (
    Format(
        "darknet",
        "Darknet",
        (".cfg",),
        weights_suffix=".weights",
        has_batch=False,
        has_forks=True,
        describer="darknet.describe:describe",
        reader="darknet.reader:DarknetSource",
    ),
    Format(
        "tflite",
        "TFLite",
        (".tflite",),
        contents=b"....TFL3",
        channels_last=True,
        extra="tflite",
        packages=("tflite", "flatbuffers"),
        describer="tflite.describe:describe",
        reader="tflite.reader:TfliteSource",
    ),
    Format(
        "onnx",
        "ONNX",
        (".onnx",),
        contents=b"\x08",  # the tag of the format's version
        extra="onnx",
        packages=("onnx",),
        describer="onnx.describe:describe",
        reader="onnx.reading.reader:OnnxSource",
        writer="onnx.writing.writer:write",
    ),
    Format(
        "ncnn",
        "ncnn",
        (".param", ".param.bin"),
        weights_suffix=".bin",
        contents=b".?",  # whatever no earlier format claims, since text can begin in many ways
        has_batch=False,
        describer="ncnn.describe:describe",
        reader="ncnn.reader:NcnnSource",
        writer="ncnn.writing.writer:write",
    ),
    Format("mnn", "MNN", (".mnn",), weights_suffix=".mnn.weight", engine="mnn"),
    Format("openvino", "OpenVINO", (".xml",), weights_suffix=".bin", engine="openvino"),
)
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)


def format_of(model: Path | bytes) -> Format:
    """By a file's name, or by the first bytes of its contents."""
    if isinstance(model, bytes):
        return next(each for each in FORMATS if each.contents and re.match(each.contents, model, re.DOTALL))
    name = model.name.lower()
    for each in FORMATS:
        if name.endswith(each.suffixes):
            return each
    if owners := [f.suffixes[0] for f in FORMATS if f.weights_suffix and name.endswith(f.weights_suffix)]:
        raise ModelError(
            f"{model}: this is a weights file; name the {owners[0]} as the model, "
            "and give this with --weights, or second in Python"
        )
    raise ModelError(f"{model}: unknown kind of model; expected {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}")


def format_named(name: object) -> Format:
    """That of `metadata.get("format")`. A graph built by hand has none, and is laid out as ncnn's."""
    return next(each for each in FORMATS if each.name == (name or "ncnn"))
