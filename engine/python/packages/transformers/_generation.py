"""What `generate` takes beside its inputs."""

from __future__ import annotations

from queue import Queue
from typing import Any, Self

from torch import Tensor
from torch._link import Remote

from ._library import Record, call, library
from ._tokenizers import PreTrainedTokenizer


class GenerationConfig(Record):
    """The settings that were given. Any other is None."""

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name.startswith("_") else self.get(name)


class LogitsProcessor:
    """Subclass it, and define `__call__(input_ids, scores)`, which gives new scores."""


class StoppingCriteria:
    """Subclass it, and define `__call__(input_ids, scores)`, which says which sequences have ended."""


class LogitsProcessorList(list[Any]):
    pass


class StoppingCriteriaList(list[Any]):
    pass


class DynamicCache:
    """The keys and values of the tokens so far. It needs no `config`."""

    def __init__(self, config: Any = None, *, remote: Remote | None = None) -> None:
        self._remote: Remote = remote or call(library()[0], "newCache")

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return int(call(self._remote, "get_seq_length"))

    def crop(self, max_length: int) -> None:
        call(self._remote, "crop", max_length)

    def reset(self) -> None:
        call(self._remote, "reset")


class TextStreamer:
    """Prints text as `generate` writes it. A subclass may define `on_finalized_text` instead."""

    def __init__(self, tokenizer: PreTrainedTokenizer, skip_prompt: bool = False, **decode_kwargs: Any) -> None:
        self.tokenizer, self.skip_prompt, self.decode_kwargs = tokenizer, skip_prompt, decode_kwargs
        self._ids: list[int] = []
        self._shown = 0

    def put(self, value: Tensor) -> None:
        if value.ndim > 1 and len(value) > 1:
            raise ValueError("TextStreamer only supports batch size 1")
        is_skipped = self.skip_prompt and not self._ids
        self._ids += value.flatten().tolist()
        if is_skipped:
            self._shown = len(self.tokenizer.decode(self._ids, **self.decode_kwargs).rstrip("\ufffd"))
        elif piece := self._take(call(self.tokenizer._remote, "decode_settled", self._ids, self.decode_kwargs)):
            self.on_finalized_text(piece)

    def end(self) -> None:
        piece = self._take(self.tokenizer.decode(self._ids, **self.decode_kwargs))
        self._ids, self._shown = [], 0
        self.on_finalized_text(piece, stream_end=True)

    def _take(self, text: str) -> str:
        piece = text[self._shown :]
        self._shown += len(piece)
        return piece

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        print(text, end="\n" if stream_end else "", flush=True)


class TextIteratorStreamer(TextStreamer):
    """Gives the text piece by piece, to a loop over it, while `generate` runs in another thread."""

    def __init__(
        self, tokenizer: PreTrainedTokenizer, skip_prompt: bool = False, timeout: float | None = None, **options: Any
    ) -> None:
        super().__init__(tokenizer, skip_prompt, **options)
        self.timeout = timeout
        self._pieces: Queue[str | None] = Queue()

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self._pieces.put(text)
        if stream_end:
            self._pieces.put(None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if (piece := self._pieces.get(timeout=self.timeout)) is None:
            raise StopIteration
        return piece
