"""The part of an LSTM, a GRU or a plain recurrent layer that must go step by step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op, format_shape
from netlap_engine.ops.activation import Activation
from netlap_engine.ops.checks import require, require_weights
from netlap_engine.weights import Array, Shape, Values, Weight

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
_SIGMOID, _TANH = Activation("sigmoid"), Activation("tanh")
USUAL_ACTIVATIONS = {"lstm": (_SIGMOID, _TANH, _TANH), "gru": (_SIGMOID, _TANH), "rnn": (_TANH,)}


@dataclass(frozen=True)
class Recurrent(Op):
    """One direction, by ONNX's equations and order of gates: i, o, f, c for an LSTM and z, r, h for a GRU.

    Operands: the input's product with its weights and biases, (steps, batch, gates * cells); the first hidden
    state, (batch, width); for an LSTM the first cells, (batch, cells); optionally int32 lengths, (batch,),
    clamped to 0..steps. Weights: "weight" (gates * cells, width); for an LSTM optionally "peepholes" (3 *
    cells, for i, o, f) and "projection" (width, cells), without which width is cells; with
    `linear_before_reset` optionally "bias" (cells,), added to the h gate's product.

    The result has a row for each step, which is 0 past a sequence's length, and then one for each last state.
    Rows are as long as the longer state, and filled up with zeros.
    """

    kind: str
    activations: tuple[Activation, ...]
    reverse: bool = False
    clip: float | None = None  # of what each gate's activation is given
    linear_before_reset: bool = False
    coupled: bool = False  # f is 1 - i

    is_product = on_rows = True

    @property
    def states(self) -> int:
        return 2 if self.kind == "lstm" else 1

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.kind in GATES, f"unknown recurrent layer {self.kind!r}")
        count, gates = len(USUAL_ACTIVATIONS[self.kind]), GATES[self.kind]
        require(len(self.activations) == count, f"it needs {count} activations for each direction")
        require(len(inputs[0]) == 3 and inputs[0][2] % gates == 0, f"its input is not for {gates} gates")
        (steps, batch, _), cells = inputs[0], inputs[0][2] // gates
        width = weights.get("projection", (cells,))[0]
        wanted = [*[(batch, width), (batch, cells)][: self.states], (batch,)]
        given, needed = (", ".join(map(format_shape, each)) for each in (inputs[1:], wanted))
        require(
            list(inputs[1:]) in (wanted, wanted[:-1]), f"its states and lengths are {given}, not {needed}"
        )
        optional = {"peepholes": (3 * cells,), "projection": (width, cells)} if self.kind == "lstm" else {}
        optional |= {"bias": (cells,)} if self.linear_before_reset else {}
        require(weights.keys() <= {"weight", *optional}, "it has weights that it cannot use")
        present = {role: shape for role, shape in optional.items() if role in weights}
        require_weights(weights, weight=(gates * cells, width), **present)
        return (steps + self.states, batch, max(width, cells))

    def result_type(self, inputs: Sequence[str]) -> str:
        require(set(inputs[1 + self.states :]) <= {"int32"}, "its lengths must be int32")
        return super().result_type(inputs[: 1 + self.states])

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        steps, batch, sums = inputs[0]
        return 2 * steps * batch * sums * inputs[1][1]

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        sums, states = inputs[0], list(inputs[1 : 1 + self.states])
        steps, batch, _ = sums.shape
        lengths = inputs[-1] if len(inputs) > 1 + self.states else np.full(batch, steps)
        arrays = {role: weight.load() for role, weight in weights.items()}
        advance: Callable[..., list[Array]] = getattr(self, f"_{self.kind}")
        result = np.zeros((steps + self.states, batch, max(state.shape[1] for state in states)), np.float32)
        for step in range(steps)[:: -1 if self.reverse else 1]:
            running = (step < lengths)[:, None]
            following = advance(sums[step], arrays, *states)
            states = [np.where(running, new, old) for new, old in zip(following, states, strict=True)]
            result[step, :, : states[0].shape[1]] = np.where(running, states[0], 0)
        for row, state in zip(result[steps:], states, strict=True):
            row[:, : state.shape[1]] = state
        return result

    def _gate(self, index: int, x: Array) -> Array:
        return self.activations[index].reference(
            [x if self.clip is None else x.clip(-self.clip, self.clip)], {}
        )

    def _rnn(self, sums: Array, arrays: Mapping[str, Array], h: Array) -> list[Array]:
        return [self._gate(0, sums + h @ arrays["weight"].T)]

    def _gru(self, sums: Array, arrays: Mapping[str, Array], h: Array) -> list[Array]:
        for_gates, for_candidate = np.split(arrays["weight"], [2 * h.shape[1]])
        z, r = np.split(self._gate(0, sums[:, : len(for_gates)] + h @ for_gates.T), 2, 1)
        if self.linear_before_reset:
            past = r * (h @ for_candidate.T + arrays.get("bias", 0))
        else:
            past = (r * h) @ for_candidate.T
        return [(1 - z) * self._gate(1, sums[:, len(for_gates) :] + past) + z * h]

    def _lstm(self, sums: Array, arrays: Mapping[str, Array], h: Array, c: Array) -> list[Array]:
        i, o, f, candidate = np.split(sums + h @ arrays["weight"].T, 4, 1)
        peep_i, peep_o, peep_f = arrays.get("peepholes", np.zeros(3, np.float32)).reshape(3, -1)
        i = self._gate(0, i + peep_i * c)
        f = 1 - i if self.coupled else self._gate(0, f + peep_f * c)
        c = f * c + i * self._gate(1, candidate)
        h = self._gate(0, o + peep_o * c) * self.activations[2].reference([c], {})
        return [h @ arrays["projection"].T if "projection" in arrays else h, c]
