"""Which tests run: the default ones, with all of the slow ones or a commit's share of them, or ARM's."""

import zlib

SHARES = 16


def commit(text):
    """A commit's seed, the same for its short and its full hash."""
    return int(text[:7], 16)


def share(node_ids, seed):
    """One of SHARES parts that together hold each test once.

    Each function's cases are dealt round like cards, so every part has about as many of them as any other.
    They are shuffled first, or a part could get every case of one device.
    """
    deck = sorted(node_ids, key=lambda name: (name.partition("[")[0], zlib.crc32(name.encode()), name))
    return set(deck[seed % SHARES :: SHARES])


def pytest_addoption(parser):
    add = parser.addoption
    add("--slow", action="store_true", help="also run the tests marked slow")
    add("--slow-share", type=commit, metavar="COMMIT", help="also run the share of them that this hash picks")
    add("--arm", action="store_true", help="run only the tests marked arm")


def pytest_report_header(config):
    seed = config.getoption("--slow-share")
    if seed is None or config.getoption("--slow"):
        return []
    repeat = f"scripts/test -m slow --slow-share={seed:07x}"
    return [f"slow tests: share {seed % SHARES + 1} of {SHARES}; to repeat it: {repeat}"]


def pytest_terminal_summary(terminalreporter, config):
    for line in pytest_report_header(config):  # again, since a long log is read from its end
        terminalreporter.write_line(line)


def pytest_collection_modifyitems(config, items):
    left_out = {
        item.nodeid for item in items if bool(item.get_closest_marker("arm")) != config.getoption("--arm")
    }
    if not config.getoption("--slow"):
        marks = {
            item.nodeid: item.get_closest_marker("slow") for item in items if item.nodeid not in left_out
        }
        slow = {name for name, mark in marks.items() if mark}
        dealt = {name for name in slow if not marks[name].kwargs.get("every_share")}
        seed = config.getoption("--slow-share")
        left_out |= slow if seed is None else dealt - share(dealt, seed)
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in left_out])
    items[:] = [item for item in items if item.nodeid not in left_out]
