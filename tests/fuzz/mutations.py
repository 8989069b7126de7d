"""Seeded damage to files, and what the fuzz tests share."""

import contextlib
import math
import os
import random
import re
import warnings

from netlap_engine import NetlapError
from netlap_engine.ops import HostOp
from netlap_engine.ops.detection import Detection
from tests.engine.graphs import reference_outputs, signed_inputs

ODD_NUMBERS = [
    *("0", "1", "2", "3", "5", "7", "16", "33", "-1", "-2", "-233", "0.5", "1e-44", "1e39", "1e999"),
    *(
        "32768",
        "2147483647",
        "-2147483648",
        "9" * 30,
        "9" * 5000,
        "nan",
        "inf",
        "",
        "1,2",
        "\u0663",
        "\u00b2",
    ),
]
ODD_WORDS = [
    *("", "null", "true", "[]", "{}", '""', "[[1]]", '"x"', "模型", "\0", "\x1b[0m", "\\ud800", "~nobody"),
    *("#", "|", ",", "=", "\n", '"', "%", "..", "a" * 5000),
]


def seeds(count):
    """NETLAP_TEST_FUZZ=N multiplies the number of cases."""
    return (random.Random(seed) for seed in range(count * int(os.environ.get("NETLAP_TEST_FUZZ", "1"))))


def damaged_text(text, chance):
    for _ in range(chance.randint(1, 3)):
        text = chance.choice([_odd_number, _odd_number, _odd_number, _odd_word, _moved_line, _cut])(
            text, chance
        )
    return text


def damaged_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 2)):
        data[chance.randrange(len(data))] = chance.choice([0, 1, 2, 3, 7, 127, 255, chance.randrange(256)])
    return bytes(data)


def _replace_one(pattern, text, chance, choices):
    if not (found := list(re.finditer(pattern, text))):
        return text
    match = chance.choice(found)
    return text[: match.start()] + chance.choice(choices) + text[match.end() :]


def _odd_number(text, chance):
    return _replace_one(r"-?\b[0-9]+(\.[0-9]+)?\b", text, chance, ODD_NUMBERS)


def _odd_word(text, chance):
    words = re.findall(r'"[^"\n]*"|\w+', text) or [""]
    return _replace_one(r'"[^"\n]*"|\w+|\S', text, chance, chance.choice([ODD_WORDS, ODD_NUMBERS, words]))


def _moved_line(text, chance):
    lines = text.split("\n")
    lines[chance.randrange(len(lines))] = chance.choice(["", chance.choice(lines)])
    return "\n".join(lines)


def _cut(text, chance):
    start = chance.randint(0, len(text))
    return text[:start] + text[start + chance.choice([1, 5, len(text)]) :]


def is_small(graph):
    """Whether it is quick to run, which a damaged model need not be."""
    sizes = [tensor.nbytes for tensor in graph.tensors.values()]
    for node in graph.nodes:
        sizes += [weight.size for weight in node.weights.values()]
        if window := getattr(node.op, "window", None):
            sizes += [max(window.pads) ** 3, window.taps * math.prod(graph.shape(node.name))]
    return max(sizes) < 4e6 and len(graph.nodes) < 500


def run_on_the_reference(graph):
    """A damaged model's values mean nothing, but its outputs must have their shapes."""
    if is_small(graph):
        boxes = {
            node.name for node in graph.nodes if isinstance(node.op, HostOp | Detection)
        }  # whose rows vary
        for name, values in reference_outputs(graph, signed_inputs(graph)).items():
            first = int(name in boxes)
            assert values.shape[first:] == graph.shape(name)[first:]


class Outcomes:
    """Each case must finish, or be refused by an error of ours. Both must happen, or little was tested."""

    def __init__(self):
        self.finished = self.refused = 0

    @contextlib.contextmanager
    def of(self, case):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except NetlapError:
            self.refused += 1
        except Exception as error:
            raise AssertionError(f"{error!r:.300} on {case!r:.6000}") from error
        else:
            self.finished += 1

    def assert_mixed(self):
        assert min(self.finished, self.refused) > (self.finished + self.refused) // 50, vars(self)
