"""What Android tells a shell without root."""

import re
from dataclasses import replace

from netlap.results.records import Conditions
from netlap.standalone.connections import Connection

_PROPERTIES = (
    *("ro.product.manufacturer", "ro.product.model", "ro.soc.manufacturer", "ro.soc.model"),
    *("ro.board.platform", "ro.build.version.release"),
)


def machine(connection: Connection) -> dict[str, str]:
    """Empty if it is not Android. A phone has named its SoC only since Android 12."""
    said = connection.ask("; ".join(f'echo "$(getprop {name} 2>/dev/null)"' for name in _PROPERTIES)).stdout
    maker, model, soc_maker, soc, platform, release = [*said.splitlines(), *[""] * 6][:6]
    found = {
        "board": f"{maker} {model}".strip(),
        "soc": f"{soc_maker} {soc}".strip() if soc else platform,
        "os": release and f"Android {release}",
    }
    return {name: text for name, text in found.items() if text}


def with_status(conditions: Conditions, connection: Connection) -> Conditions:
    said = connection.ask("dumpsys battery; dumpsys thermalservice").stdout

    def number(name: str) -> int | None:
        found = re.search(rf"(?m)^\s*{name}: ([0-9]{{1,6}})\s*$", said)
        return int(found[1]) if found else None

    level, sources = number("level"), re.findall(r"powered: (true|false)", said)
    return replace(
        conditions,
        battery_percent=None if level is None else 100 * level / (number("scale") or 100),
        charging="true" in sources if sources else None,
        thermal_status=number("Thermal Status"),
    )
