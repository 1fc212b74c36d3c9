"""Derivatives of functions, in reverse and in forward mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._functions import eye
from .._link import change_mode, request, state
from .._tensor import Tensor
from ..generated.functions import ones_like, zeros_like
from ..utils._pytree import TreeSpec, tree_flatten, tree_unflatten
from ._transform import float_leaves, level, split_aux
from ._vmap import vmap

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _matching(name: str, role: str, given: Any, like: Sequence[Tensor], spec: TreeSpec) -> list[Tensor]:
    leaves, own = tree_flatten(given)
    fits = own == spec and all(isinstance(a, Tensor) and a.shape == b.shape for a, b in zip(leaves, like, strict=True))
    if not fits:
        raise RuntimeError(f"{name}: expected the {role} to have the structure and the shapes of what they belong to")
    return [leaf.to(model.dtype) for leaf, model in zip(leaves, like, strict=True)]


def _record(name: str, func: Function, primals: tuple[Any, ...], has_aux: bool) -> tuple[Any, Function, Any]:
    sources, spec = float_leaves(name, "the inputs", primals)
    with level(name, "reverse") as reverse:
        output, aux = split_aux(name, func(*tree_unflatten(reverse.wrap(sources), spec)), has_aux)
        results, outline = float_leaves(name, "the outputs", output)
        request("preparePullback", reverse.remote, results)
        results, aux = reverse.take("unwrap", results), reverse.unwrap(aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        grads = _matching(name, "cotangents", cotangents, results, outline)
        # A Function's backward pass may be called with the tensors of a transform.
        outer = change_mode(transforms=True, grad=state.mode.settings.grad if create_graph is None else create_graph)
        try:
            found = request("pullBack", reverse.remote, grads)
        finally:
            change_mode(transforms=outer.transforms, grad=outer.grad)
        return tree_unflatten((zeros_like(x) if g is None else g for g, x in zip(found, sources, strict=True)), spec)

    return tree_unflatten(results, outline), pull, aux


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Calls `func`, and also returns the function that takes a gradient of its output to those of `primals`."""
    return _record("vjp", func, primals, has_aux)[: 2 + has_aux]


def jvp(func: Function, primals: tuple[Any, ...], tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """Calls `func`, and also returns the derivative of its output along `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError("jvp(f, primals, tangents): Expected primals to be a tuple.")
    sources, spec = float_leaves("jvp", "the primals", primals)
    directions = _matching("jvp", "tangents", tangents, sources, spec)
    with level("jvp", "forward") as forward:
        output, aux = split_aux("jvp", func(*tree_unflatten(forward.wrap(sources, directions), spec)), has_aux)
        results, outline = tree_flatten(output)
        found, results, aux = forward.take("tangentOf", results), forward.take("unwrap", results), forward.unwrap(aux)
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp(f, primals, tangents, strict=True): The output of f is independent of the inputs.")
    slopes = (zeros_like(y) if t is None else t for t, y in zip(found, results, strict=True))
    return (tree_unflatten(results, outline), tree_unflatten(slopes, outline), aux)[: 2 + has_aux]


def _chosen(func: Function, args: tuple[Any, ...], kwargs: Any, argnums: Argnums) -> tuple[Function, tuple[Any, ...]]:
    """`func` as a function of one argument, which holds those that are chosen."""
    given = (argnums,) if isinstance(argnums, int) else argnums
    if not given or not all(-len(args) <= at < len(args) for at in given):
        raise RuntimeError(f"Got argnums={argnums}, but only {len(args)} positional inputs")
    places = [at % len(args) for at in given]
    if len(set(places)) < len(places):
        raise RuntimeError(f"argnums elements must be unique, got {argnums}")

    def call(chosen: Any) -> Any:
        values = dict(zip(places, (chosen,) if isinstance(argnums, int) else chosen, strict=True))
        return func(*(values.get(at, arg) for at, arg in enumerate(args)), **kwargs)

    return call, (args[argnums] if isinstance(argnums, int) else tuple(args[at] for at in places),)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        value, pull, aux = _record("grad", *_chosen(func, args, kwargs, argnums), has_aux)
        if not isinstance(value, Tensor) or value.ndim:
            raise RuntimeError("grad_and_value(f)(*args): Expected f(*args) to return a scalar Tensor")
        return pull(ones_like(value))[0], (value, aux) if has_aux else value

    return call


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Gives the function that computes the gradient of `func`, whose result is a scalar."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return call


def _basis(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A batch with one example for each element of all the tensors, in which that element is 1."""
    counts = [each.numel() for each in tensors]
    parts = eye(sum(counts), dtype=tensors[0].dtype, device=tensors[0].device).split(counts, 1)
    return [part.reshape(sum(counts), *each.shape).to(each.dtype) for part, each in zip(parts, tensors, strict=True)]


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """Gives the function that computes the Jacobian of `func`, a row at a time."""

    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        output, pull, aux = _record("jacrev", *_chosen(func, args, kwargs, argnums), has_aux)
        results, outline = tree_flatten(output)
        rows, spec = tree_flatten(vmap(pull, chunk_size=chunk_size)(tree_unflatten(_basis(results), outline))[0])
        blocks = [each.split([y.numel() for y in results]) for each in rows]
        by_result = (
            tree_unflatten((parts[at].reshape(y.shape + parts[at].shape[1:]) for parts in blocks), spec)
            for at, y in enumerate(results)
        )
        jacobian = tree_unflatten(by_result, outline)
        return (jacobian, aux) if has_aux else jacobian

    return call


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """Gives the function that computes the Jacobian of `func`, a column at a time."""

    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        function, primals = _chosen(func, args, kwargs, argnums)
        sources, spec = float_leaves("jacfwd", "the inputs", primals[0])

        def push(tangent: Any) -> Any:
            return jvp(function, primals, (tangent,), has_aux=has_aux)[1:]

        pushed = vmap(push, out_dims=(-1, None)[: 1 + has_aux], randomness=randomness)
        columns, *aux = pushed(tree_unflatten(_basis(sources), spec))
        results, outline = tree_flatten(columns)

        def by_source(each: Tensor) -> Any:
            parts = zip(each.split([x.numel() for x in sources], -1), sources, strict=True)
            return tree_unflatten((part.reshape(each.shape[:-1] + x.shape) for part, x in parts), spec)

        jacobian = tree_unflatten(map(by_source, results), outline)
        return (jacobian, *aux) if has_aux else jacobian

    return call


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    return jacfwd(jacrev(func, argnums), argnums)


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    return func(*primals), lambda *tangents: jvp(func, primals, tangents)[1]
