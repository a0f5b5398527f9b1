"""Which image a label means. People move folders and change systems, so names are matched from their ends."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from dotcount.errors import InputError
from dotcount.formats.images import IMAGE_SUFFIXES

AFFIXES = re.compile(r"^(gt|results|points|dots)[ _-]|[ _-]?(ann|results|points|dots?|mask|labels|regions?|roi)$")
UPLOAD_PREFIX = re.compile(r"(?!(19|20)\d\d[01]\d[0-3]\d)[0-9a-f]{8}-")  # Label Studio's; a date is not one


class ImageNames:
    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.parts = {name: _parts(os.path.abspath(path)) for name, path in paths.items()}
        self.by_ending: dict[str, list[str]] = defaultdict(list)
        self.by_uploaded_name: dict[str, list[str]] = defaultdict(list)
        for name, parts in self.parts.items():
            for ending in (parts[-1], PurePosixPath(parts[-1]).stem):
                self.by_ending[ending].append(name)
                self.by_uploaded_name[_as_uploaded(ending)].append(name)

    def written_as(self, written: str, where: str) -> str | None:
        """The image that a label file names."""
        exact = unicodedata.normalize("NFC", written).replace("\\", "/")
        if exact in self.parts:
            return exact
        parts = _parts(written) or ("",)
        scores = dict.fromkeys(self._uploaded_as(parts[-1]), -1)
        for name in self.by_ending.get(parts[-1], []):
            shared = _shared_folders(parts, self.parts[name])
            # Folders may be missing from either name, but those that both give must agree.
            if shared >= min(len(parts) - 1, name.count("/")):
                scores[name] = shared
        return _best(scores, written, where)

    def named_like(self, file: Path) -> str | None:
        """The image that a label file is named after: a.txt, GT_a.mat, a_ann.mat, 001dots.png, dots008.png."""
        parts = _parts(os.path.abspath(file))
        stem = PurePosixPath(parts[-1]).stem
        bare = AFFIXES.sub("", stem)
        found = self.by_ending.get(stem) or self.by_ending.get(bare) or self.by_ending.get(bare + "cell")
        found = found or self._uploaded_as(stem)
        if not found and file.suffix.lower() in IMAGE_SUFFIXES and (number := re.fullmatch(r"dots(\d+)", stem)):
            found = [name for name in self.parts if re.search(rf"(?<!\d){number[1]}\.\w+$", name)]
        # labels/train/a.txt goes with images/train/a.png, and north/truth/a.txt with north/images/a.png.
        shared = {name: len(set(parts[:-1]) & set(self.parts[name][:-1])) for name in found}
        return _best(shared, file.name, str(file))

    def _uploaded_as(self, file_name: str) -> list[str]:
        """The images that Label Studio would give this name: 'plate 1 (2).png' becomes '0a1b2c3d-plate_1_2.png'."""
        prefix = UPLOAD_PREFIX.match(file_name)
        return self.by_uploaded_name.get(file_name[prefix.end() :], []) if prefix else []


def _as_uploaded(file_name: str) -> str:
    return re.sub(r"[^-\w.]", "", file_name.strip().replace(" ", "_"))


def _parts(path: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFKC", path.casefold()).replace("\\", "/")
    return tuple(part for part in plain.split("/") if part not in ("", ".", ".."))


def _shared_folders(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    return len(os.path.commonprefix([a[-2::-1], b[-2::-1]]))


def _best(scores: dict[str, int], written: str, where: str) -> str | None:
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(f"{where}: {written} could mean {best[0]} or {best[1]}; give its folder and ending too")
    return best[0] if best else None
