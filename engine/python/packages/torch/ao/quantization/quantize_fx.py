"""Quantization of a traced model, after it has seen typical inputs."""

from __future__ import annotations

import copy
from typing import Any

from ..._absent import absent
from ..._link import request
from ..._programs import Program, Source
from ...nn import Module
from .qconfig import QConfigMapping

__getattr__ = absent(__name__)


def prepare_fx(model: Module, qconfig_mapping: Any, example_inputs: Any, **options: Any) -> Program:
    """Traces a model, folds its batch norms, and adds observers. Call the result on typical inputs."""
    mapping = QConfigMapping.from_dict(qconfig_mapping) if isinstance(qconfig_mapping, dict) else qconfig_mapping
    given = tuple(example_inputs) if isinstance(example_inputs, (tuple, list)) else (example_inputs,)
    source = Source(copy.deepcopy(model), given, {})
    chosen = {path: mapping._find(source.root, path) for path, _ in source.root.named_modules()}
    distinct = list({id(each): each for each in chosen.values() if each is not None}.values())
    places = [[path, None if each is None else distinct.index(each)] for path, each in chosen.items()]
    return Program(request("prepareFx", source.remote, source.examples, distinct, places), source)


def convert_fx(graph_module: Program, **options: Any) -> Program:
    """The quantized model. It is compiled, so each layer is fused with what follows it."""
    if not isinstance(graph_module, Program):
        raise ValueError(f"convert_fx: expected the result of prepare_fx, but got {type(graph_module).__name__}")
    return Program(request("convertFx", graph_module._remote), graph_module._source)
