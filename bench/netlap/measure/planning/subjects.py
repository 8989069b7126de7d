"""A model with its inputs, and all that the harness must know of it before measuring."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import netlap_engine
from netlap import zoo
from netlap.inputs.feed import Feed, feed_for
from netlap.inputs.sizing import Unfit
from netlap.inputs.wishes import Wishes
from netlap.measure import engines
from netlap.measure.planning.identity import Identity
from netlap.measure.protocol import process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import DescribeOrder, Workload
from netlap.results.records import ModelFacts
from netlap.shapes import describe_shapes
from netlap_engine import Graph, ModelError, NetlapError, Network, UnsupportedError, UsageError
from netlap_engine.internal import formats, inspection

_BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}


@dataclass(frozen=True)
class Subject:
    name: str
    workload: Workload
    facts: ModelFacts
    input_shape: str
    identity: Identity
    info: formats.ModelInfo
    data_digest: str | None = None
    unfit: Unfit | None = None  # why no engine can be given it
    refusal: NetlapError | None = None  # why our engine has no graph of it; the rest then stays as it is
    activation_bytes: int = 0  # of the layer whose inputs and output are largest
    signature: tuple[float, ...] = ()  # follows the model's text, its weights and its input
    has_float_form: bool = False  # the reference can run it without any rounding to int8
    before_detection: tuple[str, ...] | None = None  # its outputs without its detection layers, if it has any

    @property
    def format(self) -> formats.Format:
        return self.workload.format

    @property
    def own_precision(self) -> str:
        return "int8" if self.workload.quantized else "fp32"

    def least_memory(self, device: str, precision: str) -> int:
        """Bytes that no engine can do without. A GPU may have its own, and the reference streams weights."""
        if device != "cpu":
            return self.activation_bytes if device == "reference" else 0
        width = _BYTES_PER_WEIGHT[precision]
        return (self.facts.parameters or 0) * width + self.activation_bytes * width // 4

    def obstacle(self, engine: str) -> NetlapError | None:
        """Why it is no use to start that engine on it."""
        adapter, title = engines.locate(engine), self.format.title
        if self.unfit or (
            engine != "netlap" and (adapter.reads is None or self.format.name in adapter.reads)
        ):
            return self.unfit
        if engine != "netlap" and not adapter.takes_converted:
            return UnsupportedError(f"{engine} does not read {title} files{self._others()}")
        if isinstance(self.refusal, Unfit):
            return self.refusal
        return self.refusal and type(self.refusal)(f"{self.refusal}{self._others()}")

    def _others(self) -> str:
        if self.format.reader is None or not (readers := engines.readers_of(self.format.name)):
            return ""
        if installed := [name for name, adapter in readers.items() if not adapter.missing()]:
            return f"; --engine {','.join(installed)} may run it"
        name, adapter = next(iter(readers.items()))
        return f"; --engine {name} may run it, after {adapter.missing()}"


class OpenModel:
    """A model file, of which only the inputs need be understood. A bad one is refused before any work."""

    def __init__(self, model: zoo.Model, fork: str | None = None, seed: int = 0) -> None:
        self.model, self._fork, self._seed = model, fork, seed
        self.format = formats.format_of(model.path)
        self.network: Network | None = None
        self.refusal: NetlapError | None = None
        self.info = describe(model.path, fork)
        self._identity = Identity.of(model.path, *filter(None, [model.weights]), *self.info.data_files)
        try:
            self.network = netlap_engine.load(model.path, model.weights, fork=fork, seed=seed)
        except (ModelError, UnsupportedError) as error:
            self.refusal = error

    def subject(
        self, wishes: Wishes | None = None, size: str | None = None, batch: int | None = None
    ) -> Subject:
        wishes = wishes or Wishes()
        try:
            feed = feed_for(self.info.inputs, self.format, wishes, size, batch)
        except Unfit as error:
            asked = " in batches of ".join(filter(None, (size, str(batch or ""))))
            return replace(
                self._described(Feed({})), input_shape=asked, unfit=Unfit(f"{self.model.name}: {error}")
            )
        subject = self._described(feed)
        if self.network is None:
            return subject
        try:
            graph = self.network.graph(input_shapes=feed.shapes, constants=subject.workload.constants)
        except (ModelError, UnsupportedError, UsageError) as error:
            resized = isinstance(error, ModelError) and (size or batch or wishes.shapes or wishes.data)
            return replace(subject, refusal=Unfit(str(error)) if resized else error)
        return self._with_graph(subject, graph)

    def _described(self, feed: Feed) -> Subject:
        model, info, seed = self.model, self.info, self._seed
        metadata = {key: str(value) for key, value in self.network.metadata.items()} if self.network else {}
        synthetic = metadata.get("weights") == "synthetic"
        first, *others = self._identity.digests
        whole = [first, f"seed {seed}".encode() * synthetic, *others, metadata.get("fork", "").encode()]
        facts = ModelFacts(
            hash=hashlib.sha256(b"".join(whole)).hexdigest(),
            format=self.format.name,
            weights=metadata.get("weights", "file"),
            seed=seed,
            fork=metadata.get("fork"),
            in_zoo=model.in_zoo,
            batch=feed.batch,
        )
        workload = Workload(model.path, model.weights, self._fork, seed, feed.shapes, info.data_files)
        workload = replace(
            workload,
            quantized=info.quantized,
            input_types=feed.types,
            given=feed.given,
            digest=facts.hash,
            declared=info,
        )
        shape = describe_shapes(feed.shapes)
        return Subject(
            model.name, workload, facts, shape, self._identity, info, feed.digest, refusal=self.refusal
        )

    def _with_graph(self, subject: Subject, graph: Graph) -> Subject:
        costs, heads = inspection.layer_costs(graph), inspection.before_detection(graph)
        parameters, flops = sum(cost.parameters for cost in costs), sum(cost.flops for cost in costs)
        return replace(
            subject,
            workload=replace(subject.workload, quantized=inspection.own_precision(graph) == "int8"),
            facts=replace(subject.facts, parameters=parameters, flops=flops),
            activation_bytes=inspection.activation_bytes(graph),
            signature=(*self._identity.digests[0][:4], *inspection.signature(graph, self._seed)),
            has_float_form=inspection.has_float_form(graph),
            before_detection=None if heads == graph.outputs else heads,
        )


def describe(path: Path, fork: str | None = None) -> formats.ModelInfo:
    """A file in an engine's own format is read by that engine, in a process that it may crash."""
    kind = formats.format_of(path)
    if kind.describer is not None or kind.engine is None:
        return kind.describe(path, fork)
    engines.find(kind.engine)
    try:
        order = DescribeOrder(kind.engine, path)
        info: formats.ModelInfo = process.call(order, formats.ModelInfo, timeout_s=process.DEFAULT_TIMEOUT_S)
    except RoundFailed as failure:
        raise ModelError(f"{path}: {kind.title} cannot read it: {failure}") from None
    return info


def for_our_engine(
    model: zoo.Model,
    wishes: Wishes | None = None,
    size: str | None = None,
    fork: str | None = None,
    seed: int = 0,
) -> Subject:
    """Raises what keeps netlap's own engine from it."""
    subject = OpenModel(model, fork, seed).subject(wishes, size)
    if obstacle := subject.obstacle("netlap"):
        raise obstacle
    return subject


def with_distinct_names(found: Sequence[zoo.Model]) -> list[zoo.Model]:
    """Files that share a stem are told apart by their suffixes, or else by their folders."""
    named = list(found)
    for parts in range(1, max((len(model.path.parts) for model in found), default=0) + 1):
        counts = Counter(name for name, _ in {(model.name, model.path) for model in named})
        named = [
            model
            if counts[model.name] == 1 or model.in_zoo
            else replace(model, name=Path(*model.path.parts[-parts:]).as_posix())
            for model in named
        ]
    return named
