"""The lines between the parent and a worker, as docs/protocol.md has them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netlap.measure.protocol import messages, process, wire
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import TASKS, ReferenceOrder, SurveyOrder, Workload
from tests.bench.harness import CHECKOUT


def answer_of(monkeypatch, *lines):
    """From a worker that is another program."""
    monkeypatch.setattr(process, "_START", f"import sys; input(); input(); print(*{lines!r}, sep='\\n')")
    return process.call(SurveyOrder("netlap"), int, timeout_s=30)


def test_any_program_can_be_a_worker(monkeypatch):
    assert (
        answer_of(monkeypatch, '{"protocol":1,"kind":"started"}', '{"protocol":1,"kind":"done","value":7}')
        == 7
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"protocol":2,"kind":"done","value":7}', "speaks version 2 of netlap's protocol, not 1"),
        ("Welcome to Ubuntu", "does not speak netlap's protocol"),
        ('{"protocol":1,"kind":"dance"}', "a message that the protocol lacks"),
        ('{"protocol":1,"kind":"progress","load_ms":"soon"}', "a malformed message"),
        ('{"protocol":1,"kind":"done","value":"seven"}', "a malformed message"),
    ],
)
def test_the_parent_refuses_what_the_protocol_does_not_allow(monkeypatch, line, message):
    with pytest.raises(RoundFailed, match=message):
        answer_of(monkeypatch, line)


def test_a_line_without_end_is_given_up_at_the_limit(monkeypatch):
    monkeypatch.setattr(process, "_START", "while True: print('x' * 2**20, end='')")
    with pytest.raises(RoundFailed, match="a line over the limit of 256 MiB"):
        process.call(SurveyOrder("netlap"), int, timeout_s=60)


def test_a_worker_refuses_a_parent_of_another_version():
    command = [sys.executable, "-c", "from netlap.measure.worker.main import main; main()"]
    done = subprocess.run(command, input='{"protocol":99}\n', capture_output=True, text=True, check=False)
    answer = json.loads(done.stdout)
    assert answer["kind"] == "failed" and "speaks version 99" in answer["message"]


def test_an_order_is_one_line_of_json_with_its_arrays_in_files(tmp_path):
    ids = np.arange(6).reshape(2, 3)
    order = ReferenceOrder(Workload(Path("a.onnx"), None, None, 0, {"ids": (2, 3)}, given={"ids": ids}))
    line = wire.write_line({"order": order}, tmp_path)
    read = wire.decoded(ReferenceOrder, wire.read_line(line, "parent")["order"])
    assert line.count(b"\n") == 1 and len(list(tmp_path.glob("*.npy"))) == 1
    assert read == order and np.array_equal(read.workload.given["ids"], ids)


def test_the_manual_names_every_task_message_and_field():
    page = (CHECKOUT / "docs/protocol.md").read_text()
    names = [*TASKS, *messages.FIELDS, *(name for fields in messages.FIELDS.values() for name in fields)]
    assert [name for name in names if f"`{name}`" not in page] == []
