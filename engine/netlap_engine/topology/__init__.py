"""The machine's CPUs: their speed tiers and caches, and which of them this process may use."""

from netlap_engine.topology.machine import Caches, Topology
from netlap_engine.topology.sysfs import read_topology

__all__ = ["Caches", "Topology", "read_topology"]
