"""Settings as plain data, for run records and model files, and as a table for notebooks."""

import hashlib
import inspect
import os
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from typing import Any, get_origin, get_type_hints

import numpy as np
import torch


def as_plain(value: Any, *, defaults: bool = True) -> Any:
    """Any recipe, loss or network as JSON would hold it. Without `defaults`, only what differs from them."""

    def plain(item: Any) -> Any:
        return as_plain(item, defaults=defaults)

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)  # 1 and 1.0 are one setting
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | torch.Tensor):
        numbers = torch.as_tensor(value).tolist()
        return numbers if np.size(numbers) <= 16 else hashlib.sha256(repr(numbers).encode()).hexdigest()[:16]
    if is_routine(value) or inspect.isclass(value):
        return value.__name__
    name = {"kind": type(value).__name__}
    return name | {
        key: plain(item)
        for key, item in parts_of(value).items()
        if defaults or key not in _defaults_of(value) or plain(item) != plain(_defaults_of(value)[key])
    }


def from_plain[T](kind: type[T], plain: dict[str, Any]) -> T:
    """The inverse of `dataclasses.asdict` after a trip through JSON. A setting that is absent takes its default."""
    hints, values = get_type_hints(kind), dict(plain)
    for field in fields(kind):  # type: ignore[arg-type]
        hint = hints[field.name]
        if field.name in values and isinstance(hint, type) and is_dataclass(hint):
            values[field.name] = from_plain(hint, values[field.name])
        elif field.name in values and get_origin(hint) is tuple:
            values[field.name] = tuple(values[field.name])
    return kind(**values)


def is_routine(value: Any) -> bool:
    """A function or method. `inspect` takes a `partial` for one too, but that has no name, and holds settings."""
    return inspect.isroutine(value) and not isinstance(value, partial)


def parts_of(value: Any) -> dict[str, Any]:
    """The settings that an object holds."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, torch.nn.Module):
        attributes = {key: item for key, item in vars(value).items() if key not in vars(torch.nn.Module())}
        tensors = {**dict(value.named_parameters(recurse=False)), **dict(value.named_buffers(recurse=False))}
        return attributes | dict(value.named_children()) | tensors
    return dict(vars(value)) if hasattr(value, "__dict__") else {"value": repr(value)}


def settings_as_markdown(value: Any) -> str:
    """A table with a line for each part of a recipe."""

    def words(item: Any) -> str:
        if not isinstance(item, dict):
            return str(item)
        return ", ".join(words(part) if key == "kind" else f"{key} {words(part)}" for key, part in item.items())

    lines = [f"| {key} | {words(item)} |" for key, item in as_plain(value).items() if key != "kind"]
    return "\n".join(["| setting | value |", "| --- | --- |", *lines])


def _defaults_of(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {field.name: field.default for field in fields(value) if field.default is not MISSING}
    parameters = inspect.signature(type(value).__init__).parameters.values()
    return {one.name: one.default for one in parameters if one.default is not one.empty}
