"""Graphs of the engine's, as modules. `engine/python/services/programs.ts` makes and runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._link import Function, Remote, change_mode, request, state
from ._sharing import before_use
from ._tensor import Tensor
from .nn.modules.module import Module
from .utils._pytree import TreeSpec, tree_flatten, tree_unflatten


class Source:
    """A function that the engine has traced, and traces again for each size that it wants to know about."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = getattr(function, "_orig_mod", function)
        self.name = getattr(self.function, "__name__", type(self.function).__name__)
        leaves, self.arguments = tree_flatten((args, kwargs))
        self.examples = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self.leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.results: TreeSpec | None = None
        root = self.function if isinstance(self.function, Module) else getattr(self.function, "__self__", None)
        self.root = root if isinstance(root, Module) else Module()
        self._flags = {module: module.training for module in self.root.modules()}
        self._settings = state.mode.settings
        self._callback = Function(self._trace)
        tensors = [*self.root.named_parameters(), *self.root.named_buffers()]
        before_use([*self.examples, *(tensor for _, tensor in tensors)])
        paths = [path for path, _ in self.root.named_modules()]
        self.remote: Remote = request("source", self.name, self._callback, tensors, paths)

    def _trace(self, *inputs: Tensor) -> list[Any]:
        given = iter(inputs)
        args, kwargs = tree_unflatten((next(given) if leaf is Tensor else leaf for leaf in self.leaves), self.arguments)
        flags = {module: module.training for module in self._flags}
        was_capturing, state.is_capturing = state.is_capturing, True
        outer = change_mode(traces=True, autocast=self._settings.autocast)
        try:
            for module, flag in self._flags.items():
                module.training = flag
            leaves, self.results = tree_flatten(self.function(*args, **kwargs))
        finally:
            state.is_capturing = was_capturing
            change_mode(traces=outer.traces)
            for module, flag in flags.items():
                module.training = flag
        for leaf in leaves:
            if not isinstance(leaf, (Tensor, int, float, str, type(None))):
                raise RuntimeError(
                    f"{self.name} returns a {type(leaf).__name__}: only tensors and numbers can be traced"
                )
        return leaves

    def tensors_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        names = self.arguments.children[1].keys or ()
        leaves, spec = tree_flatten((args, {name: kwargs[name] for name in names if name in kwargs} | kwargs))
        outline = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        if spec != self.arguments or outline != self.leaves:
            raise RuntimeError(f"{self.name} was traced with the arguments {self.leaves}, but got {outline}")
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class Program(Module):
    """Runs a graph. Without a source, as after loading, it takes tensors and gives one or a tuple."""

    def __init__(self, remote: Remote, source: Source | None) -> None:
        super().__init__()
        self._remote, self._source = remote, source
        self.training = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        source = self._source
        tensors = source.tensors_of(args, kwargs) if source else [*args, *kwargs.values()]
        before_use(tensors)
        results = request("runProgram", self._remote, tensors)
        if source and source.results:
            return tree_unflatten(results, source.results)
        return results if isinstance(results, Tensor) else results[0] if len(results) == 1 else tuple(results)

    @property
    def code(self) -> str:
        """The graph, as TypeScript."""
        return str(request("describeProgram", self._remote)["code"])

    graph = code

    def _own_state(self) -> dict[str, Any]:
        """The graph's own tensors, unless those are the parameters of submodules."""
        is_shared = self._modules or self._parameters or self._buffers
        return super()._own_state() if is_shared else dict(request("describeProgram", self._remote)["state"])

    def _share_state(self, root: Module) -> None:
        for table in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
            getattr(self, table).update(getattr(root, table))
        self.training = root.training

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        for tensor in request("describeProgram", self._remote)["state"].values():
            if fn(tensor) is not tensor:
                raise RuntimeError(
                    "a traced graph keeps its device and dtype: move the model first, or use map_location"
                )
        return self

    def save(self, f: Any) -> None:
        """Writes the file that `torch.jit.load` reads, here or in TypeScript."""
        data = request("saveProgram", self._remote)
        if hasattr(f, "write"):
            f.write(data)
            return
        with open(f, "wb") as file:
            file.write(data)
