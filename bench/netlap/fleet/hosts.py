"""Which hosts a sweep goes to: those of --on, or of an Ansible inventory."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netlap.fleet import driver
from netlap_engine import UsageError
from netlap_engine.internal import nearest

# ssh puts these names into the shell text of a ProxyCommand, and would read a leading dash as an option.
_WORD = r"\w[\w.+-]*"
_DESTINATION = re.compile(
    rf"(?:(?P<user>{_WORD}(?:@{_WORD})?)@)?"
    rf"(?:(?:(?P<name>{_WORD})|\[(?P<bracketed>[0-9a-f:.]+(?:%\w+)?)\])(?::(?P<port>[0-9]{{1,5}}))?"
    r"|(?P<ipv6>[0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*(?:%\w+)?))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Hosts:
    names: dict[str, str]  # Ansible's name for each -> its name in the results
    inventory: Path | dict[str, Any]
    variables: dict[str, dict[str, object]]  # by Ansible's name


def split_names(texts: Iterable[str]) -> list[str]:
    """`--on a,b --on c` is three hosts."""
    return list(dict.fromkeys(name.strip() for text in texts for name in text.split(",")))


def find_hosts(names: Sequence[str], inventory: Path | None) -> Hosts:
    """With an inventory, the names choose among its hosts and groups, and none stands for all."""
    if inventory is None:
        aliases = {f"host{index}": name for index, name in enumerate(names)}
        variables = {key: _variables(name) for key, name in aliases.items()}
        return Hosts(aliases, {"all": {"hosts": variables}}, variables)
    groups = _read_inventory(inventory)
    variables = groups.pop("_meta").get("hostvars", {})
    everyone = list(dict.fromkeys(_members(groups, "all")))
    if not everyone:
        raise UsageError(f"{inventory}: the inventory has no hosts")
    chosen = []
    for name in names or ["all"]:
        members = [name] if name in everyone else list(_members(groups, name))
        if not members:
            hint = nearest(name, [*everyone, *groups])
            raise UsageError(f"{inventory} has no host {name!r}, nor a group of that name with hosts{hint}")
        chosen += members
    for name in chosen:
        _variables(name, f"{inventory}: ")
    return Hosts({name: name for name in chosen}, inventory, variables)


def _variables(destination: str, where: str = "") -> dict[str, object]:
    """Only what was written, so that the rest comes from the user's ssh configuration."""
    parts = _DESTINATION.fullmatch(destination)
    if parts is None or not 0 < int(parts["port"] or 22) < 65536:
        raise UsageError(
            f"{where}bad host {destination!r}; write an ssh alias or [USER@]HOST[:PORT], "
            "in letters, digits and . _ + -"
        )
    variables = {
        "ansible_host": parts["name"] or parts["bracketed"] or parts["ipv6"],
        "ansible_user": parts["user"],
        "ansible_port": parts["port"] and int(parts["port"]),
    }
    return {key: value for key, value in variables.items() if value}


def _read_inventory(path: Path) -> dict[str, Any]:
    try:
        path.stat()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    groups: dict[str, Any] = json.loads(driver.list_inventory(path), object_hook=_unwrapped)
    return groups


def _unwrapped(value: dict[str, Any]) -> Any:
    """Ansible marks text that is not to be taken as a template."""
    return value.get("__ansible_unsafe", value)


def _members(groups: dict[str, Any], group: str) -> Iterator[str]:
    yield from groups.get(group, {}).get("hosts", ())
    for child in groups.get(group, {}).get("children", ()):
        yield from _members(groups, child)
