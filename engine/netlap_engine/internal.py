"""What netlap's harness needs of the engine beyond its public interface.

None of it is for other programs: any release may change it. The harness imports from no other submodule.
"""

from netlap_engine import affinity, cache
from netlap_engine.backends import DEVICES, PRECISIONS, TOLERANCES, is_gpu, why_no_cpu_kernels
from netlap_engine.backends.vulkan.gpu import choose as choose_gpu
from netlap_engine.cpulist import format_cpus, parse_cpus
from netlap_engine.errors import nearest, nearest_device
from netlap_engine.formats import check_destination
from netlap_engine.formats.new_files import new_files, require_folder
from netlap_engine.graph import Node, format_shape
from netlap_engine.passes import simplify
from netlap_engine.passes.quantize import is_quantized
from netlap_engine.synthetic import make_input
from netlap_engine.topology import Topology, files, read_topology
from netlap_engine.topology.cgroups import read_throttled_periods
from netlap_engine.topology.free_memory import available_memory
from netlap_engine.topology.machine import parse_mask

__all__ = [
    "DEVICES",
    "PRECISIONS",
    "TOLERANCES",
    "Node",
    "Topology",
    "affinity",
    "available_memory",
    "cache",
    "check_destination",
    "choose_gpu",
    "files",
    "format_cpus",
    "format_shape",
    "is_gpu",
    "is_quantized",
    "make_input",
    "nearest",
    "nearest_device",
    "new_files",
    "parse_cpus",
    "parse_mask",
    "read_throttled_periods",
    "read_topology",
    "require_folder",
    "simplify",
    "why_no_cpu_kernels",
]
