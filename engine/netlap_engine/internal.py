"""What netlap's harness needs of the engine beyond its public interface, and why.

None of it is for other programs: any release may change it. The harness imports from no other submodule.
"""

from netlap_engine import affinity, bundle, cache, cpulist, formats, inspection, verify
from netlap_engine.backends import why_no_cpu_kernels
from netlap_engine.backends.vulkan.gpu import choose as choose_gpu
from netlap_engine.errors import how_to_install, nearest
from netlap_engine.synthetic import make_typed_input
from netlap_engine.topology import Topology, files, read_topology
from netlap_engine.topology.free_memory import available_memory

__all__ = [  # noqa: RUF022 - by subject
    # Models. The harness knows no format and no operator.
    "formats",  # what each format is like, and what a file declares
    "inspection",  # what a graph costs, and what its outputs mean
    "verify",  # two graphs, layer by layer
    "bundle",  # a graph as files for a device that has no Python
    "make_typed_input",  # peers must get the input that int8 is calibrated on
    # The machine. A cell is planned on the same view of it that the engine runs on.
    "Topology",
    "read_topology",  # its cores and their speeds
    "affinity",  # pinning, for workers and for peers' threads
    "cpulist",  # masks mean the same in options, in records and in sysfs
    "files",  # sysfs and cgroups, where the sensors are too
    "available_memory",  # a network that cannot fit is not started
    "choose_gpu",  # which GPU "vulkan" stands for
    "why_no_cpu_kernels",  # for `netlap devices`
    # One product.
    "cache",  # NETLAP_CACHE_DIR and its limit cover expected outputs too
    "nearest",  # every unknown name gets the same kind of hint
    "how_to_install",  # and so does every missing extra
]
