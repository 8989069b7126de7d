"""The walk for rules that replace a node by a cheaper way to the same tensor."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from netlap_engine.graph import Graph, Node, Op, Tensor, unused_name
from netlap_engine.passes.prune import remove_dead
from netlap_engine.weights import Shape

Rule = Callable[["Rewriter", Node], Node | None]
_MOST_NESTED = 16  # nodes that a rule adds meet the rules too, and that recurses


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Offer each node to the rules until none has a replacement. Nodes that end up unread are dropped."""
    rewriter = Rewriter(graph, rules)
    for node in graph.nodes:
        rewriter.put(node)
    return remove_dead(replace(graph, nodes=tuple(rewriter.nodes.values()), tensors=rewriter.tensors))


class Rewriter:
    """What a rule sees: the nodes before its own, as rewritten so far."""

    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self.nodes: dict[str, Node] = {}
        self.positions: dict[str, int] = {}
        self.tensors = dict(graph.tensors)
        self._rules = rules
        self._uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads)])
        self._depth = 0

    def shape(self, name: str) -> Shape:
        return self.tensors[name].shape

    def maker(self, name: str, op: type[Op] = Op) -> Node | None:
        """The node that makes a tensor, if its operator is of this class."""
        node = self.nodes.get(name)
        return node if node and isinstance(node.op, op) else None

    def private(self, name: str, op: type[Op] = Op) -> Node | None:
        """The same, if nothing else needs the tensor: reading past the node then saves its work."""
        return self.maker(name, op) if self._uses[name] <= 1 else None

    def are_private(self, nodes: Sequence[Node]) -> bool:
        """Whether nothing but these nodes, the first of which has one reader, needs their tensors."""
        inner = Counter([nodes[0].name, *(name for node in nodes for name in node.reads)])
        return all(self._uses[node.name] <= inner[node.name] for node in nodes)

    def add(self, node: Node, dtype: str = "float32") -> str:
        """A further node, with a name like its own."""
        name = unused_name(node.name, self.tensors)
        weights = {role: weight.shape for role, weight in node.weights.items()}
        self.tensors[name] = Tensor(node.op.infer(list(map(self.shape, node.inputs)), weights), dtype)
        self.put(replace(node, name=name))
        return name

    def put(self, node: Node) -> None:
        self._depth += 1
        rules = self._rules if self._depth < _MOST_NESTED else ()
        while better := next(filter(None, (rule(self, node) for rule in rules)), None):
            node = replace(better, name=node.name)
        self._depth -= 1
        self.positions[node.name], self.nodes[node.name] = len(self.nodes), node


def standing_for(node: Node, *replaced: Node) -> Node:
    """The node, as the one that computes the model's layers of all those that it replaces."""
    return replace(node, sources=tuple(dict.fromkeys(layer for each in replaced for layer in each.sources)))
