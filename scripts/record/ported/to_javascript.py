"""Ports a Python function to JavaScript line by line, by the rules of docs/pytorch.md.

What depends on a value's type (operators, subscripts) calls a helper of engine/testing/ported.ts.
"""

import ast
import json

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
NAMES = {"self": "this", "inf": "Infinity", "nan": "NaN", "str": "String", "int": "BigInt"}


def is_call_of(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


def waits(node: ast.AST) -> bool:
    """Whether it has a `wait(...)` outside any function of its own."""
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef | ast.Lambda))
    return is_call_of(node, "wait") or any(waits(child) for child in inner)


def assigned(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef | ast.ListComp))
    return set().union(*map(assigned, inner))


def listed(nodes: list[ast.expr]) -> str:
    return ", ".join(map(expression, nodes))


def index(node: ast.expr) -> str:
    if isinstance(node, ast.Tuple):
        return ", ".join(map(index, node.elts))
    if isinstance(node, ast.Slice):
        parts = [node.lower, node.upper, *([node.step] if node.step else [])]
        return "`" + ":".join("${" + expression(part) + "}" if part else "" for part in parts) + "`"
    return expression(node)


def call(node: ast.Call, *last: str) -> str:
    callee = expression(node.func)
    if callee == "wait":
        return f"(await {listed(node.args)})"
    if callee == "super().__init__":
        callee = "super"
    named = [f"{k.arg}: {expression(k.value)}" if k.arg else f"...{expression(k.value)}" for k in node.keywords]
    arguments = [*map(expression, node.args), *(["{ " + ", ".join(named) + " }"] if named else []), *last]
    if callee in ("show", "refuses"):
        arguments.insert(0, json.dumps(ast.unparse(node.args[0])))
    name = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
    new = "new " if name[:1].isupper() else ""
    return f"{new}{callee}({', '.join(arguments)})"


def expression(node: ast.expr) -> str:
    match node:
        case ast.Constant(value):
            return '"..."' if value is ... else json.dumps(value)
        case ast.Name(name):
            return NAMES.get(name, name)
        case ast.Attribute(value, name):
            return f"{expression(value)}.{'push' if name == 'append' else name}"
        case ast.Call():
            return call(node)
        case ast.List(items) | ast.Tuple(items):
            return f"[{listed(items)}]"
        case ast.Dict(keys, values):
            return "({ " + ", ".join(f"[{expression(k)}]: {expression(v)}" for k, v in zip(keys, values) if k) + " })"
        case ast.Starred(value):
            return f"...{expression(value)}"
        case ast.Compare(left, [ast.Is()], [right]):
            return f"({expression(left)} === {expression(right)})"
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return f'op("{OPERATORS[type(op)]}", {expression(left)}, {expression(right)})'
        case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name("inf") as value):
            return f"-{expression(value)}"
        case ast.UnaryOp(op, value):
            return f"{expression(value)}.{'neg' if isinstance(op, ast.USub) else 'bitwise_not'}()"
        case ast.IfExp(test, body, orelse):
            return f"({expression(test)} ? {expression(body)} : {expression(orelse)})"
        case ast.Subscript(value, key):
            return f"get({expression(value)}, {index(key)})"
        case ast.Lambda(args, body):
            return f"(({', '.join(arg.arg for arg in args.args)}) => {expression(body)})"
        case ast.ListComp(element, [ast.comprehension(target, source)]):
            return f"[...{expression(source)}].map(({expression(target)}) => {expression(element)})"
    raise NotImplementedError(ast.unparse(node))


def block(nodes: list[ast.stmt], *first: str) -> str:
    return "{\n" + "\n".join([*first, *map(statement, nodes)]) + "\n}"


def function(node: ast.FunctionDef, head: str) -> str:
    names = [arg.arg for arg in node.args.args if arg.arg != "self"]
    own = sorted(assigned(node) - set(names))
    body = block(node.body, *([f"let {', '.join(own)};"] if own else []))
    return f"{'async ' if waits(node) else ''}{head}({', '.join(names)}) {body}"


def method(node: ast.FunctionDef) -> str:
    name = "constructor" if node.name == "__init__" else node.name
    return ("static " if node.decorator_list else "") + function(node, name)


def statement(node: ast.stmt) -> str:
    match node:
        case ast.Expr(ast.Constant()):
            return ""
        case ast.Expr(value):
            return f"{expression(value)};"
        case ast.Return(ast.expr() as value):
            return f"return {expression(value)};"
        case ast.Assign([ast.Subscript(target, key)], value):
            return f"set({expression(target)}, [{index(key)}], {expression(value)});"
        case ast.Assign([target], value):
            return f"{expression(target)} = {expression(value)};"
        case ast.AugAssign(target, op, value):
            updated = ast.Call(ast.Name("op"), [ast.Constant(OPERATORS[type(op)] + "_"), target, value], [])
            return statement(ast.Assign([target], updated))
        case ast.For(target, source, body):
            return f"for ({expression(target)} of {expression(source)}) {block(body)}"
        case ast.If(test, body, orelse):
            return f"if ({expression(test)}) {block(body)} else {block(orelse)}"
        case ast.With([ast.withitem(ast.Call() as manager)], body):
            wait, prefix = ("await ", "async ") if waits(node) else ("", "")
            return f"{wait}{call(manager, f'{prefix}() => {block(body)}')};"
        case ast.FunctionDef(name):
            return function(node, f"function {name}")
        case ast.ClassDef(name, [base], _, body):
            methods = "\n".join(method(member) for member in body if isinstance(member, ast.FunctionDef))
            return f"class {name} extends {expression(base)} {{\n{methods}\n}}"
    raise NotImplementedError(ast.unparse(node))


def to_javascript(source: str) -> str:
    return statement(ast.parse(source).body[0])
