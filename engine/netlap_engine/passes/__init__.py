"""Graph-to-graph rewrites that suit every device. A tensor named as an output is never fused away."""

from netlap_engine.graph import Graph
from netlap_engine.passes.batches import keep_images_apart
from netlap_engine.passes.fold import fold_batch_norm
from netlap_engine.passes.fuse import fuse_epilogues
from netlap_engine.passes.gates import join_gates
from netlap_engine.passes.grids import share_quantizers
from netlap_engine.passes.prune import remove_dead, remove_identities


def simplify(graph: Graph) -> Graph:
    """The same computation in fewer plain nodes: what a file writer wants."""
    return fold_batch_norm(remove_dead(keep_images_apart(join_gates(remove_identities(graph)))))


def optimise(graph: Graph) -> Graph:
    """The simplified graph with epilogues fused: what a back end wants."""
    return fuse_epilogues(share_quantizers(simplify(graph)))
