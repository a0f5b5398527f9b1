"""A function's syntax tree as text, without the parts that cannot change what it computes."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

IGNORED_FIELDS = {"annotation", "returns", "type_comment", "type_params", "is_lazy", "ctx", "kind"}
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Function = ast.FunctionDef | ast.Lambda
Aliases = Mapping[str, str]  # what stands for each variable in the text


def syntax_text(function: Function) -> str:
    """Docstrings, annotations and messages are left out, and local variables are numbered in place of their names."""
    return _text(function, {}, depth=0)


def _text(node: Any, aliases: Aliases, depth: int) -> str:
    match node:
        case ast.Expr(ast.Constant() | ast.Call(ast.Name("say" | "print"))) | ast.ImportFrom():
            return ""
        case ast.Raise():
            return "raise"
        case ast.Name(name):
            return f"Name({aliases.get(name, name)})"
        case ast.Nonlocal(names):
            return f"Nonlocal({[aliases.get(name, name) for name in names]})"
        case list():
            return "".join(_text(item, aliases, depth) for item in node)
        case ast.AST():
            parts = {name: (value, aliases) for name, value in ast.iter_fields(node) if name not in IGNORED_FIELDS}
            if isinstance(node, Function):  # its defaults and decorators are computed outside it
                parts["body"] = node.body, {**aliases, **_variables_of(node, depth)}
            elif isinstance(node, Comprehension):  # as is what its first loop runs over
                targets = [name for loop in node.generators for name in _assigned(loop.target)]
                inside, (first, *others) = {**aliases, **_numbered(targets, depth)}, node.generators
                parts = {name: (value, inside) for name, (value, _) in parts.items()}
                parts |= {"generators": ([first.target, *first.ifs, *others], inside), "over": (first.iter, aliases)}
            depth += isinstance(node, Function | Comprehension)
            texts = {name: _text(value, visible, depth) for name, (value, visible) in parts.items()}
            return f"{type(node).__name__}({','.join(f'{name}={text}' for name, text in texts.items() if text)})"
    return "" if node is None else repr(node)


def _variables_of(function: Function, depth: int) -> Aliases:
    """Parameters keep their names, which callers may use; so does whatever is bound by other means than assignment."""
    body = function.body if isinstance(function.body, list) else [function.body]
    kept = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    outer: set[str] = set()
    for node in (node for statement in body for node in _in_scope(statement)):
        if isinstance(node, ast.Nonlocal):
            outer.update(node.names)
        elif isinstance(node, ast.Global):
            kept.update(node.names)
        else:
            kept.update(filter(None, (getattr(node, field, None) for field in ("name", "asname", "rest"))))
    names = [name for statement in body for name in _assigned(statement) if name not in kept | outer]
    return {**_numbered(names, depth), **{name: name for name in kept}}


def _assigned(root: ast.AST) -> list[str]:
    return [node.id for node in _in_scope(root) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those below it, but not inner functions and classes, nor the variables of comprehensions."""
    yield node
    if not isinstance(node, Function | ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.comprehension) and child is node.target):
                yield from _in_scope(child)


def _numbered(names: list[str], depth: int) -> Aliases:
    return {name: f"{depth}.{number}" for number, name in enumerate(dict.fromkeys(names))}
