"""A model and its report as one safetensors file."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from dotcount.counter.crowd import CrowdModel
from dotcount.counter.report import Report
from dotcount.detector.model import Detector
from dotcount.errors import InputError
from dotcount.learning.model import Model
from dotcount.sod.pipeline import SuperpixelModel

FORMAT = 1
MODELS: dict[str, type[Model]] = {model.method: model for model in (Detector, CrowdModel, SuperpixelModel)}


def encode(model: Model, report: Report) -> bytes:
    settings, weights = model.state()
    header = {"format": FORMAT, "method": model.method, "settings": settings, "report": asdict(report)}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    return save(tensors, {"dotcount": json.dumps(header)})


def read(path: Path, device: torch.device) -> tuple[Model, Report]:
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["dotcount"])
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["format"] <= FORMAT:
            return MODELS[header["method"]].restore(header["settings"], weights, device), Report(**header["report"])
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: not a dotcount model, or a damaged one ({str(error)[:200]})") from error
    raise InputError(
        f"{path}: saved by a newer dotcount (format {header['format']}, this reads {FORMAT}); please upgrade"
    )


def check_destination(path: Path) -> None:
    """Refuse, before any training, a place where a model cannot be saved or would replace something else."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file such as {path / 'model.safetensors'}")
    if path.exists() and path.stat().st_size and path.suffix != ".safetensors":
        try:
            with safe_open(path, "pt"):
                pass
        except SafetensorError as error:
            raise InputError(f"{path} exists and is not a model; choose another name") from error
    if not os.access(
        existing := next(folder for folder in path.absolute().parents if folder.exists()), os.W_OK | os.X_OK
    ):
        raise InputError(f"{path}: cannot write in {existing}")
