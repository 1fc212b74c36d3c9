"""Data parallelism, over the one device and the one process that there are."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._absent import also_at
from .._tensor import Tensor
from ..utils._pytree import tree_map
from .modules.module import Module


class DataParallel(Module):
    """Moves the inputs to the module's device, and calls it."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module, self.device_ids, self.dim = module, device_ids, dim

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        first = next(self.module.parameters(), None)
        if first is not None and first.is_cuda:
            inputs, kwargs = tree_map(lambda leaf: leaf.cuda() if isinstance(leaf, Tensor) else leaf, (inputs, kwargs))
        return self.module(*inputs, **kwargs)


class DistributedDataParallel(DataParallel):
    """With one process, there are no gradients to average."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, **options: Any) -> None:
        super().__init__(module, device_ids, output_device)
        self.require_backward_grad_sync = True

    def no_sync(self) -> AbstractContextManager[None]:
        return nullcontext()


def data_parallel(module: Module, inputs: Any, device_ids: Any = None, **options: Any) -> Any:
    given = inputs if isinstance(inputs, tuple) else (inputs,)
    return DataParallel(module, device_ids)(*given, **options.get("module_kwargs") or {})


also_at(__name__, "data_parallel", "distributed")
