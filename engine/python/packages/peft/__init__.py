"""LoRA for the models of Brazier's `transformers`, under peft's names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, Self

from torch import nn
from torch._absent import absent
from torch._link import Remote, request
from transformers import PreTrainedModel
from transformers._library import Record, Source, call, library, source_of, wait_for, write_files

__getattr__ = absent(__name__)
__version__ = "0.18.0+brazier"


class TaskType(StrEnum):
    CAUSAL_LM = "CAUSAL_LM"
    FEATURE_EXTRACTION = "FEATURE_EXTRACTION"
    QUESTION_ANS = "QUESTION_ANS"
    SEQ_2_SEQ_LM = "SEQ_2_SEQ_LM"
    SEQ_CLS = "SEQ_CLS"
    TOKEN_CLS = "TOKEN_CLS"


class LoraConfig(Record):
    """`r`, `lora_alpha`, `lora_dropout`, `use_rslora`, `target_modules`, `modules_to_save` and `task_type`."""


def _checked(model: Any) -> PreTrainedModel:
    if not isinstance(model, PreTrainedModel):
        raise NotImplementedError(f"Brazier's peft adapts the models of transformers, and not a {type(model).__name__}")
    model._share_settings()
    return model


class PeftModel(nn.Module):
    """A model with adapters. What it lacks, such as `generate`, is the model's."""

    def __init__(self, model: PreTrainedModel, remote: Remote) -> None:
        super().__init__()
        model._mirror()
        self._remote, self.base_model = remote, nn.ModuleDict({"model": model})
        self.training = model.training

    @classmethod
    def from_pretrained(cls, model: PreTrainedModel, model_id: Source, **options: Any) -> Self:
        """The adapters are frozen unless `is_trainable`."""
        given = (_checked(model)._remote, source_of(model_id), options)
        return cls(model, wait_for(library()[0], "PeftModel.from_pretrained", *given))

    def __getattr__(self, name: str) -> Any:
        if name == "base_model" or name.startswith("_"):
            return super().__getattr__(name)
        return getattr(self.get_base_model(), name)

    def get_base_model(self) -> PreTrainedModel:
        return self.base_model["model"]

    def forward(self, *args: Any, **inputs: Any) -> Any:
        return self.get_base_model()(*args, **inputs)

    def get_nb_trainable_parameters(self) -> tuple[int, int]:
        trainable, whole = call(self._remote, "get_nb_trainable_parameters")
        return trainable, whole

    def print_trainable_parameters(self) -> None:
        trainable, whole = self.get_nb_trainable_parameters()
        print(f"trainable params: {trainable:,} || all params: {whole:,} || trainable%: {100 * trainable / whole:.4f}")

    @contextmanager
    def disable_adapter(self) -> Iterator[None]:
        adapters = [part._remote for part in self.modules() if part._get_name() == "LoraLinear"]
        try:
            for adapter in adapters:
                request("writeMember", adapter, "disable_adapters", True)
            yield
        finally:
            for adapter in adapters:
                request("writeMember", adapter, "disable_adapters", False)

    def _without_adapters(self, method: str) -> PreTrainedModel:
        call(self._remote, method)
        self.get_base_model()._mirror()
        return self.get_base_model()

    def merge_and_unload(self) -> PreTrainedModel:
        return self._without_adapters("merge_and_unload")

    def unload(self) -> PreTrainedModel:
        return self._without_adapters("unload")

    def save_pretrained(self, save_directory: Source) -> None:
        write_files(save_directory, wait_for(self._remote, "save_pretrained"))


def get_peft_model(model: PreTrainedModel, peft_config: LoraConfig) -> PeftModel:
    """Freezes the model, and puts adapters beside its linear layers."""
    settings = {name: sorted(each) if isinstance(each, set) else each for name, each in peft_config.items()}
    is_frozen = settings.pop("inference_mode", False)
    adapted = PeftModel(model, call(library()[0], "get_peft_model", _checked(model)._remote, settings))
    return adapted.requires_grad_(False) if is_frozen else adapted
