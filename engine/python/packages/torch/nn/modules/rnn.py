"""Recurrent layers and their cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._calls import operator
from ..._tensor import Tensor
from ...generated import layers
from ...generated.functions import cat, stack
from .. import functional as F
from .. import init
from ..utils.rnn import PackedSequence
from .layer import Layer, check_rank

_step = operator("recurrent_step")

# How many blocks of `hidden_size` rows the weights of each kind of cell have.
_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}

State = Sequence[Tensor]


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Layer):
    mode: str

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size else 0
        for param in self.parameters():
            init.uniform_(param, -bound, bound)

    def _project(self, suffix: str, input: Tensor) -> Tensor:
        return F.linear(input, getattr(self, f"weight_ih{suffix}"), getattr(self, f"bias_ih{suffix}", None))

    def _recurrent_weights(self, suffix: str) -> list[Tensor | None]:
        return [getattr(self, name + suffix, None) for name in ("weight_hh", "bias_hh", "weight_hr")]

    def _start(self, given: Any, shapes: list[tuple[int, ...]], input: Tensor) -> State:
        if given is None:
            return [input.new_zeros(shape) for shape in shapes]
        state = list(given) if self.mode == "LSTM" else [given]
        for part, shape in zip(state, shapes, strict=True):
            if part.shape != shape:
                raise RuntimeError(f"Expected hidden size {shape}, got {list(part.shape)}")
        return state

    def _joined(self, state: State) -> Any:
        return tuple(state) if self.mode == "LSTM" else state[0]


class RNNCellBase(_Recurrent, layers.RNNCellBase):
    def _build(self, given: dict[str, Any]) -> None:
        self.mode = getattr(type(self), "mode", None) or _plain_mode(self.nonlinearity)
        self.bias = given["bias"]
        rows = _GATES[self.mode] * self.hidden_size
        self._add_parameter("weight_ih", given, rows, self.input_size)
        self._add_parameter("weight_hh", given, rows, self.hidden_size)
        for name in ("bias_ih", "bias_hh"):
            self._add_parameter(name, given, rows, wanted=self.bias)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        check_rank(self, input, (1, 2))
        state = self._start(hx, [(*input.shape[:-1], self.hidden_size)] * (1 + (self.mode == "LSTM")), input)
        return self._joined(_step(self.mode, self._project("", input), self.weight_hh, self.bias_hh, None, *state))


class RNNCell(RNNCellBase):
    """One step of an Elman network."""


class GRUCell(RNNCellBase):
    """One step of a gated recurrent unit."""

    mode = "GRU"


class LSTMCell(RNNCellBase):
    """One step of a long short-term memory."""

    mode = "LSTM"


class RNNBase(_Recurrent, layers.RNNBase):
    dropout: float

    def _build(self, given: dict[str, Any]) -> None:
        hidden, projection = self.hidden_size, self.proj_size
        if hidden <= 0 or self.num_layers <= 0:
            raise ValueError("hidden_size and num_layers must be greater than zero")
        if not 0 <= self.dropout <= 1:
            raise ValueError("dropout should be a number in range [0, 1]")
        if projection and not (self.mode == "LSTM" and 0 < projection < hidden):
            raise ValueError("proj_size is for LSTM, and has to be smaller than hidden_size")
        self.bias, self.dropout = given["bias"], float(self.dropout)
        rows, width = _GATES[self.mode] * hidden, projection or hidden
        self._all_weights: list[list[str]] = []
        for level in range(self.num_layers):
            for suffix in self._suffixes(level):
                columns = width * (1 + bool(self.bidirectional)) if level else self.input_size
                shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, columns), "weight_hh": (rows, width)}
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
                shapes |= {"weight_hr": (projection, hidden)} if projection else {}
                for name, shape in shapes.items():
                    self._add_parameter(name + suffix, given, *shape)
                self._all_weights.append([name + suffix for name in shapes])
        self.reset_parameters()

    def _suffixes(self, level: int) -> list[str]:
        return [f"_l{level}", f"_l{level}_reverse"] if self.bidirectional else [f"_l{level}"]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """The weights need no special layout here."""

    def _sweep(self, suffix: str, rows: Tensor, counts: list[int], state: State) -> tuple[Tensor, State]:
        """Runs one cell over packed rows, of which `counts` belong to each step."""
        steps, weights = self._project(suffix, rows).split(counts), self._recurrent_weights(suffix)
        outputs = list(steps)
        for step in range(len(steps))[:: -1 if suffix.endswith("reverse") else 1]:
            active = counts[step]
            if active == counts[0]:
                state = made = _step(self.mode, steps[step], *weights, *state)
            else:
                # The sequences that do not reach this step keep their state.
                made = _step(self.mode, steps[step], *weights, *(part[:active] for part in state))
                state = [cat([new, old[active:]]) for new, old in zip(made, state, strict=True)]
            outputs[step] = made[0]
        return cat(outputs), state

    def _run(self, rows: Tensor, counts: list[int], initial: State) -> tuple[Tensor, State]:
        if rows.shape[-1] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {rows.shape[-1]}"
            )
        finals: list[State] = []
        for level in range(self.num_layers):
            rows = F.dropout(rows, self.dropout, self.training) if level else rows
            outputs = []
            for suffix in self._suffixes(level):
                output, state = self._sweep(suffix, rows, counts, [part[len(finals)] for part in initial])
                outputs.append(output)
                finals.append(state)
            rows = cat(outputs, 1) if self.bidirectional else outputs[0]
        return rows, [stack(parts) for parts in zip(*finals, strict=True)]

    def _initial(self, given: Any, batch: tuple[int, ...], input: Tensor) -> State:
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]
        return self._start(given, [(len(self._all_weights), *batch, width) for width in widths], input)

    def _forward_packed(self, input: PackedSequence, hx: Any) -> Any:
        def reorder(state: State, order: Tensor | None) -> State:
            return state if order is None else [part.index_select(1, order) for part in state]

        counts = input.batch_sizes.tolist()
        initial = reorder(self._initial(hx, (counts[0],), input.data), input.sorted_indices)
        rows, state = self._run(input.data, counts, initial)
        return input._replace(data=rows), self._joined(reorder(state, input.unsorted_indices))

    def forward(self, input: Any, hx: Any = None) -> Any:
        """Gives the outputs of the last layer, and the final state of each."""
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        check_rank(self, input, (2, 3))
        sequence = input.transpose(0, 1) if self.batch_first and input.ndim == 3 else input
        if len(sequence) == 0:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        initial = self._initial(hx, sequence.shape[1:-1], input)
        if input.ndim == 2:
            rows, state = self._run(input, [1] * len(input), [part.unsqueeze(1) for part in initial])
            return rows, self._joined([part.squeeze(1) for part in state])
        length, batch, _ = sequence.shape
        rows, state = self._run(sequence.flatten(0, 1), [batch] * length, initial)
        output = rows.unflatten(0, (length, batch))
        return output.transpose(0, 1) if self.batch_first else output, self._joined(state)


class RNN(RNNBase):
    """Layers of Elman cells over a sequence."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class GRU(RNNBase):
    """Layers of gated recurrent units over a sequence."""

    mode = "GRU"


class LSTM(RNNBase):
    """Layers of long short-term memory over a sequence."""

    mode = "LSTM"
