"""Text to token ids and back, and sound to Whisper's features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch._link import Remote, request

from ._library import DOWNLOAD_OPTIONS, Record, Source, call, library, load

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_SETTINGS = {"chat_template", "model_max_length", "padding_side", "truncation_side"}
_SETTINGS |= {f"{role}_token_id" for role in _ROLES}
_TOKENS = {f"{role}_token" for role in _ROLES}
_BATCH_OPTIONS = ("max_length", "padding", "return_tensors", "truncation")


class BatchEncoding(Record):
    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Moves its tensors. A dtype is for those that are floats."""
        for name, value in self.items():
            moved = value.to(*args, **kwargs)
            self[name] = moved if value.is_floating_point() else value.to(moved.device)
        return self


def _listed(ids: Any) -> Any:
    return ids.tolist() if hasattr(ids, "tolist") else ids


class PreTrainedTokenizer:
    _remote: Remote

    def __init__(self, remote: Remote) -> None:
        vars(self)["_remote"] = remote

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Source, **options: Any) -> Self:
        settings = {name: options.pop(name) for name in list(options) if name in _SETTINGS | _TOKENS}
        tokenizer = cls(load("AutoTokenizer", pretrained_model_name_or_path, options))
        for name, value in settings.items():
            setattr(tokenizer, name, value)
        return tokenizer

    def __getattr__(self, name: str) -> Any:
        if name in _TOKENS:
            return self.special_tokens_map.get(name)
        if name in _SETTINGS or name == "special_tokens_map":
            return request("readMember", self._remote, name)
        raise AttributeError(f"Brazier's tokenizers do not have {name}", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _TOKENS:
            found = None if value is None else call(self._remote, "convert_tokens_to_ids", value)
            if found is None and value is not None:
                raise ValueError(f"{value!r} is not in the vocabulary, and Brazier cannot add tokens")
            name, value = f"{name}_id", found
        if name in _SETTINGS:
            request("writeMember", self._remote, name, value)
        else:
            vars(self)[name] = value

    def __call__(
        self,
        text: str | Sequence[str],
        text_pair: str | Sequence[str] | None = None,
        *,
        return_tensors: str | None = None,
        **options: Any,
    ) -> BatchEncoding:
        if return_tensors not in (None, "pt", "np"):
            raise ValueError(f'return_tensors must be "pt", "np" or None, not {return_tensors!r}')
        options = {name: value for name, value in options.items() if value is not None} | {"device": "cpu"}

        def encode(first: Any, second: Any) -> dict[str, Any]:
            return call(self._remote, "", first, options if second is None else options | {"text_pair": second})

        if return_tensors:
            batch = encode(text, text_pair)
            return BatchEncoding({name: x.numpy() if return_tensors == "np" else x for name, x in batch.items()})
        if isinstance(text, str):
            return BatchEncoding({name: x[0].tolist() for name, x in encode(text, text_pair).items()})
        if options.get("padding") or not text:
            return BatchEncoding({name: x.tolist() for name, x in encode(text, text_pair).items()})
        seconds: Sequence[str | None] = [None] * len(text) if text_pair is None else text_pair
        rows = [encode(*pair) for pair in zip(text, seconds, strict=True)]
        return BatchEncoding({name: [row[name][0].tolist() for row in rows] for name in rows[0]})

    def encode(self, text: str, text_pair: str | None = None, **options: Any) -> Any:
        return self(text, text_pair, **options)["input_ids"]

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, **options: Any) -> Any:
        ids = _listed(token_ids)
        if isinstance(ids, list) and ids and isinstance(_listed(ids[0]), list):
            return self.batch_decode(ids, skip_special_tokens, **options)
        return call(self._remote, "decode", ids, options | {"skip_special_tokens": skip_special_tokens})

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, **options: Any) -> list[str]:
        return [self.decode(ids, skip_special_tokens, **options) for ids in _listed(sequences)]

    def tokenize(self, text: str) -> list[str]:
        return call(self._remote, "tokenize", text)

    def convert_tokens_to_ids(self, tokens: str | Sequence[str]) -> Any:
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        found = call(self._remote, "convert_tokens_to_ids", tokens)
        return self.unk_token_id if found is None else found

    def convert_ids_to_tokens(self, ids: Any) -> Any:
        ids = _listed(ids)
        tokens = call(self._remote, "convert_ids_to_tokens", [ids] if isinstance(ids, int) else ids)
        return tokens[0] if isinstance(ids, int) else tokens

    def apply_chat_template(
        self, conversation: Sequence[Any], *, tokenize: bool = True, return_dict: bool = True, **options: Any
    ) -> Any:
        batching = {name: options.pop(name) for name in _BATCH_OPTIONS if name in options}
        text = call(self._remote, "apply_chat_template", conversation, options | {"tokenize": False})
        if not tokenize:
            return text
        batch = self(text, add_special_tokens=False, **batching)
        return batch if return_dict else batch["input_ids"]


class WhisperProcessor:
    """Whisper's features and its tokenizer."""

    def __init__(self, tokenizer: PreTrainedTokenizer, feature_size: int) -> None:
        self.tokenizer, self.feature_size = tokenizer, feature_size
        self.decode, self.batch_decode = tokenizer.decode, tokenizer.batch_decode

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Source, **options: Any) -> Self:
        shared = {name: value for name, value in options.items() if name in DOWNLOAD_OPTIONS}
        config = load("AutoConfig", pretrained_model_name_or_path, shared)
        if config["model_type"] != "whisper":
            raise NotImplementedError(f"Brazier has a processor only for Whisper, and not for {config['model_type']}")
        return cls(
            PreTrainedTokenizer.from_pretrained(pretrained_model_name_or_path, **options), config["num_mel_bins"]
        )

    def __call__(
        self, audio: Any, sampling_rate: int = 16000, return_tensors: str = "pt", truncation: bool = True
    ) -> BatchEncoding:
        """`audio` is one recording, or a list of them. Without `truncation`, all are padded to the longest."""
        if sampling_rate != 16000 or return_tensors != "pt":
            raise ValueError('Whisper takes sampling_rate=16000, and Brazier gives return_tensors="pt"')
        is_batch = torch.as_tensor(audio[0]).ndim > 0
        sounds = [torch.as_tensor(sound, dtype=torch.float32) for sound in (audio if is_batch else [audio])]
        length = max([480_000, *(0 if truncation else len(sound) for sound in sounds)])
        features = [call(library()[0], "audio.log_mel_spectrogram", x, self.feature_size, length) for x in sounds]
        mask = torch.stack([torch.arange(length // 160) * 160 < len(sound) for sound in sounds])
        return BatchEncoding(input_features=torch.stack(features), attention_mask=mask.long())
