"""Brazier's models under transformers' names, for loading, tokenizing and `generate`."""

from __future__ import annotations

import random
import sys
from typing import Any

import torch

from ._generation import (
    DynamicCache,
    GenerationConfig,
    LogitsProcessor,
    LogitsProcessorList,
    StoppingCriteria,
    StoppingCriteriaList,
    TextIteratorStreamer,
    TextStreamer,
)
from ._library import library
from ._models import PretrainedConfig, PreTrainedModel, config_class
from ._tokenizers import BatchEncoding, PreTrainedTokenizer, WhisperProcessor

__version__ = "5.0.0+brazier"
__all__ = [
    "AutoConfig",
    "AutoProcessor",
    "AutoTokenizer",
    "BatchEncoding",
    "DynamicCache",
    "GenerationConfig",
    "LogitsProcessor",
    "LogitsProcessorList",
    "PreTrainedModel",
    "PreTrainedTokenizer",
    "PretrainedConfig",
    "StoppingCriteria",
    "StoppingCriteriaList",
    "TextIteratorStreamer",
    "TextStreamer",
    "WhisperProcessor",
    "set_seed",
]

AutoConfig = PretrainedConfig
AutoProcessor = WhisperProcessor
AutoTokenizer = PreTrainedTokenizer


def set_seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def __getattr__(name: str) -> Any:
    """The Auto classes and the models are those that the engine has. One class reads every tokenizer.json."""
    if name.endswith(("Tokenizer", "TokenizerFast")):
        return PreTrainedTokenizer
    if name[0].isupper() and ("Model" in name or "For" in name) and name in library()[1]:
        return globals().setdefault(name, type(name, (PreTrainedModel,), {"_loader": name}))
    if name.endswith("Config") and (model := f"{name.removesuffix('Config')}Model") in library()[1]:
        return globals().setdefault(name, config_class(name, model))
    raise AttributeError(f"Brazier does not have transformers.{name}", name=name, obj=sys.modules[__name__])
