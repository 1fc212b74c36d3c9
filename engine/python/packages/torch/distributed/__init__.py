"""A world of one process, in which every collective has only its own part to pass on."""

from __future__ import annotations

import os
from enum import Enum
from types import SimpleNamespace
from typing import Any

from .._absent import absent
from .._tensor import Tensor

__getattr__ = absent(__name__)

ReduceOp = Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX BAND BOR BXOR")
group = SimpleNamespace(WORLD=None)


class ProcessGroup:
    def __init__(self, backend: str) -> None:
        self.backend = backend

    def size(self) -> int:
        return 1

    def rank(self) -> int:
        return 0


class Work:
    """A collective, which has finished already."""

    def wait(self) -> bool:
        return True

    is_completed = wait

    def get_future(self) -> Work:
        return self


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return group.WORLD is not None


def is_torchelastic_launched() -> bool:
    return False


is_nccl_available = is_mpi_available = is_torchelastic_launched
is_gloo_available = is_available


def init_process_group(
    backend: str | None = None, init_method: Any = None, timeout: Any = None, world_size: int = -1, **options: Any
) -> None:
    size = int(os.environ.get("WORLD_SIZE", "1")) if world_size == -1 else world_size
    if size != 1:
        raise RuntimeError(f"Brazier's torch.distributed has one process, but the world size is {size}")
    if is_initialized():
        raise ValueError("trying to initialize the default process group twice!")
    group.WORLD = ProcessGroup(backend or "gloo")


def destroy_process_group(_: Any = None, /) -> None:
    group.WORLD = None


def _world() -> ProcessGroup:
    if not is_initialized():
        raise ValueError("Default process group has not been initialized, please make sure to call init_process_group.")
    world: ProcessGroup = group.WORLD
    return world


def new_group(ranks: Any = None, **options: Any) -> ProcessGroup:
    return _world()


def get_rank(group: Any = None) -> int:
    return _world().rank()


def get_world_size(group: Any = None) -> int:
    return _world().size()


def get_backend(group: Any = None) -> str:
    return _world().backend


def barrier(*args: Any, async_op: bool = False, **options: Any) -> Work | None:
    _world()
    return Work() if async_op else None


# With one rank, each of these leaves its tensor as it is.
all_reduce = reduce = broadcast = broadcast_object_list = barrier


def all_gather_into_tensor(output_tensor: Tensor, input_tensor: Tensor, *args: Any, **options: Any) -> Work | None:
    output_tensor.data.copy_(input_tensor.detach().reshape(output_tensor.shape))
    return barrier(**options)


def reduce_scatter_tensor(output: Tensor, input: Tensor, *args: Any, **options: Any) -> Work | None:
    return all_gather_into_tensor(output, input, **options)


all_to_all_single = reduce_scatter_tensor


def all_gather(tensor_list: list[Tensor], tensor: Tensor, *args: Any, **options: Any) -> Work | None:
    (only,) = tensor_list
    return all_gather_into_tensor(only, tensor, **options)


def gather(tensor: Tensor, gather_list: list[Tensor], *args: Any, **options: Any) -> Work | None:
    return all_gather(gather_list, tensor, **options)


def scatter(tensor: Tensor, scatter_list: list[Tensor], *args: Any, **options: Any) -> Work | None:
    (only,) = scatter_list
    return all_gather_into_tensor(tensor, only, **options)


def reduce_scatter(output: Tensor, input_list: list[Tensor], *args: Any, **options: Any) -> Work | None:
    return scatter(output, input_list, **options)


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    object_list[_world().rank()] = obj
