"""The disk cache's size. Damage and sharing are tested with the back ends that use it."""

import os

import pytest

from netlap_engine import NetlapWarning, cache

ENTRY = bytes(4000)


@pytest.fixture
def section(tmp_path, monkeypatch):
    """With room for 16 entries, so that every write looks at its size."""
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_SECTION_BYTES", 16 * 4096)
    (tmp_path / "code").mkdir()
    return tmp_path / "code"


def test_a_full_section_drops_what_was_used_longest_ago_and_no_file_of_another_kind(section):
    (section / "notes.txt").write_bytes(ENTRY * 20)
    for index in range(40):
        cache.write("code", str(index), ENTRY)
        for path in section.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.read("code", "0") == ENTRY
        assert len(list(section.iterdir())) <= 16
    kept = [index for index in range(40) if cache.read("code", str(index))]
    assert kept == [0, *range(28, 40)]
    assert (section / "notes.txt").exists()


def test_an_entry_that_is_no_file_is_a_miss_and_is_replaced(section):
    cache.write("code", "key", ENTRY)
    (entry,) = section.iterdir()
    entry.unlink()
    os.mkfifo(entry)
    assert cache.read("code", "key") is None
    cache.write("code", "key", ENTRY)
    assert cache.read("code", "key") == ENTRY


def test_a_user_without_a_home_has_no_cache_and_is_told(tmp_path, monkeypatch):
    for name in ("NETLAP_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    with pytest.warns(NetlapWarning, match="no home folder"):
        cache.write("code", "key", ENTRY)
    assert cache.read("code", "key") is None
    assert not list(tmp_path.iterdir())


def test_the_source_digest_follows_every_file_but_bytecode(tmp_path, monkeypatch):
    monkeypatch.setattr(cache.resources, "files", lambda package: tmp_path)
    digests = []
    for name in ("a.py", "ops/a.py", "shaders/deep/a.spv", "ops/__pycache__/a.pyc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        for contents in ("1", "2"):
            (tmp_path / name).write_text(contents)
            digests.append(cache.source_digest.__wrapped__())
    assert len(set(digests[:6])) == 6 and set(digests[5:]) == {digests[5]}
