"""The engine's models, as modules that share their tensors."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch._link import Function, Remote, request

from ._generation import DynamicCache, GenerationConfig
from ._library import DOWNLOAD_OPTIONS, Record, Source, call, library, load, wait_for, write_files

_LOADING_OPTIONS = DOWNLOAD_OPTIONS | {
    *("attn_implementation", "low_cpu_mem_usage", "trust_remote_code", "use_safetensors"),
    *("ignore_mismatched_sizes", "quantization", "variant"),
}
_OPTIONAL_OUTPUTS = ("loss", "hidden_states", "attentions", "past_key_values", "pooler_output", "scores", "logits")


class PretrainedConfig(Record):
    """The settings of a config.json."""

    @classmethod
    def _of(cls, settings: dict[str, Any]) -> Self:
        config = cls(settings)
        if names := config.get("id2label"):
            config.update(id2label={int(number): name for number, name in names.items()}, num_labels=len(names))
        return config

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Source, **options: Any) -> Self:
        settings = {name: options.pop(name) for name in list(options) if name not in _LOADING_OPTIONS}
        return cls._of(load("AutoConfig", pretrained_model_name_or_path, options | {"config": settings or None}))


def config_class(name: str, model: str) -> type[PretrainedConfig]:
    """Such as `LlamaConfig`, which has the defaults of `LlamaModel`."""

    def fill(self: PretrainedConfig, settings: Any = (), /, **given: Any) -> None:
        self.update(dict(settings) or PretrainedConfig._of(call(library()[0], "configOf", model, given)))

    return type(name, (PretrainedConfig,), {"__init__": fill})


class ModelOutput(Record):
    """Its entries can also be had by position, the loss first."""

    @classmethod
    def _of(cls, given: dict[str, Any]) -> Self:
        entries = sorted(given.items(), key=lambda entry: entry[0] != "loss")
        return cls({name: tuple(x) if isinstance(x, list) else x for name, x in entries if x is not None})

    def __getattr__(self, name: str) -> Any:
        return self.get(name) if name in _OPTIONAL_OUTPUTS else super().__getattr__(name)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


class Part(nn.Module):
    """A module inside a model. It holds its tensors and can be called, but the model's own call does not pass here."""

    def __init__(self, model: Remote, path: str, name: str, details: str) -> None:
        super().__init__()
        self._remote: Remote = call(model, "get_submodule", path)
        self._kind, self._details = name, details

    def _get_name(self) -> str:
        return self._kind

    def extra_repr(self) -> str:
        return self._details

    def forward(self, *args: Any, **inputs: Any) -> Any:
        result = call(self._remote, "", *args, *([inputs] if inputs else []))
        return ModelOutput._of(result) if isinstance(result, dict) else result

    def _items(self) -> list[nn.Module]:
        if self._kind not in ("ModuleList", "Sequential"):
            raise TypeError(f"a {self._kind} is no list of modules")
        return list(self._modules.values())

    def __getitem__(self, index: Any) -> Any:
        return self._modules[index] if isinstance(index, str) else self._items()[index]

    def __len__(self) -> int:
        return len(self._items())

    def __bool__(self) -> bool:
        return True

    def train(self, mode: bool = True) -> Self:
        call(self._remote, "train", mode)
        for module in self.modules():
            vars(module)["training"] = mode
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # The engine's model holds the same buffers, so they are changed in place, as parameters are.
        for buffer in self.buffers(recurse=False):
            if (changed := fn(buffer)) is not buffer:
                buffer.data = changed
        buffers = dict(self._buffers)
        super()._apply(fn, recurse)
        self._buffers.update(buffers)
        return self

    def _refuse_hooks(self) -> None:
        if not isinstance(self, PreTrainedModel):
            raise NotImplementedError("hooks inside a pretrained model would not run: use output_hidden_states=True")

    def _add_forward_hook(self, *args: Any) -> Any:
        self._refuse_hooks()
        return super()._add_forward_hook(*args)

    def register_full_backward_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_hooks()
        return super().register_full_backward_hook(*args, **kwargs)

    def register_full_backward_pre_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_hooks()
        return super().register_full_backward_pre_hook(*args, **kwargs)

    register_backward_hook = register_full_backward_hook

    def _setting(self, name: str) -> Any:
        """A number, a flag or a word of the engine's module, such as `in_features` or a dropout's `p`."""
        return (
            None if name.startswith("_") or "_remote" not in vars(self) else request("readSetting", self._remote, name)
        )

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if (setting := self._setting(name)) is None:
                raise
            return setting

    def __setattr__(self, name: str, value: Any) -> None:
        is_member = any(name in vars(self).get(table, ()) for table in ("_modules", "_parameters", "_buffers"))
        if is_member or (name == "forward" and not isinstance(self, PreTrainedModel)):
            raise NotImplementedError(f"{name} is part of a pretrained model, and cannot be replaced: write into it")
        if self._setting(name) is not None:
            request("writeMember", self._remote, name, value)
            if name != "training":
                return
        super().__setattr__(name, value)


class PreTrainedModel(Part):
    # The engine's class that loads it.
    _loader = "AutoModel"

    def __init__(self, config: dict[str, Any] | Remote) -> None:
        """With newly initialised weights."""
        remote = config if isinstance(config, Remote) else call(library()[0], "build", self._loader, config)
        super().__init__(remote, "", "", "")
        self.config = PretrainedConfig._of(request("readMember", remote, "config"))
        self._shared = deepcopy(dict(self.config))
        self.generation_config = GenerationConfig(request("readMember", remote, "generation_config") or {})
        self._mirror()

    def _mirror(self) -> None:
        """Takes over the modules and the tensors that the engine's model has now."""
        remote = self._remote
        ((_, self._kind, self._details), *modules), tensors = request("outlineOf", remote)
        self.__dict__.update(_modules={}, _parameters={}, _buffers={})
        for path, name, details in modules:
            parent, _, own = path.rpartition(".")
            # A name such as `layer.0` may be that of a plain list's item.
            self._holder(parent)._modules[own] = Part(remote, path, name, details)
        for tensor, is_parameter, is_persistent, names in tensors:
            for parent, _, own in (name.rpartition(".") for name in names):
                if is_parameter:
                    self._holder(parent).register_parameter(own, tensor._become(nn.Parameter))
                else:
                    self._holder(parent).register_buffer(own, tensor, is_persistent)
        self.train(self._setting("training"))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(config)

    def _holder(self, path: str) -> nn.Module:
        module: Any = self
        for name in filter(None, path.split(".")):
            module = module._modules.setdefault(name, nn.ModuleList())
        return module

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: Source,
        *,
        config: dict[str, Any] | None = None,
        device_map: Any = None,
        dtype: torch.dtype | str | None = None,
        torch_dtype: torch.dtype | str | None = None,
        **options: Any,
    ) -> Self:
        """Other keywords replace the config's settings. `quantization` is "int8" or "int4". The dtype is float32 unless given."""
        if options.keys() & {"quantization_config", "load_in_4bit", "load_in_8bit"}:
            raise NotImplementedError('Brazier has no bitsandbytes: pass quantization="int4" or "int8"')
        settings = {name: options.pop(name) for name in list(options) if name not in _LOADING_OPTIONS}
        place = device_map[""] if isinstance(device_map, dict) else device_map
        if place == "auto":
            place = "cuda" if torch.cuda.is_available() else "cpu"
        options |= {
            "config": {**(config or {}), **settings} or None,
            "device": torch.get_default_device() if place is None else torch.device(place),
            "dtype": dtype or torch_dtype,
        }
        return cls(load(cls._loader, pretrained_model_name_or_path, options))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def num_parameters(self, only_trainable: bool = False) -> int:
        return sum(weight.numel() for weight in self.parameters() if weight.requires_grad or not only_trainable)

    def get_memory_footprint(self) -> int:
        return int(call(self._remote, "get_memory_footprint"))

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs: Any = None) -> None:
        call(self._remote, "gradient_checkpointing_enable")

    def gradient_checkpointing_disable(self) -> None:
        call(self._remote, "gradient_checkpointing_disable")

    def _share_settings(self) -> None:
        request("writeMember", self._remote, "generation_config", self.generation_config)
        if changed := {name: value for name, value in self.config.items() if self._shared.get(name) != value}:
            request("changeConfig", self._remote, changed)
            self._shared = deepcopy(dict(self.config))

    def save_pretrained(self, save_directory: Source) -> None:
        self._share_settings()
        write_files(save_directory, wait_for(self._remote, "save_pretrained"))

    def forward(
        self,
        *args: Any,
        past_key_values: DynamicCache | None = None,
        use_cache: bool | None = None,
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> Any:
        """There is a cache only if one is given, or asked for with `use_cache`."""
        self._share_settings()
        cache = DynamicCache() if use_cache and past_key_values is None else past_key_values
        output = super().forward(*args, **inputs, **({"past_key_values": cache._remote} if cache else {}))
        if cache:
            output["past_key_values"] = cache
        return output.to_tuple() if return_dict is False else output

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: list[Any] | None = None,
        stopping_criteria: list[Any] | None = None,
        streamer: Any = None,
        **options: Any,
    ) -> Any:
        self._share_settings()
        options = {**(generation_config or {}), **options}
        options |= {name: options[name]._remote for name in ("past_key_values", "tokenizer") if options.get(name)}
        options["logits_processor"] = [Function(process) for process in logits_processor or ()]
        options["stopping_criteria"] = [Function(_with_no_scores(criteria)) for criteria in stopping_criteria or ()]
        if streamer:
            options["streamer"] = {"put": Function(_feeding(streamer)), "end": Function(streamer.end)}
        result = wait_for(self._remote, "generate", inputs, options)
        if isinstance(result, Tensor):
            return result
        if remote := result.get("past_key_values"):
            result["past_key_values"] = DynamicCache(remote=remote)
        return ModelOutput._of(result)


def _with_no_scores(criteria: Callable[..., Any]) -> Callable[[Tensor], Any]:
    return lambda input_ids: criteria(input_ids, None)


def _feeding(streamer: Any) -> Callable[[list[list[int]]], None]:
    """A streamer gets the prompt as [batch, tokens], and then [batch] for each step."""
    has_started = False

    def put(rows: list[list[int]]) -> None:
        nonlocal has_started
        tokens = torch.tensor(rows, device="cpu")
        streamer.put(tokens[:, 0] if has_started else tokens)
        has_started = True

    return put
