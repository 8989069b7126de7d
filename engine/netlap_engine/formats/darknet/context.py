"""What the translation of one section can see and do."""

from dataclasses import dataclass

from netlap_engine.errors import ModelError
from netlap_engine.formats.darknet.cfg import OptionError, Section
from netlap_engine.formats.darknet.weights_file import Cursor
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops import checks
from netlap_engine.weights import Shape, Unset, Weight

INPUT = "data"


def layer_name(index: int) -> str:
    return f"layer_{index}"


@dataclass(frozen=True)
class Context:
    graph: GraphBuilder
    cursor: Cursor
    fork: str
    filters: dict[int, dict[str, Weight]]  # each convolution's weights, for share_index
    index: int
    section: Section

    @property
    def previous(self) -> str:
        return layer_name(self.index - 1) if self.index else INPUT

    def image(self) -> tuple[int, int, int]:
        """The previous layer's shape. Only a registered operator can give another rank."""
        return checks.image(self.graph.shape(self.previous))

    def references(self, key: str) -> list[int]:
        """The earlier layers that an option lists: negative is relative, the rest absolute."""
        if key not in self.section:
            raise ModelError(f"it needs {key}=")
        indices = []
        for written in self.section.integers(key):
            indices.append(self.index + written if written < 0 else written)
            if not 0 <= indices[-1] < self.index:
                raise OptionError(
                    key, f"{key}={written} means layer {indices[-1]}, which is not an earlier layer"
                )
        return indices

    def tensors(self, key: str) -> list[str]:
        return [layer_name(index) for index in self.references(key)]

    def take(self, shape: Shape, *, statistic: bool = False, transposed: bool = False) -> Weight:
        """This layer's next array from the weights file, unless the section says it is not there."""
        for key in ("dontload", "dontloadscales") if statistic else ("dontload",):
            if self.section.integer(key, 0):
                if self.cursor.file is not None:
                    self.section.warn(key, f"with {key}, what the weights file lacks is synthetic")
                return Unset(shape)
        return self.cursor.take(shape, layer_name(self.index), transposed)
