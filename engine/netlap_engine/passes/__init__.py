"""Graph-to-graph rewrites that suit every device. A tensor named as an output is never fused away."""

from netlap_engine.graph import Graph
from netlap_engine.passes import hoist, norms, windows
from netlap_engine.passes.batches import keep_images_apart
from netlap_engine.passes.fold import fold_affine, fold_batch_norm, fold_numbers
from netlap_engine.passes.fuse import fuse_epilogues
from netlap_engine.passes.gates import join_gates
from netlap_engine.passes.grids import share_quantizers
from netlap_engine.passes.linear_attention import fuse_linear_attention
from netlap_engine.passes.prologues import fuse_prologues, reorder_before_product
from netlap_engine.passes.prune import remove_dead, remove_identities
from netlap_engine.passes.rewrite import Rule, rewrite
from netlap_engine.passes.siblings import join_siblings

_SAVINGS = (
    fold_affine,
    fold_numbers,
    hoist.hoist_pointwise,
    hoist.hoist_projection,
    hoist.hoist_residual,
    reorder_before_product,
    norms.fuse_rms_norm,
    norms.scale_rms_norm,
    fuse_linear_attention,
    windows.drop_idle_taps,
    windows.pool_as_reduction,
)


def simplify(graph: Graph) -> Graph:
    """The same computation in fewer plain nodes: what a file writer wants."""
    return fold_batch_norm(remove_dead(keep_images_apart(join_gates(remove_identities(graph)))))


def optimise(graph: Graph, *own_rules: Rule) -> Graph:
    """The simplified graph with less to compute, and prologues and epilogues fused: what a back end wants.

    `own_rules` make nodes that only this back end can run.
    """
    graph = share_quantizers(rewrite(simplify(graph), *_SAVINGS, *own_rules))
    return fuse_prologues(join_siblings(fuse_epilogues(graph)))
