"""Runs a kernel's statements once. Python evaluates the expressions, whose operators record steps."""

from __future__ import annotations

import ast
import builtins
import inspect
import operator
import textwrap
from collections.abc import Callable
from functools import cached_property, reduce
from types import CodeType
from typing import Any

from .. import language as tl
from ..language._values import Pointer, cast, static, tensor, to_tensor
from . import flow
from .flow import Names, Unavailable
from .trace import current, emit

RESULT = "@result"

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
}  # fmt: skip


def _is_dynamic(value: Any) -> bool:
    return isinstance(value, tensor) and value.known is None and not isinstance(value, Pointer)


def _logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    blocks = []
    for operand in operands:
        value = operand()
        if _is_dynamic(value):
            blocks.append(cast(value, tl.int1))
        elif bool(value) != is_and:
            return value
    return reduce(operator.and_ if is_and else operator.or_, blocks) if blocks else value


def _choose(condition: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    if not _is_dynamic(condition):
        return first() if condition else second()
    merged = flow.branch(condition, [lambda: {RESULT: first()}, lambda: {RESULT: second()}], lambda _: True)
    if merged is None:
        raise TypeError("the two sides of a conditional expression must have one type, and point into one tensor")
    return merged[RESULT]


def _extreme(of_numbers: Callable[..., Any], of_blocks: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any, **_: Any) -> Any:
        return reduce(of_blocks, values) if any(isinstance(value, tensor) for value in values) else of_numbers(*values)

    return apply


def _print(*values: Any, **_: Any) -> None:
    texts = [str(value) for value in values if not isinstance(value, tensor)]
    tl.device_print(" ".join(texts), *(value for value in values if isinstance(value, tensor)))


def _available(value: Any, name: str) -> Any:
    if isinstance(value, Unavailable):
        raise NameError(f"{name} is not defined here: {value.reason}")
    return value


_BUILTINS = vars(builtins) | {
    "range": tl.range,
    "min": _extreme(min, tl.minimum),
    "max": _extreme(max, tl.maximum),
    "print": _print,
    "@logical": _logical,
    "@choose": _choose,
    "@not": lambda value: ~cast(value, tl.int1) if _is_dynamic(value) else not value,
    "@available": _available,
}


class _Rewriter(ast.NodeTransformer):
    """Turns what Python would decide by `bool()` into calls."""

    @staticmethod
    def call(name: str, *args: ast.expr) -> ast.Call:
        return ast.Call(ast.Name(name, ast.Load()), list(args), [])

    def deferred(self, node: ast.expr) -> ast.Lambda:
        return ast.Lambda(ast.arguments([], [], None, [], [], None, []), self.visit(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        operands = map(self.deferred, node.values)
        return ast.copy_location(self.call("@logical", ast.Constant(isinstance(node.op, ast.And)), *operands), node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        sides = map(self.deferred, (node.body, node.orelse))
        return ast.copy_location(self.call("@choose", self.visit(node.test), *sides), node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(self.call("@not", node.operand), node) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            raise SyntaxError("a kernel cannot chain comparisons: write (a < b) & (b < c)")
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_read = isinstance(node.ctx, ast.Load)
        return ast.copy_location(self.call("@available", node, ast.Constant(node.id)), node) if is_read else node


class Source:
    """A function's statements, with the lines that they have in its file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.file = function.__code__.co_filename
        self.codes: dict[ast.expr, CodeType] = {}

    @cached_property
    def text(self) -> tuple[str, int]:
        try:
            lines, first = inspect.getsourcelines(self.function)
        except OSError:
            raise ValueError("@triton.jit needs the function's source: define it in a file") from None
        return textwrap.dedent("".join(lines)), first

    @cached_property
    def body(self) -> list[ast.stmt]:
        text, first = self.text
        # A string of several lines may have kept the text from being dedented.
        is_indented = text[0].isspace()
        tree = ast.increment_lineno(ast.parse("if 1:\n" * is_indented + text), first - 1 - is_indented)
        body = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)).body
        return [*body, ast.copy_location(ast.Return(None), body[-1])]

    def code(self, node: ast.expr) -> CodeType:
        if node not in self.codes:
            rewritten = ast.fix_missing_locations(ast.Expression(_Rewriter().visit(node)))
            self.codes[node] = compile(rewritten, self.file, "eval")
        return self.codes[node]


def _returns(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(statement))


class Call:
    """One call of a kernel, or of a function that is inlined in one."""

    def __init__(self, source: Source) -> None:
        function = source.function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self.source = source
        self.outer = (
            function.__globals__ | {name: cell.cell_contents for name, cell in cells} | {"__builtins__": _BUILTINS}
        )
        self.loops = 0
        self.unrolled_loops = 0

    def run(self, arguments: Names) -> Any:
        trace = current()
        place = trace.place
        result = _available(self.block(self.source.body, dict(arguments)).get(RESULT), "the result")
        trace.place = place
        return result

    def evaluate(self, node: ast.expr, names: Names) -> Any:
        return eval(self.source.code(node), self.outer | names)

    def assign(self, target: ast.expr, value: Any, names: Names) -> None:
        if isinstance(target, ast.Name):
            # As in Triton, a number becomes a tensor unless the name is annotated as a constexpr.
            names[target.id] = to_tensor(value) if type(value) in (bool, int, float) else value
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, each in zip(target.elts, value, strict=True):
                self.assign(part, each, names)
        else:
            raise SyntaxError(
                "a kernel can assign only to names: write to a tensor with tl.store, and to a block with tl.where"
            )

    def block(self, statements: list[ast.stmt], names: Names) -> Names:
        """Changes `names`, which has RESULT once the function has returned."""
        for at, statement in enumerate(statements):
            current().place = (self.source.file, statement.lineno)
            if isinstance(statement, ast.If):
                return self.branch(statement, statements[at + 1 :], names)
            names = self.statement(statement, names)
            if RESULT in names:
                break
        return names

    def branch(self, statement: ast.If, rest: list[ast.stmt], names: Names) -> Names:
        condition = self.evaluate(statement.test, names)
        if not _is_dynamic(condition):
            return self.block([*(statement.body if condition else statement.orelse), *rest], names)

        def both(after: list[ast.stmt], must_merge: Callable[[Any], bool]) -> Names | None:
            first, second = statement.body + after, statement.orelse + after
            return flow.branch(
                condition, [lambda: self.block(first, dict(names)), lambda: self.block(second, dict(names))], must_merge
            )

        if _returns(statement):
            if self.loops or self.unrolled_loops:
                raise SyntaxError("a kernel cannot return from inside a loop")
        elif (merged := both([], lambda value: isinstance(value, Pointer))) is not None:
            return self.block(rest, merged)
        # After a return, or with pointers into different tensors, each side goes on to the end by itself.
        return both(rest, lambda _: False) or {}

    def loop(self, statement: ast.For | ast.While, names: Names) -> Names:
        if statement.orelse:
            raise SyntaxError("a kernel's loop cannot have an `else`")
        items: Any = tl.range(2**31 - 1) if isinstance(statement, ast.While) else self.evaluate(statement.iter, names)
        if isinstance(statement, ast.For) and not isinstance(items, tl.range):
            self.unrolled_loops += 1
            for item in items:
                if isinstance(statement.target, ast.Name):
                    names[statement.target.id] = item
                else:
                    self.assign(statement.target, item, names)
                if RESULT in (names := self.block(statement.body, names)):
                    break
            self.unrolled_loops -= 1
            return names

        def body(start: Names, counter: tensor) -> Names:
            if isinstance(statement, ast.While):
                emit("break_if", (~cast(self.evaluate(statement.test, start), tl.int1)).ref)
            else:
                self.assign(statement.target, cast(counter, items.dtype), start)
            return self.block(statement.body, start)

        self.loops += 1
        if isinstance(statement, ast.For) and isinstance(statement.target, ast.Name):
            names.pop(statement.target.id, None)
        after = flow.loop(names, items.bounds, body)
        self.loops -= 1
        return after

    def statement(self, statement: ast.stmt, names: Names) -> Names:
        match statement:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.evaluate(value, names)
            case ast.Assign(targets, value):
                result = self.evaluate(value, names)
                for target in targets:
                    self.assign(target, result, names)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value) if "constexpr" in ast.unparse(
                annotation
            ):
                names[name] = static(self.evaluate(value, names), None)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.evaluate(value, names), names)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                old = _available(names.get(name, Unavailable("nothing has assigned it")), name)
                self.assign(target, _OPERATORS[type(op)](old, self.evaluate(value, names)), names)
            case ast.Assert(test, message):
                condition = self.evaluate(test, names)
                check = tl.device_assert if _is_dynamic(condition) else tl.static_assert
                check(condition, self.evaluate(message, names) if message else "")
            case ast.Return(value):
                if self.loops:
                    raise SyntaxError("a kernel cannot return from inside a loop")
                names[RESULT] = value and self.evaluate(value, names)
            case ast.For() | ast.While():
                return self.loop(statement, names)
            case _:
                raise SyntaxError(f"a kernel cannot have a statement of the kind {type(statement).__name__}")
        return names
