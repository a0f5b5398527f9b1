"""A model and its report as one safetensors file, whose metadata entry `dotcount` is a JSON header."""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dotcount.counter.adscnet_model import AdscnetModel
from dotcount.counter.report import Report
from dotcount.crowd.model import CrowdModel
from dotcount.detector.model import Detector
from dotcount.errors import InputError, is_out_of_memory
from dotcount.learning.appearance import Appearance
from dotcount.learning.classifier import Classifier
from dotcount.learning.familiarity import Familiarity
from dotcount.learning.model import Model
from dotcount.learning.settings import from_plain
from dotcount.sod.pipeline import SuperpixelModel

FORMAT = 2  # 2 added the checksum, what the training images look like, the detector's gauge, classes, the method crowd
MODELS: dict[str, type[Model]] = {kind.method: kind for kind in (Detector, CrowdModel, AdscnetModel, SuperpixelModel)}
CLASSIFIER = "classifier."  # starts the names of its weights
LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON, then the JSON
LARGEST_WEIGHT = 1e9  # far above any that training leaves, and below most that random bytes give
SECTOR_WEIGHTS = 128  # as many as fill the smallest block that a disk can lose


def encode(model: Model, report: Report) -> bytes:
    settings, weights = model.state()
    header = {"format": FORMAT, "method": model.method, "settings": settings, "report": asdict(report)}
    header["appearance"] = None if model.appearance is None else asdict(model.appearance)
    header["familiarity"] = None if model.familiarity is None else asdict(model.familiarity)
    if model.classifier is not None:
        header["classifier"], classifier_weights = model.classifier.state()
        weights = weights | {CLASSIFIER + name: tensor for name, tensor in classifier_weights.items()}
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    header["checksum"] = _checksum(header, weights)
    return safetensors.torch.save(weights, {"dotcount": json.dumps(header)})


def decode(content: bytes, device: torch.device, name: object) -> tuple[Model, Report]:
    """The model in a file's bytes, once they are verified. `name` is for messages."""
    try:
        length = int.from_bytes(content[:LENGTH_BYTES], "little")
        header = json.loads(json.loads(content[LENGTH_BYTES : LENGTH_BYTES + length])["__metadata__"]["dotcount"])
        if header["format"] <= FORMAT:
            weights = {key: tensor.clone() for key, tensor in safetensors.torch.load(content).items()}
            _verify(header, weights)
            return _restore(header, weights, device), from_plain(Report, header["report"])
    except (SafetensorError, ArithmeticError, KeyError, TypeError, ValueError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{name}: a damaged model ({str(error)[:200]}); use another copy, or fit again") from error
    raise InputError(
        f"{name}: saved by a newer dotcount (format {header['format']}, this reads up to {FORMAT}); please upgrade"
    )


def _restore(header: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Model:
    of_classifier = {name.removeprefix(CLASSIFIER): weights.pop(name) for name in list(weights) if CLASSIFIER in name}
    model = MODELS[header["method"]].restore(header["settings"], weights, device)
    if header.get("appearance"):
        model.appearance = from_plain(Appearance, header["appearance"])
    if header.get("familiarity"):
        model.familiarity = from_plain(Familiarity, header["familiarity"])
    if header.get("classifier"):
        model.classifier = Classifier.restore(header["classifier"], of_classifier, device)
    return model


def read(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    if not _is_ours(path):
        raise InputError(f"{path}: not a dotcount model, or a damaged one")
    return path.read_bytes()


def fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def check_destination(path: Path) -> None:
    """Refuse, before any training, a place where a model cannot be saved or would replace something else."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file such as {path / 'model.safetensors'}")
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise InputError(f"{path} exists and is not a model of dotcount's; choose another name")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{path}: cannot write in {nearest}")


def _is_ours(path: Path) -> bool:
    """From the header alone, since another program's file may be very large."""
    try:
        with safe_open(path, "np") as file:
            return "dotcount" in (file.metadata() or {})
    except SafetensorError:
        return False


def _checksum(header: dict[str, Any], weights: dict[str, Tensor]) -> str:
    """SHA-256 of the rest of the header, and of each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps({key: header[key] for key in header if key != "checksum"}).encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _verify(header: dict[str, Any], weights: dict[str, Tensor]) -> None:
    if header["format"] == 1 and "checksum" not in header:
        for name, tensor in weights.items():
            if tensor.is_floating_point() and not _is_plausible(name, tensor.float().numpy()):
                raise ValueError(f"{name} holds values that no training leaves")
    elif header["checksum"] != _checksum(header, weights):
        raise ValueError("its checksum does not match")


def _is_plausible(name: str, values: np.ndarray) -> bool:
    """What can be checked without a checksum: no wild or undefined numbers, and no stretch that was wiped."""
    if not (np.abs(values) < LARGEST_WEIGHT).all():  # NaN fails this too
        return False
    if name.endswith("running_var") and (values < 0).any():
        return False
    if name in ("anchors", "projections"):  # the superpixel method's, which are partly 0 on a flat background
        return bool(values.any())
    if values.ndim > 1 or name.endswith("running_var"):  # a bias or a scale may well be 0
        nonzero = np.concatenate([[-1], np.flatnonzero(values), [values.size]])
        longest_zero_run = np.diff(nonzero).max() - 1
        return bool(longest_zero_run < min(SECTOR_WEIGHTS, values.size))
    return True
