"""Names of core designs, and which of them are built for efficiency rather than speed."""

P_CORE, E_CORE = "P-core", "E-core"

# By the implementer and part number in an ARM core's MIDR register.
_ARM_CORES = {
    (0x41, 0xC07): "Cortex-A7",
    (0x41, 0xC09): "Cortex-A9",
    (0x41, 0xC0F): "Cortex-A15",
    (0x41, 0xD03): "Cortex-A53",
    (0x41, 0xD04): "Cortex-A35",
    (0x41, 0xD05): "Cortex-A55",
    (0x41, 0xD07): "Cortex-A57",
    (0x41, 0xD08): "Cortex-A72",
    (0x41, 0xD09): "Cortex-A73",
    (0x41, 0xD0A): "Cortex-A75",
    (0x41, 0xD0B): "Cortex-A76",
    (0x41, 0xD0C): "Neoverse-N1",
    (0x41, 0xD0D): "Cortex-A77",
    (0x41, 0xD40): "Neoverse-V1",
    (0x41, 0xD41): "Cortex-A78",
    (0x41, 0xD42): "Cortex-A78AE",
    (0x41, 0xD44): "Cortex-X1",
    (0x41, 0xD46): "Cortex-A510",
    (0x41, 0xD47): "Cortex-A710",
    (0x41, 0xD48): "Cortex-X2",
    (0x41, 0xD49): "Neoverse-N2",
    (0x41, 0xD4D): "Cortex-A715",
    (0x41, 0xD4E): "Cortex-X3",
    (0x41, 0xD4F): "Neoverse-V2",
    (0x41, 0xD80): "Cortex-A520",
    (0x41, 0xD81): "Cortex-A720",
    (0x41, 0xD82): "Cortex-X4",
    (0x4E, 0x003): "Denver 2",
    (0x4E, 0x004): "Carmel",
    (0x51, 0x800): "Kryo 2xx Gold",
    (0x51, 0x801): "Kryo 2xx Silver",
    (0x51, 0x802): "Kryo 3xx Gold",
    (0x51, 0x803): "Kryo 3xx Silver",
    (0x51, 0x804): "Kryo 4xx Gold",
    (0x51, 0x805): "Kryo 4xx Silver",
    (0x53, 0x001): "Exynos M1",
    (0x53, 0x002): "Exynos M3",
}

EFFICIENCY_CORES = frozenset(
    [E_CORE, "Cortex-A7", "Cortex-A35", "Cortex-A53", "Cortex-A55", "Cortex-A510", "Cortex-A520"]
    + [name for name in _ARM_CORES.values() if name.endswith("Silver")]
)
IN_ORDER_CORES = EFFICIENCY_CORES - {E_CORE}

# Without fp16 arithmetic or dot products.
ARMV8_0_CORES = frozenset(
    [f"Cortex-A{number}" for number in (35, 53, 57, 72, 73)]
    + ["Denver 2", "Exynos M1", "Exynos M3", "Kryo 2xx Gold", "Kryo 2xx Silver"]
)


def arm_core_name(implementer: int, part: int) -> str:
    return _ARM_CORES.get((implementer, part), f"ARM {implementer:#04x}:{part:#05x}")


def arm_core_numbers(names: frozenset[str]) -> list[tuple[int, int]]:
    """The implementer and part of each."""
    return [numbers for numbers, name in _ARM_CORES.items() if name in names]
