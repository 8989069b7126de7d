"""Models, data and logs beyond their limits: each is refused in less memory than it names."""

import resource
import struct
import zipfile

import numpy as np
import pytest
import tflite

from tests.bench.harness import TINY, start
from tests.tflite_files import models

CAP = 1536 << 20  # of address space


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))

    command = start("main", *arguments, preexec_fn=cap)
    errors = command.communicate()[1]
    assert command.returncode == 2 and errors.count("\n") == 1, errors
    return errors


@pytest.fixture(autouse=True)
def one_blas_thread(monkeypatch):
    """Each reserves address space."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


def test_a_tflite_file_that_claims_too_many_operators(tmp_path):
    data = bytearray(bytes(models.Model(models.op("RELU", models.x(1, 4)))))
    table = tflite.Model.GetRootAs(data).Subgraphs(0)._tab
    operators = table.Vector(table.Offset(10))
    struct.pack_into("<I", data, operators - 4, 2**31)
    (tmp_path / "a.tflite").write_bytes(data)
    assert "over the limit of 1,000,000 tensors and operators" in refusal("info", tmp_path / "a.tflite")


def test_an_npz_that_unpacks_to_too_much(tmp_path):
    (tmp_path / "a.cfg").write_text(TINY)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        with archive.open("x.npy", "w") as member:
            np.save(member, np.zeros(4))
        archive.getinfo("x.npy").file_size = 3 << 30
    assert "over the limit of 2,048 MiB" in refusal("run", tmp_path / "a.cfg", "--input", tmp_path / "a.npz")


def test_an_npy_that_is_too_large(tmp_path):
    (tmp_path / "a.cfg").write_text(TINY)
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (3 << 30,))
    assert "over the limit of 2,048 MiB" in refusal("run", tmp_path / "a.cfg", "--input", tmp_path / "a.npy")


def test_a_runners_log_that_is_too_long(tmp_path):
    with (tmp_path / "a.log").open("wb") as log:
        log.write(b'{"protocol":1,"kind":"started"}\n')
        log.truncate(4 << 30)
    assert "64 MiB" in refusal("import", tmp_path / "a.log", "--out", tmp_path / "a.jsonl")
    assert not (tmp_path / "a.jsonl").exists()
