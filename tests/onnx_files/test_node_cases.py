"""The onnx package's own test cases: each passes or is refused, and none is wrong or ends in a traceback."""

import re
from pathlib import Path

import onnx
import pytest

from tests.onnx_files.node_cases import PASSED, cases, outcome

SHARES = 32
PAGE = Path(__file__).parents[2] / "docs/operators.md"


@pytest.mark.slow(every_share=True)
def test_the_operators_page_gives_the_count_that_passes():
    passed = sum(outcome(case, "reference") == PASSED for case in cases())
    count, total, version = re.search(
        r"([\d,]+) of the ([\d,]+) cases .* onnx (\S+)", PAGE.read_text()
    ).groups()
    assert passed >= 1200
    if onnx.__version__.startswith(version):
        assert (f"{passed:,}", f"{len(cases()):,}") == (count, total), "update scripts/make_operators.py"


def test_with_every_input_constant():
    assert sum(outcome(case, "reference", [0]) == PASSED for case in cases()) >= 1200


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_the_cpu_passes_what_the_reference_does(share):
    for case in cases()[share::SHARES]:
        assert (outcome(case, "cpu") == PASSED) == (outcome(case, "reference") == PASSED), case.name
