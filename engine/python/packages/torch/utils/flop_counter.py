"""Counts the multiplications and additions of products, convolutions and attention, forward and backward."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Self

from .._tensor import Tensor
from ..overrides import TorchFunctionMode
from ._pytree import tree_leaves, tree_map
from .module_tracker import ModuleTracker

Shape = Sequence[int]
Formula = Callable[..., int]

# By the name of a function of `torch`. A formula takes its arguments, and its result as `out_val`.
flop_registry: dict[str, Formula] = {}


def shape_wrapper(f: Formula) -> Formula:
    """Gives `f` shapes in the places of tensors, and the result's as `out_shape`."""

    @wraps(f)
    def call(*args: Any, out_val: Any = None, **kwargs: Any) -> int:
        given, named, out = tree_map(lambda x: x.shape if isinstance(x, Tensor) else x, (args, kwargs, out_val))
        return f(*given, out_shape=out, **named)

    return call


def register_flop_formula(targets: Any, get_raw: bool = False) -> Callable[[Formula], Formula]:
    """`targets` are functions of `torch`, or their names."""

    def register(formula: Formula) -> Formula:
        wrapped = formula if get_raw else shape_wrapper(formula)
        flop_registry.update({getattr(each, "__name__", each): wrapped for each in tree_leaves(targets)})
        return wrapped

    return register


@register_flop_formula(["mm", "bmm"])
def bmm_flop(input: Shape, mat2: Shape, *args: Any, **rest: Any) -> int:
    return 2 * math.prod(input) * mat2[-1]


@register_flop_formula(["addmm", "baddbmm"])
def baddbmm_flop(input: Shape, batch1: Shape, batch2: Shape, *args: Any, **rest: Any) -> int:
    return bmm_flop(batch1, batch2)


@register_flop_formula(["matmul", "linear"])
def _product_flop(input: Shape, *args: Any, out_shape: Shape, **rest: Any) -> int:
    return 2 * math.prod(out_shape) * input[-1]


@register_flop_formula("einsum")
def _einsum_flop(equation: str, *operands: Any, **rest: Any) -> int:
    """From the left. A pair that sums over nothing is no product of matrices."""
    shapes = operands[0] if isinstance(operands[0], list) else operands
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = []
    for term, shape in zip(left.split(","), shapes, strict=True):
        before, _, after = term.partition("...")
        terms.append(dict(zip([*before, *range(len(before + after) - len(shape), 0), *after], shape, strict=True)))
    kept: set[Any] = set(result) if arrow else {letter for letter in left if left.count(letter) == 1}
    if "." in kept or not arrow:
        kept.update(range(-max(map(len, shapes)), 0))
    total, held = 0, terms[0]
    for at, term_sizes in enumerate(terms[1:], 2):
        later = kept.union(*terms[at:])
        both = {axis: max(held.get(axis, 0), term_sizes.get(axis, 0)) for axis in held | term_sizes}
        summed = [both[axis] for axis in (held.keys() & term_sizes.keys()) - later]
        held = {axis: size for axis, size in both.items() if axis in later}
        total += 2 * math.prod(held.values()) * math.prod(summed) if summed else 0
    return total


def conv_flop_count(x_shape: Shape, w_shape: Shape, out_shape: Shape, transposed: bool = False) -> int:
    """Each weight is used once at each place of the output, or of the input if it is transposed."""
    places = x_shape if transposed else out_shape
    return 2 * math.prod(w_shape) * math.prod(places) // places[1 - len(w_shape)]


@register_flop_formula([f"conv{rank}d" for rank in (1, 2, 3)])
def conv_flop(input: Shape, weight: Shape, *args: Any, out_shape: Shape, **rest: Any) -> int:
    return conv_flop_count(input, weight, out_shape)


@register_flop_formula([f"conv_transpose{rank}d" for rank in (1, 2, 3)])
def _conv_transpose_flop(input: Shape, weight: Shape, *args: Any, out_shape: Shape, **rest: Any) -> int:
    return conv_flop_count(input, weight, out_shape, True)


def sdpa_flop_count(query_shape: Shape, key_shape: Shape, value_shape: Shape) -> int:
    return 2 * math.prod(query_shape[:-1]) * key_shape[-2] * (query_shape[-1] + value_shape[-1])


def sdpa_backward_flop_count(grad_out_shape: Shape, query_shape: Shape, key_shape: Shape, value_shape: Shape) -> int:
    """The scores are computed again."""
    return 2 * math.prod(query_shape[:-1]) * key_shape[-2] * (3 * query_shape[-1] + 2 * value_shape[-1])


@register_flop_formula("scaled_dot_product_attention")
def sdpa_flop(query: Shape, key: Shape, value: Shape, *args: Any, **rest: Any) -> int:
    return sdpa_flop_count(query, key, value)


@shape_wrapper
def sdpa_backward_flop(grad: Shape, query: Shape, key: Shape, value: Shape, *args: Any, **rest: Any) -> int:
    return sdpa_backward_flop_count(grad, query, key, value)


# A product's count, and for each of its two factors whether it has a gradient.
Product = tuple[int, bool, bool]


def _products_of_attention(
    query: Tensor, key: Tensor | None, value: Tensor | None, *rest: Any, batch_first: bool = False, **named: Any
) -> list[Product]:
    key = query if key is None else key
    inputs, width = (query, key, key if value is None else value), query.size(-1)
    learns = any(each.requires_grad for each in (*rest, *named.values()) if isinstance(each, Tensor))
    varies = learns or any(each.requires_grad for each in inputs)
    scores = 2 * query.numel() * key.size(-2 if batch_first else 0)
    projections = [(2 * each.numel() * width, each.requires_grad, learns) for each in inputs]
    return [*projections, (2 * scores, varies, varies), (2 * query.numel() * width, varies, learns)]


def _products_of_step(
    mode: str, projected: Tensor, weight: Tensor, bias: Any, narrowing: Tensor | None, hidden: Tensor, cell: Any = None
) -> list[Product]:
    rows = hidden.numel() // hidden.size(-1)
    products = [(2 * rows * weight.numel(), hidden.requires_grad, weight.requires_grad)]
    return products + ([] if narrowing is None else [(2 * rows * narrowing.numel(), True, narrowing.requires_grad)])


# Layers that are one operator here.
_PRODUCTS: dict[str, Callable[..., list[Product]]] = {
    "multi_head_attention": _products_of_attention,
    "multi_head_attention_forward": _products_of_attention,
    "recurrent_step": _products_of_step,
}
for _name, _products in _PRODUCTS.items():
    flop_registry[_name] = lambda *args, out_val, of=_products, **named: sum(each[0] for each in of(*args, **named))


def _backward_flop(name: str, forward: int, args: Any, kwargs: Any, result: Tensor) -> int:
    """The gradient of each factor is a product as large as the forward one."""
    if name == "scaled_dot_product_attention":
        return sdpa_backward_flop(result, *args, **kwargs)
    if name in _PRODUCTS:
        return sum(count * (first + second) for count, first, second in _PRODUCTS[name](*args, **kwargs))
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    factors = tensors if name == "einsum" else tensors[1:3] if name in ("addmm", "baddbmm") else tensors[:2]
    return forward * min(sum(each.requires_grad for each in factors), 2)


class _Watching(TorchFunctionMode):
    def __init__(self, see: Callable[..., None]) -> None:
        self.see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.see(func.__name__, args, kwargs or {}, result)
        return result


class FlopCounterMode:
    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True, custom_mapping: Any = None) -> None:
        self.depth, self.display, self._tracker = depth, display, ModuleTracker()
        self._blocks: list[Any] = []
        own = {getattr(key, "__name__", key): shape_wrapper(each) for key, each in (custom_mapping or {}).items()}
        self.flop_registry = flop_registry | own
        self.flop_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def _add(self, modules: set[str], name: str, count: int) -> None:
        for module in modules if count and self._blocks else ():
            self.flop_counts[module][name] += count

    def _count(self, name: str, args: Any, named: Any, result: Any) -> None:
        if formula := self.flop_registry.get(name):
            modules = set(self._tracker.parents)
            self._add(modules, name, forward := formula(*args, **named, out_val=result))
            result = next(iter(tree_leaves(result)), None)
            if isinstance(result, Tensor) and result.requires_grad:
                backward = _backward_flop(name, forward, args, named, result)
                result.register_hook(lambda _: self._add(modules, f"{name}_backward", backward))

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._blocks = [self._tracker.__enter__(), _Watching(self._count).__enter__()]
        return self

    def __exit__(self, *_: object) -> None:
        while self._blocks:
            self._blocks.pop().__exit__()
        if self.display:
            print(self.get_table())

    def get_total_flops(self) -> int:
        return self.flop_counts["Global"].total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """For each module, by the names of the operators."""
        return {module: dict(counts) for module, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        rows, total = [("Module", "FLOP", "% Total")], max(self.get_total_flops(), 1)
        for module in sorted(self.flop_counts, key=lambda name: (name != "Global", name)):
            level, counts = module.count(".") + (module != "Global"), self.flop_counts[module]
            if level <= (depth or self.depth or level):
                for label, count in ((module, counts.total()), *((f" - {op}", n) for op, n in counts.items())):
                    rows.append((" " * level + label, f"{count:,}", f"{count / total:.2%}"))
        first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(f"{a:<{first}}  {b:>{second}}  {c:>{third}}" for a, b, c in rows)
