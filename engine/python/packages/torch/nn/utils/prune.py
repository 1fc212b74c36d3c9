"""Pruning. A tensor `name` becomes `name_orig` times the buffer `name_mask`, before each call of its module."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

from ..._absent import absent
from ..._functions import rand
from ..._tensor import Tensor
from ...generated.functions import cat, ones_like, rand_like
from ._norms import norm_except

__getattr__ = absent(__name__)


def _count(amount: float, among: int) -> int:
    """An int is a count, and a float a share."""
    if not 0 <= amount <= (among if isinstance(amount, Integral) else 1):
        raise ValueError(f"amount={amount} must be a count of at most {among}, or a float from 0 to 1")
    return int(amount) if isinstance(amount, Integral) else round(amount * among)


class BasePruningMethod:
    """Subclass it, and define `compute_mask`. What was pruned before stays so, and does not count."""

    PRUNING_TYPE = "unstructured"
    _tensor_name: str

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Any, inputs: Any = None) -> None:
        name = self._tensor_name
        setattr(module, name, getattr(module, f"{name}_mask") * getattr(module, f"{name}_orig"))

    def _narrowed(self, scores: Tensor, old: Tensor) -> Tensor:
        left: Any = ... if self.PRUNING_TYPE == "global" else old == 1
        if self.PRUNING_TYPE == "structured":
            dim = vars(self)["dim"] % old.ndim
            left = (*[slice(None)] * dim, norm_except(old, dim).flatten() != 0)
        mask = old.clone()
        mask[left] = self.compute_mask(scores[left], old[left]).to(old.dtype)
        return mask

    @classmethod
    def apply(
        cls, module: Any, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> BasePruningMethod:
        method: BasePruningMethod = cls(*args, **kwargs)
        tensor = getattr(module, name)
        method._tensor_name = name
        scores = (tensor if importance_scores is None else importance_scores).detach()
        if (old := module._buffers.get(f"{name}_mask")) is not None:
            key, earlier = next(each for each in _methods_of(module).items() if each[1]._tensor_name == name)
            together = earlier if isinstance(earlier, PruningContainer) else PruningContainer(earlier)
            together.add_pruning_method(method)
            method = module._forward_pre_hooks[key] = together
            mask = together.compute_mask(scores, old)
        else:
            mask = method.compute_mask(scores, ones_like(scores))
            module.register_parameter(f"{name}_orig", module._parameters.pop(name))
            module.register_forward_pre_hook(method)
        module.register_buffer(f"{name}_mask", mask)
        method(module)
        return method


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order. It is the hook of a tensor that was pruned more than once."""

    def __init__(self, *methods: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in methods:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"{type(method)} is not a BasePruningMethod subclass")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"this container prunes '{self._tensor_name}', not '{method._tensor_name}'")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, index: int) -> BasePruningMethod:
        return self._pruning_methods[index]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self[-1]._narrowed(t, default_mask)


class Identity(BasePruningMethod):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self.mask.to(default_mask.dtype)


class L1Unstructured(BasePruningMethod):
    def __init__(self, amount: float) -> None:
        self.amount = amount

    def _worth(self, t: Tensor) -> Tensor:
        return t.abs()

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        count = _count(self.amount, t.numel())
        if count == 0:
            return default_mask
        least = self._worth(t).flatten().topk(count, largest=False)[1]
        return default_mask.flatten().index_fill(0, least, 0).view_as(t)


class RandomUnstructured(L1Unstructured):
    def _worth(self, t: Tensor) -> Tensor:
        return -rand_like(t)


class LnStructured(BasePruningMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        self.amount, self.n, self.dim = amount, n, dim

    def _worth(self, t: Tensor) -> Tensor:
        return t.movedim(self.dim, 0).flatten(1).norm(self.n, 1)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if t.ndim < 2:
            raise ValueError(f"Structured pruning takes a tensor of several dimensions, not of shape {t.shape}")
        count = _count(self.amount, t.size(self.dim))
        if count == 0:
            return default_mask
        return default_mask.index_fill(self.dim, self._worth(t).topk(count, largest=False)[1], 0)


class RandomStructured(LnStructured):
    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount, None, dim)

    def _worth(self, t: Tensor) -> Tensor:
        return rand(t.size(self.dim)).to(t.device)


def _as_function(method: type[BasePruningMethod]) -> Any:
    def prune(module: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        method.apply(module, name, *args, **kwargs)
        return module

    return prune


identity, custom_from_mask = _as_function(Identity), _as_function(CustomFromMask)
l1_unstructured, random_unstructured = _as_function(L1Unstructured), _as_function(RandomUnstructured)
ln_structured, random_structured = _as_function(LnStructured), _as_function(RandomStructured)


def global_unstructured(
    parameters: Iterable[tuple[Any, str]], pruning_method: Any, importance_scores: Any = None, **kwargs: Any
) -> None:
    """Prunes as if all these tensors were one."""
    places = list(parameters)
    scores = [(importance_scores or {}).get(place, getattr(*place)).detach() for place in places]
    old = [getattr(owner, f"{name}_mask", ones_like(x)) for (owner, name), x in zip(places, scores, strict=True)]
    whole = pruning_method(**kwargs)._narrowed(*(cat([x.flatten() for x in each]) for each in (scores, old)))
    for place, mask in zip(places, whole.split([x.numel() for x in scores]), strict=True):
        custom_from_mask(*place, mask.view_as(getattr(*place)))


def _methods_of(module: Any) -> dict[int, BasePruningMethod]:
    return {key: hook for key, hook in module._forward_pre_hooks.items() if isinstance(hook, BasePruningMethod)}


def is_pruned(module: Any) -> bool:
    return any(map(_methods_of, module.modules()))


def remove(module: Any, name: str) -> Any:
    """Makes the pruning permanent."""
    for key, method in _methods_of(module).items():
        if method._tensor_name == name:
            del module._forward_pre_hooks[key]
            parameter = module._parameters.pop(f"{name}_orig")
            parameter.data = parameter.data * module._buffers.pop(f"{name}_mask")
            setattr(module, name, parameter)
            return module
    raise ValueError(f"Parameter '{name}' of module {module} has to be pruned before pruning can be removed")
