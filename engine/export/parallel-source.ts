/** The Python that a tensor-parallel export needs beside PyTorch's own styles. */
export const PARALLEL_SOURCE = `"""What tensor parallelism needs beside PyTorch's own styles.

Between a column-wise layer and a row-wise one, activations are DTensors with their whole
shapes, so the model's code is the same with and without a mesh.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.distributed.tensor.parallel import ParallelStyle
from torch.overrides import TorchFunctionMode


def regroup(tensor: Tensor, dim: int, outer: int, inner: int) -> Tensor:
    """Reorders a dimension from [outer, inner, rest] to [inner, outer, rest]."""
    grouped = tensor.unflatten(dim, (outer, inner, -1))
    return grouped.transpose(dim, dim + 1).flatten(dim, dim + 2)


def replicated(tensor: Tensor, mesh: DeviceMesh) -> DTensor:
    if isinstance(tensor, DTensor):
        return tensor
    return DTensor.from_local(tensor, mesh, [Replicate()], run_check=False)


class Layouts(ParallelStyle):
    """Places a module's parameters, its input and its output. Other parameters are replicated.

    With a split_factor, the cut dimension is that many blocks, such as query, key and value, and
    each rank gets its part of every block. The rows are reordered for that; see original_order.
    """

    def __init__(
        self,
        parameters: dict[str, Placement],
        input_layout: Placement | None = None,
        output_layout: Placement | None = None,
        split_factor: int = 1,
    ) -> None:
        super().__init__()
        self.parameters = parameters
        self.input_layout = input_layout
        self.output_layout = output_layout
        self.split_factor = split_factor

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        self.place(module, device_mesh)
        return distribute_module(module, device_mesh, None, self._enter, self._leave)

    def place(self, module: nn.Module, device_mesh: DeviceMesh) -> None:
        module.regrouped = {}
        for name, placement in self.parameters.items():
            old = module.get_parameter(name)
            data = old.detach()
            if self.split_factor > 1 and isinstance(placement, Shard):
                data = regroup(data, placement.dim, self.split_factor, device_mesh.size())
                module.regrouped[name] = (placement.dim, device_mesh.size(), self.split_factor)
            shards = distribute_tensor(data, device_mesh, [placement])
            module.register_parameter(name, nn.Parameter(shards, old.requires_grad))

    def _enter(self, _: nn.Module, inputs: tuple[Any, ...], mesh: DeviceMesh) -> tuple[Any, ...]:
        first = replicated(inputs[0], mesh)
        if self.input_layout is not None:
            first = first.redistribute(mesh, [self.input_layout])
        return (first, *inputs[1:])

    def _leave(self, _: nn.Module, output: DTensor, mesh: DeviceMesh) -> Tensor:
        if self.split_factor > 1:
            local = output.redistribute(mesh, [Shard(output.ndim - 1)]).to_local()
            blocks = local.unflatten(-1, (self.split_factor, -1))
            output = DTensor.from_local(blocks, mesh, [Shard(output.ndim)]).flatten(-2)
        if self.output_layout is None:
            return output
        output = output.redistribute(mesh, [self.output_layout])
        return output.to_local() if self.output_layout.is_replicate() else output


class PairwiseAttention(ParallelStyle):
    """Cuts nn.MultiheadAttention by heads. It then gives None for the attention weights."""

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        names = [name for name, _ in module.named_parameters(recurse=False)]
        Layouts(dict.fromkeys(names, Shard(0)), split_factor=3).place(module, device_mesh)
        Layouts({"weight": Shard(1)}, Shard(-1), Replicate())._apply(module.out_proj, device_mesh)
        module.forward = partial(attend_by_heads, module, device_mesh)
        return module


def attend_by_heads(
    module: nn.MultiheadAttention,
    mesh: DeviceMesh,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, None]:
    """nn.MultiheadAttention's forward pass, over each rank's own heads."""
    weights = module.in_proj_weight.to_local().chunk(3)
    bias = module.in_proj_bias
    biases = (None, None, None) if bias is None else bias.to_local().chunk(3)
    heads = []
    for x, weight, own_bias in zip((query, key, value), weights, biases, strict=True):
        whole = replicated(x, mesh).full_tensor(grad_placements=[Partial()])
        projected = F.linear(whole if module.batch_first else whole.transpose(0, 1), weight, own_bias)
        local = projected.unflatten(-1, (-1, module.head_dim)).transpose(1, 2)
        heads.append(DTensor.from_local(local, mesh, [Shard(1)]))
    masks = []
    if attn_mask is not None:
        masks.append(attn_mask.unflatten(0, (-1, module.num_heads)) if attn_mask.ndim == 3 else attn_mask)
    if key_padding_mask is not None:
        masks.append(key_padding_mask[:, None, None])
    added = [torch.where(x, float("-inf"), 0.0) if x.dtype == torch.bool else x for x in masks]
    mask = sum(added).to(query.dtype) if added else None
    mixed = attend(mesh, *heads, attn_mask=mask, dropout_p=module.dropout if module.training else 0.0)
    output = module.out_proj(mixed.transpose(1, 2).flatten(2))
    return output if module.batch_first else output.transpose(0, 1), None


def original_order(model: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Undoes the reordering of Layouts in a state dict of whole tensors."""
    restored = dict(weights)
    for path, module in model.named_modules():
        for name, grouping in getattr(module, "regrouped", {}).items():
            key = f"{path}.{name}" if path else name
            restored[key] = regroup(weights[key], *grouping)
    return restored


def sharded_order(model: nn.Module, name: str, tensor: Tensor) -> Tensor:
    """Reorders a whole tensor as Layouts has reordered the parameter of that name."""
    path, _, own_name = name.rpartition(".")
    grouping = getattr(model.get_submodule(path), "regrouped", {}).get(own_name)
    if grouping is None:
        return tensor
    dim, ranks, blocks = grouping
    return regroup(tensor, dim, blocks, ranks)


def settled_gradients(parameters: Iterable[nn.Parameter]) -> list[Tensor]:
    """The gradients, with no sum pending."""
    trained = [parameter for parameter in parameters if parameter.grad is not None]
    for parameter in trained:
        if isinstance(parameter, DTensor):
            parameter.grad = parameter.grad.redistribute(placements=parameter.placements)
    return [parameter.grad for parameter in trained]


def clip_grad_norm_(parameters: Iterable[nn.Parameter], max_norm: float, norm_type: float = 2) -> None:
    """PyTorch's own cannot mix DTensors with plain tensors, or two meshes."""
    grads = settled_gradients(parameters)
    norms = [torch.linalg.vector_norm(grad, norm_type) for grad in grads]
    whole = torch.stack([x.full_tensor() if isinstance(x, DTensor) else x for x in norms])
    factor = (max_norm / (torch.linalg.vector_norm(whole, norm_type) + 1e-6)).clamp(max=1)
    for grad in grads:
        (grad.to_local() if isinstance(grad, DTensor) else grad).mul_(factor)


def clip_grad_value_(parameters: Iterable[nn.Parameter], clip_value: float) -> None:
    for grad in settled_gradients(parameters):
        grad.clamp_(-clip_value, clip_value)


def split_blocks(whole: DTensor, parts: int, dim: int) -> list[DTensor] | None:
    """Splits a fused projection with no communication, if each rank has a part of each block."""
    placement = whole.placements[0]
    if getattr(placement, "split_factor", 1) != parts or parts == 1:
        return None
    if placement.dim != dim % whole.ndim:
        return None
    pieces = whole.to_local().chunk(parts, dim)
    return [DTensor.from_local(x, whole.device_mesh, [Shard(placement.dim)]) for x in pieces]


def attend(mesh: DeviceMesh, *inputs: Tensor, **options: Any) -> DTensor:
    """Attention over each rank's own heads, by whichever kernel the device has."""
    by_heads = all(x.ndim == 4 and x.shape[1] % mesh.size() == 0 for x in inputs)
    layout = [Shard(1) if by_heads else Replicate()]
    local = [replicated(x, mesh).redistribute(mesh, layout).to_local() for x in inputs]
    mask = options.get("attn_mask")
    if mask is not None:
        mask = replicated(mask, mesh).expand(*inputs[0].shape[:-1], inputs[1].shape[-2])
        options["attn_mask"] = mask.redistribute(mesh, layout).to_local()
    return DTensor.from_local(F.scaled_dot_product_attention(*local, **options), mesh, layout)


class ShardedOperators(TorchFunctionMode):
    """Keeps attention's heads on their ranks, and lets plain tensors meet DTensors."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        first = next((x for x in args if isinstance(x, DTensor)), None)
        if first is None:
            return func(*args, **kwargs)
        mesh = first.device_mesh
        if func is F.scaled_dot_product_attention:
            return attend(mesh, *args, **kwargs)
        if func in (Tensor.split, Tensor.chunk) and isinstance(args[1], int):
            dim = kwargs.get("dim", args[2] if len(args) > 2 else 0)
            parts = args[1] if func is Tensor.chunk else first.shape[dim] / args[1]
            if parts == int(parts) and (pieces := split_blocks(first, int(parts), dim)):
                return pieces
        if torch.is_grad_enabled():
            args = tuple(
                replicated(x, mesh) if isinstance(x, Tensor) and x.requires_grad else x
                for x in args
            )
        return func(*args, **kwargs)
`;
