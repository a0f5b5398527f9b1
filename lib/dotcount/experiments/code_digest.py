"""A digest of the code that a run executes, which tells whether its record is still current.

It starts from the run's own objects, wherever they were defined, and follows every name that their code uses, through
this library, the notebook and the reader's modules, but not into other installed packages. Comments, docstrings,
annotations, error messages, local variables' names, formatting and the file that code stands in do not count.
"""

import ast
import dis
import hashlib
import inspect
import json
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args

import numpy as np
import torch

from dotcount.data.datasets import REPOSITORY
from dotcount.experiments.syntax_text import syntax_text
from dotcount.learning.settings import as_plain, is_routine, parts_of

# These decide where and how fast a run computes and what it prints, which a record states for itself.
IGNORED_MODULES = ("dotcount.errors", "dotcount.files", "dotcount.learning.devices", "dotcount.experiments.run")
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
CALLED_BY_TORCH = {"forward", "backward"}


def code_digest(*roots: Any, without: tuple[str, ...] = ()) -> str:
    """Modules whose names start with one of `without` are not followed."""
    reach = _Reach(without)
    for root in roots:
        reach.follow(root)
    reach.follow_methods()
    return hashlib.sha256("\n".join(sorted(reach.pieces)).encode()).hexdigest()[:10]


class _Reach:
    """The functions and constants that can be reached. A method counts once any of that code uses its name."""

    def __init__(self, without: tuple[str, ...]) -> None:
        self.without = without
        self.pieces: set[str] = set()
        self.seen: dict[int, Any] = {}  # holds each object, so that its id is not used again
        self.names = set(CALLED_BY_TORCH)
        self.members: list[tuple[str, str, Any]] = []  # of classes, and not used so far
        self.classes: set[type] = set()

    def follow(self, value: Any) -> None:
        if id(value) in self.seen or isinstance(value, ModuleType | str | int | float | np.ndarray | torch.Tensor):
            return
        self.seen[id(value)] = value
        if isinstance(value, list | tuple | set | frozenset | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self.follow(item)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, property | cached_property):
            self.follow(value.fget if isinstance(value, property) else value.func)
        elif inspect.ismethod(value):
            self.follow([value.__func__, value.__self__])
        elif hasattr(value, "__wrapped__"):
            self.follow(value.__wrapped__)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif not is_routine(value):
            self.follow([type(value), parts_of(value)])

    def follow_methods(self) -> None:
        while used := [member for member in self.members if member[1] in self.names]:
            self.members = [member for member in self.members if member[1] not in self.names]
            for owner, name, value in used:
                self._constant(f"{owner}.{name}", value)

    def _counts(self, thing: type | FunctionType) -> bool:
        return _is_tracked(thing) and not (thing.__module__ or "").startswith(self.without)

    def _class(self, kind: type) -> None:
        self._offer_methods(kind)
        for base in filter(self._counts, kind.__mro__):
            self.pieces.add(f"{base.__name__}({[parent.__name__ for parent in base.__bases__]})")
            for name, value in vars(base).items():
                if name.startswith("__"):
                    if isinstance(value, FunctionType) and not _is_generated(value):
                        self.follow(value)
                elif name.startswith("_") and not _is_method(value):  # perhaps put there by a library
                    self.members.append((base.__name__, name, value))
                elif not hasattr(value, "__get__"):
                    self._constant(f"{base.__name__}.{name}", value)

    def _offer_methods(self, annotation: Any) -> None:
        """An annotated argument's methods may be called, though the code never names its class."""
        for argument in annotation if isinstance(annotation, list) else get_args(annotation):
            self._offer_methods(argument)
        for base in annotation.__mro__ if isinstance(annotation, type) else ():
            if self._counts(base) and base not in self.classes:
                self.classes.add(base)
                for name, value in vars(base).items():
                    if _is_method(value) and not name.startswith("__"):
                        self.members.append((base.__name__, name, value))
                self._offer_methods(list(inspect.get_annotations(base).values()))

    def _function(self, function: FunctionType) -> None:
        if not self._counts(function):
            return
        self.pieces.add(_text_of(function.__code__))
        names = {name for code in _nested(function.__code__) for name in code.co_names}
        self.names |= names
        self._offer_methods(list(function.__annotations__.values()))
        for name in names & function.__globals__.keys() & _global_names(function.__code__):
            value = function.__globals__[name]
            if isinstance(value, ModuleType) and _is_tracked(value):
                for inner in names & vars(value).keys():
                    self._constant(inner, vars(value)[inner])
            else:
                self._constant(name, value)
        held = [cell.cell_contents for cell in function.__closure__ or ()]
        self._constant(function.__qualname__, [function.__defaults__, function.__kwdefaults__, held])

    def _constant(self, name: str, value: Any) -> None:
        self.follow(value)
        if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
            value = value.tolist()
        elif isinstance(value, np.ndarray | torch.Tensor):
            numbers = np.array(value.tolist(), complex).round(4) + 0  # the last bits differ between machines
            value = [numbers.real.tolist(), numbers.imag.tolist()]
        elif callable(value) and hasattr(value, "__name__"):
            value = value.__name__
        elif isinstance(value, ModuleType) or _is_method(value) or value is REPOSITORY:
            return
        self.pieces.add(f"{name} = {json.dumps(as_plain(value, defaults=False), sort_keys=True)}")


def _is_tracked(thing: Any) -> bool:
    module = (thing.__name__ if isinstance(thing, ModuleType) else thing.__module__) or ""
    if module.partition(".")[0] == "dotcount":
        return module not in IGNORED_MODULES
    if module.partition(".")[0] in sys.stdlib_module_names:
        return False
    return module == "__main__" or not (getattr(sys.modules.get(module), "__file__", None) or "").startswith(INSTALLED)


def _is_method(value: Any) -> bool:
    return isinstance(value, FunctionType | property | cached_property | classmethod | staticmethod)


def _is_generated(method: FunctionType) -> bool:
    """Whether it was written by `dataclass` or the compiler, and so differs between versions of Python."""
    if method.__name__ == "__annotate__":
        return True
    return not _is_tracked(method) or inspect.unwrap(method).__code__.co_qualname != method.__qualname__


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@cache
def _global_names(code: CodeType) -> set[str]:
    steps = (step for part in _nested(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def _text_of(code: CodeType) -> str:
    """Its syntax tree, which every version of Python gives alike; or its bytecode, if its source is gone or edited."""
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    definitions, compiled = _parsed(source, code.co_filename)
    if code.co_firstlineno in definitions and (code in compiled or not os.path.exists(code.co_filename)):
        return definitions[code.co_firstlineno]
    constants = [[item for item in part.co_consts if not isinstance(item, CodeType)] for part in _nested(code)]
    return repr([constants, [(part.co_code, part.co_names) for part in _nested(code)]])


@cache
def _parsed(source: str, file: str) -> tuple[dict[int, str], set[CodeType]]:
    """The functions that start on each line, and the code that the source compiles to."""
    definitions: dict[int, str] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            line = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            definitions[line] = definitions.get(line, "") + syntax_text(node)
    return definitions, set(_nested(compile(source, file, "exec", dont_inherit=True)))
